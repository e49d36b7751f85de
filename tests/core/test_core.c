/* Tests of the core alone, for what Python cannot reach: other CPUs, ThreadSanitizer, and failures
 * of malloc and of thread creation. An argument names the best kernel that should be found. */
#include "check.h"
#include "parallel.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 20000, P = 25, M = P + 1, OUT_SIZE = 1 << 20, GROUPS = 200, WINDOW = 40, SMALL = 4 };

static int passed, failed;
char check_case[64];

void check(bool holds, const char *file, int line, const char *condition) {
    if (!holds) printf("%s:%d: %s%s\n", file, line, condition, check_case);
    passed += holds;
    failed += !holds;
}

static atomic_int mallocs_left = -1, live_blocks;
static atomic_bool refuse_threads;

void *__real_malloc(size_t size);
void __real_free(void *block);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

void *__wrap_malloc(size_t size) {
    if (mallocs_left >= 0 && mallocs_left-- == 0) return NULL;
    live_blocks++;
    return __real_malloc(size);
}

void __wrap_free(void *block) {
    live_blocks--;
    __real_free(block);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    return refuse_threads ? 1 : __real_pthread_create(thread, attributes, run, argument);
}

static double data[N][M], roundoff[P], whole[LM_COUNTS + M * (M + 2)];
static int64_t ramp[N + 1];

double noise(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (double)(state >> 11) * 0x1p-52 - 1;
}

static lm_array array_of(int columns) {
    return (lm_array){.data = (const char *)data,
                      .length = N,
                      .width = columns,
                      .row_stride = sizeof data[0],
                      .column_stride = sizeof(double)};
}

static lm_rows rows_of(const lm_array *array, int64_t count) {
    return (lm_rows){.count = count, .columns = array->width, .array_count = 1, .arrays = array};
}

/* The largest relative gap between a member's cross products and those of rows first .. end, over
 * the pairs whose first column is among the first `shared`. */
static double gap(lm_batch batch, int64_t member, int64_t first, int64_t end, int shared) {
    int m = batch.columns;
    double means[M], worst = 0;
    for (int j = 0; j < m; j++) {
        double sum = 0, lost = 0;
        for (int64_t i = first; i < end; i++) lm_add_exactly(&sum, &lost, data[i][j]);
        means[j] = (sum + lost) / (double)(end - first);
    }
    const double *root = batch.data + (LM_COUNTS + 2 * m) * batch.members + member;
    for (int j = 0; j < shared; j += 3) {
        for (int k = j; k < m; k += 4) {
            double sum = 0, lost = 0;
            for (int64_t i = first; i < end; i++)
                lm_add_exactly(&sum, &lost, (data[i][j] - means[j]) * (data[i][k] - means[k]));
            for (int i = 0; i < batch.depth; i++)
                sum -= root[(j * batch.depth + i) * batch.members] *
                       root[(k * batch.depth + i) * batch.members];
            worst = isnan(sum) ? INFINITY : fmax(worst, fabs(sum + lost) / (double)(end - first));
        }
    }
    return worst;
}

/* Each job writes its result to `out`, which comes zeroed, and with `verify` checks it. */
typedef lm_status job(double *out, const lm_exec *exec, bool verify);

static lm_status accumulate(double *out, const lm_exec *exec, bool verify, int n, int depth) {
    lm_array array = array_of(M);
    lm_rows rows = rows_of(&array, n);
    lm_batch moments = {M, depth, 1, out};
    lm_status status = depth == 3 ? lm_accumulate_responses(&rows, &moments, NULL, exec)
                                  : lm_accumulate(&rows, &moments, exec);
    if (verify) CHECK(gap(moments, 0, 0, n, depth == 3 ? 2 : M) < 1e-13);
    return status;
}

static lm_status tall(double *out, const lm_exec *exec, bool verify) {
    return accumulate(out, exec, verify, N, M);
}
static lm_status small(double *out, const lm_exec *exec, bool verify) {
    return accumulate(out, exec, verify, 61, M);
}
static lm_status wide(double *out, const lm_exec *exec, bool verify) {
    return accumulate(out, exec, verify, 11, 10);
}
static lm_status responses(double *out, const lm_exec *exec, bool verify) {
    return accumulate(out, exec, verify, 999, 3);
}

static lm_status groups(double *out, const lm_exec *exec, bool verify) {
    lm_array array = array_of(M);
    lm_rows rows = rows_of(&array, N);
    int64_t starts[GROUPS + 1];
    for (int g = 0; g <= GROUPS; g++) starts[g] = g * (N / GROUPS);
    lm_batch parts = {M, M, GROUPS, out}, twice = {M, M, GROUPS, out + OUT_SIZE / 2};
    static const int64_t zeros[GROUPS];
    lm_cells cells = {GROUPS, P, starts, starts + 1, zeros, ramp};
    lm_status status = lm_accumulate_cells(&rows, &cells, &parts, exec);
    if (status == LM_OK) status = lm_merge(&parts, &parts, &twice, exec);
    if (verify)
        CHECK(gap(parts, 7, starts[7], starts[8], M) < 1e-13 && twice.data[7] == 2 * N / GROUPS);
    return status;
}

static lm_status windows(double *out, const lm_exec *exec, bool verify) {
    static int64_t starts[N];
    for (int i = 0; verify && i < N; i++) starts[i] = i < WINDOW ? 0 : i + 1 - WINDOW;
    lm_array array = array_of(SMALL);
    lm_rows rows = rows_of(&array, N);
    lm_problem problem = {{SMALL, SMALL, N, out}, SMALL - 1, true, roundoff, 0};
    double *solutions = out + N * (LM_COUNTS + SMALL * (SMALL + 2));
    lm_status status = lm_accumulate_windows(&rows, starts, ramp + 1, NULL, &problem.batch, exec);
    if (status == LM_OK) status = lm_solve(&problem, solutions, NULL, exec);
    if (verify)
        CHECK(gap(problem.batch, 9001, starts[9001], 9002, SMALL) < 1e-13 &&
              solutions[9001] == SMALL - 1);
    return status;
}

static lm_problem problem_of_whole(void) {
    return (lm_problem){{M, M, 1, whole}, P, true, roundoff, 0};
}

static lm_status fit(double *out, const lm_exec *exec, bool verify) {
    lm_problem problem = problem_of_whole();
    lm_status status = lm_solve(&problem, out, NULL, exec);
    for (int j = 0; verify && j < P; j++) CHECK(fabs(out[LM_COEF + 1 + j] - (j % 3 == 0)) < 0.01);
    return status;
}

static lm_status passes(double *out, const lm_exec *exec, bool verify) {
    double centre[M] = {0}, matrix[2 * (M + 1)] = {[1] = 1e-3, [2 * M + 1] = 1}, one = 1;
    lm_array array = array_of(M);
    lm_rows rows = rows_of(&array, N);
    lm_map map = {centre, matrix, 2, false};
    int64_t extreme = 0, zero = 0, end = N;
    lm_cells cells = {1, P, &zero, &end, &zero, &zero};
    lm_smoother smoother = {.models = 1, .filters = &one, .effects = &one, .weights = &one};
    lm_sandwich kind = {0, &zero, &one, NULL};
    lm_status status = lm_project(&rows, &map, 2, out + 8, exec);
    if (status == LM_OK) status = lm_meat(&rows, &cells, &map, &kind, out, &extreme, exec);
    uint8_t *refit = (uint8_t *)(out + 3 * N);
    if (status == LM_OK)
        status = lm_leave_one_out(&rows, &cells, &map, &smoother, out + 1, refit, exec);
    double meat = 0, errors = 0;
    for (int i = 0; verify && i < N; i++) {
        double z = 1e-3 * data[i][0], y = data[i][P];
        meat += z * y * z * y;
        errors += pow((y - z) / (1 - z * z), 2);
    }
    if (verify)
        CHECK(out[8 + N + 5] == data[5][P] && fabs(out[0] / meat - 1) < 1e-12 &&
              fabs(out[1] / errors - 1) < 1e-12);
    return status;
}

static bool keep_last(void *out, double penalty, const double *slopes) {
    (void)penalty;
    return memcpy(out, slopes, P * sizeof *slopes);
}

static lm_status paths(double *out, const lm_exec *exec, bool verify) {
    double scales[P], *root = whole + LM_COUNTS + 2 * M;
    for (int j = 0; j < P; j++) scales[j] = 1;
    lm_scaled problem = {M, P, root, scales, root + P * M};
    lm_components components = {P,          out + 1000, out + 2000, out + 3000,
                                out + 4000, out + 5000, out + 6000};
    lm_status status = lm_lasso(&problem, 0, keep_last, out, exec);
    int64_t count = 0;
    if (status == LM_OK) status = lm_pls(&problem, 1, &components, &count, exec);
    if (verify)
        CHECK(fabs(out[3] - 1) < 0.01 &&
              fabs(components.residuals[count] / fabs(root[M * M - 1]) - 1) < 1e-12);
    return status;
}

static lm_status subsets(double *out, const lm_exec *exec, bool verify) {
    static const int64_t no_parents[P + 1];
    static const uint8_t none[P];
    lm_choice choice = {problem_of_whole(), P, ramp, no_parents, no_parents, none, P, NULL, NULL};
    lm_best best = {.keep = 30,
                    .seconds = INFINITY,
                    .seeds = none,
                    .seed_count = 1,
                    .models = (uint8_t *)(out + 100),
                    .fits = out + OUT_SIZE / 2,
                    .bounds = out};
    lm_status status = lm_best_subsets(&choice, &best, exec);
    const uint8_t *nine = best.models + (1 + P + 7 * best.keep) * P; /* the best of nine columns */
    for (int j = 0; verify && j < P; j++) CHECK(nine[j] == (j % 3 == 0));
    return status;
}

/* The data, recut into so many columns that they are factored by blocks. */
static lm_status nearly_square(double *out, const lm_exec *exec, bool verify) {
    enum { SQUAT = 7 * M };
    int n = 2 * SQUAT;
    static const double exact[SQUAT];
    lm_array array = array_of(SQUAT);
    array.length = n, array.row_stride = SQUAT * sizeof(double);
    lm_rows rows = rows_of(&array, n);
    lm_problem problem = {{SQUAT, SQUAT, 1, out}, SQUAT - 1, true, exact, 0};
    double *solution = out + OUT_SIZE / 2;
    lm_status status = lm_accumulate(&rows, &problem.batch, exec);
    if (status == LM_OK) status = lm_solve(&problem, solution, NULL, exec);
    if (!verify) return status;
    const double *row = (const double *)array.data, *coef = solution + LM_COEF;
    double rss = 0;
    for (int i = 0; i < n; i++, row += SQUAT) {
        double residual = row[SQUAT - 1] - coef[0];
        for (int j = 0; j < SQUAT - 1; j++) residual -= coef[1 + j] * row[j];
        rss += residual * residual;
    }
    CHECK(solution[LM_RANK] == SQUAT - 1 && fabs(sqrt(rss) / solution[LM_RESIDUAL] - 1) < 1e-10);
    return status;
}

/* The data, recut into a matrix A and then y. */
enum { DEPTH = 140, WIDTH = 150 };

static lm_scaled recut(double scales[WIDTH]) {
    const double *a = (const double *)data;
    for (int j = 0; j < WIDTH; j++) scales[j] = 1;
    return (lm_scaled){DEPTH, WIDTH, a, scales, a + DEPTH * WIDTH};
}

static double product_with_column(lm_scaled problem, int j, const double *x) {
    double sum = 0;
    for (int i = 0; i < DEPTH; i++) sum += problem.a[j * DEPTH + i] * x[i];
    return sum;
}

/* Each left vector u has |A'u| for its singular value. */
static lm_status svd(double *out, const lm_exec *exec, bool verify) {
    double scales[WIDTH], *left = out + DEPTH;
    lm_scaled problem = recut(scales);
    lm_status status = lm_left_svd(&problem, out, left, exec);
    if (status == LM_OK) status = lm_orthonormalise(left, DEPTH, DEPTH, exec);
    double worst = 0;
    for (int k = 0; verify && k < DEPTH; k++) {
        double squares = 0;
        for (int j = 0; j < WIDTH; j++)
            squares += lm_square(product_with_column(problem, j, left + k * DEPTH));
        worst += fabs(sqrt(squares) - out[k]);
    }
    if (verify) CHECK(worst < 1e-12 * out[0] && out[DEPTH - 1] > 0);
    return status;
}

/* The slopes b have A'(y - A b) = penalty b. */
static lm_status ridge(double *out, const lm_exec *exec, bool verify) {
    double scales[WIDTH], residual[DEPTH], penalty = 100, worst = 0;
    lm_scaled problem = recut(scales);
    bool solved = false;
    lm_status status =
        lm_ridge(&problem, &(lm_ridges){1, &penalty, out, out + WIDTH}, &solved, exec);
    if (!verify) return status;
    for (int i = 0; i < DEPTH; i++) {
        residual[i] = problem.y[i];
        for (int j = 0; j < WIDTH; j++) residual[i] -= problem.a[j * DEPTH + i] * out[j];
    }
    for (int j = 0; j < WIDTH; j++)
        worst += fabs(product_with_column(problem, j, residual) - penalty * out[j]);
    CHECK(solved && worst < 1e-6);
    return status;
}

/* With one lag, and the first column for the design. */
static lm_status shared_meats(double *out, const lm_exec *exec, bool verify) {
    static const double zeros[2 * P], matrix[] = {0, 1e-3, 0, 0, 0, 1};
    double scales[P], most = 1, meat = 0;
    for (int j = 0; j < P; j++) scales[j] = 1;
    lm_array array = array_of(M);
    lm_rows rows = rows_of(&array, N);
    lm_shared_fits fits = {1, {zeros, matrix, 2, false}, zeros, zeros, scales};
    lm_sandwich kind = {0, ramp + 1, &most, NULL};
    bool extreme;
    lm_status status = lm_shared_meats(&rows, &fits, &kind, NULL, out, &extreme, exec);
    double before = 0;
    for (int i = 0; verify && i < N; i++) {
        double score = 1e-3 * data[i][0] * data[i][P];
        meat += score * (score + before);
        before = score;
    }
    if (verify) CHECK(!extreme && fabs(out[P - 1] / meat - 1) < 1e-12);
    return status;
}

/* The keys go round and round, so group g has rows g, g + DISTINCT, and so on. */
static lm_status keys(double *out, const lm_exec *exec, bool verify) {
    enum { COUNT = 5 * N, DISTINCT = 1000 };
    int64_t *given = (int64_t *)out, *codes = given + COUNT, *firsts = codes + COUNT;
    int64_t *order = firsts + COUNT, *starts = order + COUNT, distinct = 0;
    for (int i = 0; i < COUNT; i++) given[i] = -7 * (i % DISTINCT);
    bool moved = false;
    lm_status status =
        lm_number_keys((char *)given, COUNT, sizeof *given, codes, firsts, &distinct);
    if (status == LM_OK)
        status = lm_sort_groups(codes, COUNT, distinct, starts, order, &moved, exec);
    if (verify) CHECK(distinct == DISTINCT && moved && order[starts[9] + 70] == 9 + 70 * DISTINCT);
    return status;
}

static job *const JOBS[] = {nearly_square, tall,    small, wide,         responses,
                            groups,        windows, fit,   passes,       paths,
                            subsets,       svd,     ridge, shared_meats, keys};
enum { JOB_COUNT = sizeof JOBS / sizeof *JOBS };
static double expected[JOB_COUNT][OUT_SIZE];

static bool gives_expected(int j, int threads, lm_status *status) {
    double *out = calloc(OUT_SIZE, sizeof *out);
    *status = JOBS[j](out, &(lm_exec){.threads = threads}, false);
    bool same = !memcmp(out, expected[j], sizeof expected[j]);
    __real_free(out);
    return same;
}

static bool all_agree(int threads) {
    lm_status status;
    bool agree = true;
    for (int j = 0; j < JOB_COUNT; j++)
        agree &= gives_expected(j, threads, &status) && status == LM_OK;
    return agree;
}

static void *agree_on_another_thread(void *agree) {
    *(bool *)agree = all_agree(3);
    return NULL;
}

static void check_jobs(bool first) {
    memset(whole, 0, sizeof whole);
    memset(expected, 0, sizeof expected);
    tall(whole, &(lm_exec){.threads = 1}, false);
    for (int j = 0; j < JOB_COUNT; j++)
        CHECK(JOBS[j](expected[j], &(lm_exec){.threads = 1}, true) == LM_OK);
    refuse_threads = first; /* while the pool is still empty */
    CHECK(all_agree(7));
    refuse_threads = false;

    pthread_t other;
    bool other_agrees = false;
    pthread_create(&other, NULL, agree_on_another_thread, &other_agrees);
    CHECK(all_agree(2));
    pthread_join(other, NULL);
    CHECK(other_agrees);
}

static void check_failed_allocations(void) {
    for (int j = 0; j < JOB_COUNT; j++) {
        bool sound = true, reached = true;
        for (int allowed = 0; reached; allowed += 1 + allowed / 64) {
            lm_status status;
            mallocs_left = allowed;
            bool same = gives_expected(j, 2, &status);
            reached = mallocs_left < 0;
            sound &=
                live_blocks == 0 && (status == LM_OK ? same : status == LM_NO_MEMORY && reached);
        }
        mallocs_left = -1;
        CHECK(sound);
    }
}

typedef struct {
    atomic_int started;
    int64_t committed;
    bool overtaken, in_order;
} race;

/* The first task ends only once the third has begun, so the second cannot have waited for it. */
static lm_status run_race(void *context, int64_t task, const lm_exec *self) {
    race *state = context;
    *(int64_t *)self->scratch = task;
    state->started++;
    if (task > 0) return LM_OK;
    double deadline = lm_now() + 30;
    for (int turns = 0; state->started < 3 && !lm_is_past(deadline);) lm_wait(&turns);
    state->overtaken = state->started >= 3;
    return LM_OK;
}

static lm_status commit_race(void *context, int64_t task, const lm_exec *self) {
    race *state = context;
    state->in_order &= task == state->committed++ && task == *(int64_t *)self->scratch;
    return LM_OK;
}

static void check_commits(void) {
    for (int workers = 2; workers <= 32; workers *= 2) {
        race state = {.in_order = true};
        lm_job job = {20000, workers, &state, run_race, commit_race, {sizeof(int64_t), NULL}};
        CHECK(lm_run(&job, &(lm_exec){.threads = workers}) == LM_OK);
        CHECK(state.overtaken && state.in_order && state.committed == job.tasks);
    }
}

static bool stop_at_once(void *polls, int64_t done, int64_t total) {
    (void)done, (void)total;
    return ++*(int *)polls;
}

/* A watch that is overdue polls at the first check. Jobs too short to make one must still agree. */
static void check_stopping(void) {
    int stopped = 0;
    for (int j = 0; j < JOB_COUNT; j++) {
        int polls = 0;
        lm_watch watch = {.poll = stop_at_once, .context = &polls, .next_poll = 1e-300};
        double *out = calloc(OUT_SIZE, sizeof *out);
        lm_status status = JOBS[j](out, &(lm_exec){.threads = 4, .watch = &watch}, false);
        CHECK(polls ? polls == 1 && status == LM_STOPPED
                    : status == LM_OK && !memcmp(out, expected[j], sizeof expected[j]));
        CHECK(live_blocks == 0);
        stopped += polls;
        __real_free(out);
    }
    CHECK(stopped >= JOB_COUNT / 2 && all_agree(4));
}

int main(int argc, char **argv) {
    for (int i = 0; i <= N; i++) ramp[i] = i;
    for (int j = 0; j < P; j++) roundoff[j] = 0x1p-53;
    for (int i = 0; i < N; i++) {
        data[i][P] = 0.1 * noise();
        for (int j = 0; j < P; j++) data[i][P] += (j % 3 == 0) * (data[i][j] = j + noise());
    }
    int kernel = 0;
    for (; lm_kernel_name(kernel); kernel++) {
        lm_use_kernel(kernel);
        check_kernels();
        check_jobs(kernel == 0);
    }
    if (argc > 1) CHECK(!strcmp(lm_kernel_name(kernel - 1), argv[1]));
    check_commits();
    check_stopping();
    check_failed_allocations();
    printf("core: %d passed, %d failed\n", passed, failed);
    return failed > 0;
}
