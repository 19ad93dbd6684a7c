/* A context's kernels, each on its way from a name to a binary to a loaded function. */
#ifndef QK_RUNTIME_KERNEL_H
#define QK_RUNTIME_KERNEL_H

#include "jit/source.h"
#include "runtime/context.h"

typedef enum qk_background_state {
    QK_BACKGROUND_NONE,
    QK_BACKGROUND_RUNNING,
    QK_BACKGROUND_DONE,
    QK_BACKGROUND_FAILED
} qk_background_state;

typedef struct qk_kernel {
    struct qk_kernel *next;
    qk_context *context;
    char name[QK_KERNEL_NAME_BYTES];
    qk_kernel_spec spec;
    char *custom_source; /* in place of the spec */

    pthread_mutex_t mutex; /* guards the next three; not held during a compile */
    pthread_cond_t compiled;
    bool compiling;
    qk_binary binary;

    atomic_bool ready; /* the next two are set, and no longer change */
    qk_loaded_kernel loaded;
    int max_cluster;

    _Atomic qk_background_state background; /* its thread signals `compiled` as it ends */
} qk_kernel;

/* Finds or adds the context's one record for a kernel. */
qk_status qk_kernel_for(qk_context *context, const qk_kernel_spec *spec, qk_kernel **kernel);
void qk_kernels_destroy(qk_context *context);

typedef enum qk_fetch {
    QK_FETCH_CACHED, /* give QK_ERR_NOT_CACHED rather than compile, or wait for a compile */
    QK_FETCH_AHEAD,
    QK_FETCH_LATE /* on behalf of a launch */
} qk_fetch;

/* Gets the binary from the cache or the compiler. Threads that miss together compile once. */
qk_status qk_kernel_fetch(qk_kernel *kernel, qk_fetch how);
/* After a fetch, on a thread where the CUDA context is current. */
qk_status qk_kernel_load(qk_kernel *kernel, bool late);
/* Fetches and loads for a launch. QK_ERR_NOT_CACHED comes from refusing, and from a background compile. */
qk_status qk_kernel_make_ready(qk_kernel *kernel, qk_miss_policy policy);

static inline qk_status qk_kernel_require(qk_kernel *kernel, qk_miss_policy policy) {
    return kernel->ready ? QK_OK : qk_kernel_make_ready(kernel, policy);
}

/* pthread_create, with every signal left to the program's own threads. */
bool qk_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
