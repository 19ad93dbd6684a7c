#ifndef QK_RUNTIME_CONTEXT_H
#define QK_RUNTIME_CONTEXT_H

#include "cache/cache.h"
#include "device/device.h"
#include "plan/target.h"

#include <pthread.h>
#include <stdatomic.h>

enum { QK_COUNTERS = QK_COUNTER_FAILED_STORES + 1 };

struct qk_context {
    qk_target target;
    bool has_device;
    qk_device device;
    qk_miss_policy on_miss;
    qk_logger logger; /* passes its lines to the next two */
    qk_log_fn log;
    void *log_user;
    qk_cache *cache;
    char *dump_path;
    const char *binary_format;
    int max_compiler_version; /* of cached binaries that may be used */

    pthread_mutex_t kernels_mutex;
    struct qk_kernel *kernels; /* a list that only grows */
    _Atomic int64_t counters[QK_COUNTERS];
};

/* Fails unless this thread may launch on the context's GPU. */
qk_status qk_context_check_device(const qk_context *context);

#endif
