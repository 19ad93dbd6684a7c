#include "harness/parallel.h"

#include "base/integers.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct shared_work {
    qk_task task;
    void *user;
    int64_t count;
    _Atomic int64_t next;
    atomic_bool failed;
    qk_status status; /* this and the message belong to the thread that set `failed` */
    char message[4096];
} shared_work;

int qk_core_count(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (int)qk_min(CPU_COUNT(&cores), QK_MAX_THREADS) : 1;
}

static void *take_tasks(void *argument) {
    shared_work *work = argument;
    for (int64_t index = work->next++; index < work->count && !work->failed; index = work->next++) {
        const qk_status status = work->task(work->user, index);
        if (status == QK_OK || atomic_exchange(&work->failed, true)) continue;
        work->status = status;
        snprintf(work->message, sizeof work->message, "%s", qk_last_error());
    }
    return NULL;
}

qk_status qk_parallel_for(int64_t count, int threads, qk_task task, void *user) {
    shared_work work = {.task = task, .user = user, .count = count};
    pthread_t others[QK_MAX_THREADS];
    const int64_t wanted = qk_min(qk_min(threads, QK_MAX_THREADS), count) - 1;
    int started = 0;
    while (started < wanted && pthread_create(&others[started], NULL, take_tasks, &work) == 0) started++;
    take_tasks(&work);
    for (int i = 0; i < started; i++) pthread_join(others[i], NULL);
    return work.failed ? QK_FAIL(work.status, "%s", work.message) : QK_OK;
}
