/* PLS as Golub-Kahan bidiagonalisation, reorthogonalised: Bjorck, "Stability of two direct methods
 * for bidiagonalization and partial least squares" (2014). The matrix is never deflated, and each
 * component reads it once. */
#include "dense/bidiagonal.h"
#include "parallel.h"

/* A new direction this much shorter than the longest so far is rounding: none is left. */
static const double EXHAUSTED = 1024 * LM_EPSILON;

static lm_status find_components(lm_reading *pass, double *residual, lm_components *out,
                                 const lm_exec *exec) {
    ptrdiff_t p = pass->problem->predictors, depth = pass->problem->depth;
    int wanted = out->count;
    lm_copy(residual, pass->problem->y, depth);
    out->residuals[0] = lm_norm(residual, depth);
    double longest = 0, slope = 1; /* |A'residual| is `slope` times the next weight's length */
    for (int k = out->count = 0;; out->count = ++k) {
        lm_report(exec, k, wanted);
        LM_TRY(lm_read(pass, exec));
        if (k == wanted) return LM_OK;
        double weight_norm = lm_orthogonalise(pass->weight, (lm_panel){out->weights, p, k}, p);
        if (!(weight_norm > EXHAUSTED * longest)) return LM_OK;
        /* Once at least squares, dependent columns would go on into their null space. */
        bool fitted = out->residuals[k] <= EXHAUSTED * out->residuals[0] ||
                      slope * weight_norm <= EXHAUSTED * longest * out->residuals[k];
        if (fitted && depth < p) return LM_OK;
        lm_panel scores = {out->scores, depth, k};
        double length = lm_orthogonalise(pass->image, scores, depth) / weight_norm;
        if (!isfinite(length)) return LM_OVERFLOW;
        if (!(length > EXHAUSTED * longest)) return LM_OK;
        longest = lm_greater(longest, length);

        double *weight = out->weights + k * p, *score = out->scores + k * depth;
        double *rotation = out->rotations + k * p;
        double divisor = k == 0 ? weight_norm : -weight_norm; /* so that each effect is positive */
        lm_divide(weight, pass->weight, divisor, p);
        lm_divide(score, pass->image, divisor * length, depth);
        lm_copy(rotation, weight, p);
        for (int i = 0; i < k; i++)
            lm_add_scaled(rotation, -lm_dot(out->loadings + i * p, weight, p),
                          out->rotations + i * p, p);
        lm_divide(rotation, rotation, length, p);

        slope = out->effects[k] = lm_dot(score, residual, depth);
        lm_add_scaled(residual, -out->effects[k], score, depth);
        out->residuals[k + 1] = lm_norm(residual, depth);
        pass->score = score;
        pass->offset = weight;
        pass->multiple = length;
        pass->loading = out->loadings + k * p;
    }
}

static lm_status fit_response(const lm_scaled *problem, lm_components *out, const lm_exec *exec) {
    lm_arena arena = {0};
    lm_reading pass = lm_reading_new(&arena, problem);
    pass.score = problem->y;
    double *residual = lm_doubles(&arena, problem->depth);
    return lm_release(&arena,
                      arena.failed ? LM_NO_MEMORY : find_components(&pass, residual, out, exec));
}

typedef struct {
    const lm_scaled *problem;
    const lm_components *out;
    int64_t *counts;
} batch;

static lm_status fit_member(void *context, int64_t member, const lm_exec *self) {
    const batch *batch = context;
    lm_scaled problem = *batch->problem;
    lm_components out = *batch->out;
    int64_t earlier = member * out.count; /* components */
    problem.y += member * problem.depth;
    out.weights += earlier * problem.predictors;
    out.loadings += earlier * problem.predictors;
    out.rotations += earlier * problem.predictors;
    out.scores += earlier * problem.depth;
    out.effects += earlier;
    out.residuals += earlier + member;
    LM_TRY(fit_response(&problem, &out, self));
    batch->counts[member] = out.count;
    return LM_OK;
}

lm_status lm_pls(const lm_scaled *problem, int64_t responses, const lm_components *out,
                 int64_t *counts, const lm_exec *exec) {
    batch batch = {problem, out, counts};
    double work = 2.0 * problem->predictors * problem->depth * out->count * (double)responses;
    if (responses >= exec->threads && responses > 1) {
        int workers = lm_workers(exec, responses, work);
        return lm_run(&(lm_job){responses, workers, &batch, fit_member, NULL, {0, NULL}}, exec);
    }
    /* Too few for a thread each, so the threads share each one's columns. */
    for (int64_t member = 0; member < responses; member++) LM_TRY(fit_member(&batch, member, exec));
    return LM_OK;
}
