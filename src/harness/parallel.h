#ifndef QK_HARNESS_PARALLEL_H
#define QK_HARNESS_PARALLEL_H

#include "base/error.h"

typedef qk_status (*qk_task)(void *user, int64_t index);

enum { QK_MAX_THREADS = 16 };

/* The cores that this process may use, up to QK_MAX_THREADS. */
int qk_core_count(void);

/* Runs the task for each index below `count`, on up to `threads` threads, of which the caller's is one. It stops at
 * the first failure, whose status and message the caller gets. */
qk_status qk_parallel_for(int64_t count, int threads, qk_task task, void *user);

#endif
