#if !defined(_WIN32) && !defined(__APPLE__)
#define _POSIX_C_SOURCE 200809L
#endif

#include "parallel.h"

static const double POLL_SECONDS = 0.1;
static const double WORK_PER_THREAD = 1.5e6;
enum { TURNS_BEFORE_SLEEP = 4000, TURNS_BEFORE_PARKING = 200, IDLE_SECONDS = 1 };

typedef struct team {
    const lm_job *job;
    char *scratch; /* the workers', one after another */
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

void lm_wait(int *turns) {
    Sleep(*turns < TURNS_BEFORE_SLEEP ? (++*turns, 0) : 1);
}

double lm_now(void) {
    return 1e-3 * (double)GetTickCount64();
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

static void work(team *all, int worker) {
    const lm_job *job = all->job;
    bool is_helper = worker > 0 || all->caller->is_helper;
    void *scratch = all->scratch ? all->scratch + worker * job->scratch.size : NULL;
    const lm_exec *exec = &(lm_exec){1, all->caller->watch, worker, true, is_helper, scratch};
    for (int64_t task; (task = all->next++) < job->tasks;) {
        if (!note(all, job->run(job->context, task, exec))) break;
        if (job->commit) {
            for (int turns = 0; all->committed != task && note(all, lm_check(exec));)
                lm_wait(&turns);
            if (all->status != LM_OK || !note(all, job->commit(job->context, task, exec))) break;
            all->committed++;
        }
        if (job->tasks == 1) break;
        lm_report(all->caller, ++all->finished, job->tasks);
        if (!note(all, lm_check(exec))) break;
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
    if (job->scratch.init) all.scratch = lm_take(&arena, job->workers, job->scratch.size);
    for (int w = 0; all.scratch && w < job->workers; w++)
        job->scratch.init(all.scratch + w * job->scratch.size, job->context, &arena);
    if (arena.failed) return lm_release(&arena, LM_NO_MEMORY);

    if (job->workers > 1) open_seats(&all, job->workers - 1);
    work(&all, 0);
    if (job->workers > 1) close_seats(&all);
    /* Only this thread can poll, so it must not block while the others work. */
    for (int turns = 0; all.busy > 0; lm_wait(&turns)) note(&all, lm_check(exec));
    return lm_release(&arena, (lm_status)all.status);
}
