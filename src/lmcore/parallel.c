#if !defined(_WIN32) && !defined(__APPLE__)
#define _POSIX_C_SOURCE 200809L
#endif

#include "parallel.h"

#ifdef _WIN32
#include <process.h>
#include <windows.h>
typedef HANDLE thread;
#else
#include <pthread.h>
#include <sched.h>
#include <time.h>
typedef pthread_t thread;
#endif

static const double POLL_SECONDS = 0.1;
static const double WORK_PER_THREAD = 4e6;
enum { TURNS_BEFORE_SLEEP = 4000 };

typedef struct {
    const lm_job *job;
    const lm_exec *caller;
    _Atomic int64_t next, committed, finished;
    atomic_int busy, status;
} team;

typedef struct {
    team *team;
    lm_exec exec;
    thread handle;
} member;

static void work(member *self);

#ifdef _WIN32
static unsigned __stdcall enter(void *self) {
    work(self);
    return 0;
}

static bool start(member *self) {
    self->handle = (HANDLE)_beginthreadex(NULL, 0, enter, self, 0, NULL);
    return self->handle != NULL;
}

static void join(member *self) {
    WaitForSingleObject(self->handle, INFINITE);
    CloseHandle(self->handle);
}

void lm_wait(int *turns) {
    Sleep(*turns < TURNS_BEFORE_SLEEP ? (++*turns, 0) : 1);
}

double lm_now(void) {
    return 1e-3 * (double)GetTickCount64();
}
#else
static void *enter(void *self) {
    work(self);
    return NULL;
}

static bool start(member *self) {
    return pthread_create(&self->handle, NULL, enter, self) == 0;
}

static void join(member *self) {
    pthread_join(self->handle, NULL);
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

static void work(member *self) {
    team *all = self->team;
    const lm_job *job = all->job;
    const lm_exec *exec = &self->exec;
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
    all->busy--;
}

lm_status lm_run(const lm_job *job, const lm_exec *exec) {
    team all = {.job = job, .caller = exec, .busy = 1};
    member self = {.team = &all, .exec = {1, exec->watch, 0, true, exec->is_helper}};
    lm_arena arena = {0};
    member *helpers = job->workers > 1 ? lm_take(&arena, job->workers - 1, sizeof self) : NULL;
    int started = 0;
    for (; helpers && started < job->workers - 1; started++) {
        helpers[started] =
            (member){.team = &all, .exec = {1, exec->watch, started + 1, true, true}};
        all.busy++;
        if (!start(&helpers[started])) {
            all.busy--;
            break;
        }
    }
    work(&self);
    /* Only this thread can poll, so it must not block while the others work. */
    for (int turns = 0; all.busy > 0; lm_wait(&turns)) note(&all, lm_check(exec));
    while (started > 0) join(&helpers[--started]);
    lm_release(&arena, LM_OK);
    return (lm_status)all.status;
}
