#if !defined(_WIN32) && !defined(__APPLE__)
#define _POSIX_C_SOURCE 200809L
#endif

#include "parallel.h"

static const double POLL_SECONDS = 0.1;
static const double WORK_PER_THREAD = 1.5e6;
enum { TURNS_BEFORE_PARKING = 200, IDLE_SECONDS = 1 };

/* A task that ends before its turn to commit leaves its scratch, and the worker goes on in a spare
 * one. Workers with large scratch wait instead: their tasks are long beside the wait. */
enum { SCRATCHES = 4, SPARE_BYTES = 1 << 24 };

typedef struct {
    _Atomic int64_t ticket; /* 1 + the task, or 0 if there is none */
    void *scratch;
} uncommitted;

typedef struct team {
    const lm_job *job;
    lm_arena *arenas;   /* one for each worker */
    uncommitted *queue; /* a ring, by task, with a place for every scratch */
    const lm_exec *caller;
    _Atomic int64_t next, committed, finished;
    atomic_int busy, status;
    int seats; /* for helpers, still empty */
    struct team *later;
} team;

/* Helpers belong to no call. Waking one is quicker, and surer to reach another core, than starting
 * one. They end when they have been idle for a while. All but `seats` is under the pool's lock. */
static struct {
    team *teams;
    int idle;
    atomic_int seats;
} pool;

static void help(void);

#ifdef _WIN32
#include <process.h>
#include <windows.h>

static SRWLOCK mutex = SRWLOCK_INIT;
static CONDITION_VARIABLE wanted = CONDITION_VARIABLE_INIT;

static void lock_pool(void) {
    AcquireSRWLockExclusive(&mutex);
}
static void unlock_pool(void) {
    ReleaseSRWLockExclusive(&mutex);
}
static void wake_one(void) {
    WakeConditionVariable(&wanted);
}
static bool park(void) {
    return SleepConditionVariableSRW(&wanted, &mutex, 1000 * IDLE_SECONDS, 0);
}
static void prepare_pool(void) {}

static void enter(void *unused) {
    (void)unused;
    help();
}

static bool start_helper(void) {
    return _beginthread(enter, 0, NULL) != (uintptr_t)-1;
}

/* The shortest sleep can last 16 ms, so a thread yields for longer than that before it risks one.
 */
void lm_wait(int *turns) {
    enum { TURNS_BEFORE_SLEEP = 200000 };
    if (*turns < TURNS_BEFORE_SLEEP) {
        ++*turns;
        SwitchToThread();
    } else {
        Sleep(1);
    }
}

double lm_now(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / (double)per_second.QuadPart;
}
#else
#include <pthread.h>
#include <sched.h>
#include <time.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wanted = PTHREAD_COND_INITIALIZER;

static void lock_pool(void) {
    pthread_mutex_lock(&mutex);
}
static void unlock_pool(void) {
    pthread_mutex_unlock(&mutex);
}
static void wake_one(void) {
    pthread_cond_signal(&wanted);
}

/* False if the time ran out. */
static bool park(void) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += IDLE_SECONDS;
    return pthread_cond_timedwait(&wanted, &mutex, &until) == 0;
}

/* The child of a fork has none of its parent's threads. */
static void empty_pool(void) {
    pool.teams = NULL;
    pool.seats = pool.idle = 0;
    pthread_cond_init(&wanted, NULL);
    unlock_pool();
}

static void watch_forks(void) {
    pthread_atfork(lock_pool, unlock_pool, empty_pool);
}

static void prepare_pool(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
}

static void *enter(void *unused) {
    help();
    return unused;
}

static bool start_helper(void) {
    pthread_t thread;
    return pthread_create(&thread, NULL, enter, NULL) == 0 && pthread_detach(thread) == 0;
}

void lm_wait(int *turns) {
    enum { TURNS_BEFORE_SLEEP = 4000 };
    if (*turns < TURNS_BEFORE_SLEEP) {
        ++*turns;
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    }
}

double lm_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
#endif

void lm_lock(atomic_bool *lock) {
    for (int turns = 0; atomic_exchange(lock, true);) lm_wait(&turns);
}

void lm_unlock(atomic_bool *lock) {
    atomic_store(lock, false);
}

lm_status lm_check(const lm_exec *exec) {
    lm_watch *watch = exec->watch;
    if (!watch) return LM_OK;
    if (!exec->is_helper && !watch->stop) {
        double now = lm_now();
        if (now >= watch->next_poll) {
            bool started = watch->next_poll > 0;
            watch->next_poll = now + POLL_SECONDS;
            if (started && watch->poll(watch->context, watch->done, watch->total))
                watch->stop = true;
        }
    }
    return watch->stop ? LM_STOPPED : LM_OK;
}

void lm_report(const lm_exec *exec, int64_t done, int64_t total) {
    if (!exec->watch || exec->nested) return;
    atomic_store_explicit(&exec->watch->done, done, memory_order_relaxed);
    atomic_store_explicit(&exec->watch->total, total, memory_order_relaxed);
}

int lm_workers(const lm_exec *exec, int64_t tasks, double work) {
    double useful = lm_lesser((double)lm_min(exec->threads, tasks), work / WORK_PER_THREAD);
    return useful < 1 ? 1 : (int)useful;
}

/* Keeps the team's first failure, and tells whether to go on. */
static bool note(team *all, lm_status status) {
    int none = LM_OK;
    if (status != LM_OK) atomic_compare_exchange_strong(&all->status, &none, (int)status);
    return all->status == LM_OK;
}

static uncommitted *place_of(team *all, int64_t task) {
    return &all->queue[task % (all->job->workers * SCRATCHES)];
}

/* Queues a task, and commits all that are ready in turn. Taking the ticket picks the one thread
 * that may commit. A task queued too late to be seen here sees the new count itself. */
static void commit(team *all, int64_t task, lm_exec self) {
    place_of(all, task)->scratch = self.scratch;
    place_of(all, task)->ticket = task + 1;
    for (;; all->committed++) {
        int64_t next = all->committed, ticket = next + 1;
        if (!atomic_compare_exchange_strong(&place_of(all, next)->ticket, &ticket, 0)) return;
        self.scratch = place_of(all, next)->scratch;
        if (!note(all, all->job->commit(all->job->context, next, &self))) return;
    }
}

static void work(team *all, int worker) {
    const lm_job *job = all->job;
    lm_arena *arena = &all->arenas[worker];
    lm_exec self = {1, all->caller->watch, true, worker > 0 || all->caller->is_helper, NULL};
    void *scratches[SCRATCHES] = {0};
    int64_t free_from[SCRATCHES] = {0}; /* the count of commits that releases each */
    for (int turns = 0; all->next < job->tasks;) {
        int s = 0;
        while (s < SCRATCHES && free_from[s] > all->committed) s++;
        if (s == SCRATCHES || (!scratches[s] && arena->bytes > SPARE_BYTES)) {
            lm_wait(&turns);
        } else {
            if (!scratches[s] && job->scratch.size) {
                scratches[s] = lm_take(arena, 1, job->scratch.size);
                if (scratches[s] && job->scratch.init)
                    job->scratch.init(scratches[s], job->context, arena);
            }
            if (!note(all, arena->failed ? LM_NO_MEMORY : LM_OK)) break;
            self.scratch = scratches[s];
            int64_t task = all->next++;
            if (task >= job->tasks || !note(all, job->run(job->context, task, &self))) break;
            if (job->commit) {
                free_from[s] = task + 1;
                commit(all, task, self);
            }
            if (job->tasks == 1) break;
            lm_report(all->caller, ++all->finished, job->tasks);
            turns = 0;
        }
        if (!note(all, lm_check(&self))) break;
    }
}

static void help(void) {
    lock_pool();
    for (bool woken = true; woken || pool.seats > 0;) {
        if (pool.seats == 0) {
            woken = park();
            continue;
        }
        team *all = pool.teams;
        while (all->seats == 0) all = all->later;
        int worker = all->seats--;
        pool.seats--;
        pool.idle--;
        all->busy++;
        unlock_pool();
        work(all, worker);
        lock_pool();
        pool.idle++;
        all->busy--; /* after which the team may be gone */
        unlock_pool();
        /* Jobs often come back to back. */
        for (int turns = 0; turns < TURNS_BEFORE_PARKING && pool.seats == 0;) lm_wait(&turns);
        lock_pool();
        woken = true;
    }
    pool.idle--;
    unlock_pool();
}

static void open_seats(team *all, int seats) {
    prepare_pool();
    lock_pool();
    all->later = pool.teams;
    pool.teams = all;
    pool.seats += all->seats = seats;
    while (pool.idle < pool.seats && start_helper()) pool.idle++;
    unlock_pool();
    while (seats-- > 0) wake_one();
}

static void close_seats(team *all) {
    lock_pool();
    team **link = &pool.teams;
    while (*link != all) link = &(*link)->later;
    *link = all->later;
    pool.seats -= all->seats;
    unlock_pool();
}

lm_status lm_run(const lm_job *job, const lm_exec *exec) {
    team all = {.job = job, .caller = exec};
    lm_arena arena = {0};
    all.arenas = lm_take_zeroed(&arena, job->workers, sizeof *all.arenas);
    if (job->commit)
        all.queue = lm_take_zeroed(&arena, job->workers * SCRATCHES, sizeof *all.queue);
    if (arena.failed) return lm_release(&arena, LM_NO_MEMORY);

    if (job->workers > 1) open_seats(&all, job->workers - 1);
    work(&all, 0);
    if (job->workers > 1) close_seats(&all);
    /* Only this thread can poll, so it must not block while the others work. */
    for (int turns = 0; all.busy > 0; lm_wait(&turns)) note(&all, lm_check(exec));
    for (int w = 0; w < job->workers; w++) lm_release(&all.arenas[w], LM_OK);
    return lm_release(&arena, (lm_status)all.status);
}
