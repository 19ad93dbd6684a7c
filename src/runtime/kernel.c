#include "runtime/kernel.h"

#include "base/fork.h"
#include "plan/geometry.h"
#include "runtime/binary.h"
#include "runtime/tools.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static qk_kernel *add_kernel(qk_context *context, const char *name, const qk_kernel_spec *spec, char **custom_source) {
    qk_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel) return NULL;
    kernel->context = context;
    (void)snprintf(kernel->name, sizeof kernel->name, "%s", name);
    if (spec) kernel->spec = *spec;
    kernel->custom_source = *custom_source;
    *custom_source = NULL;
    pthread_mutex_init(&kernel->mutex, NULL);
    pthread_cond_init(&kernel->compiled, NULL);
    kernel->next = context->kernels;
    context->kernels = kernel;
    return kernel;
}

/* Takes custom_source, which may be NULL. */
static qk_status find_kernel(qk_context *context, const char *name, const qk_kernel_spec *spec, char *custom_source,
                             qk_kernel **found) {
    qk_fork_hold();
    pthread_mutex_lock(&context->kernels_mutex);
    qk_kernel *kernel = context->kernels;
    while (kernel && strcmp(kernel->name, name) != 0) kernel = kernel->next;
    if (!kernel) kernel = add_kernel(context, name, spec, &custom_source);
    pthread_mutex_unlock(&context->kernels_mutex);
    qk_fork_release();
    free(custom_source);
    *found = kernel;
    return kernel ? QK_OK : QK_FAIL_MEMORY();
}

qk_status qk_kernel_for(qk_context *context, const qk_kernel_spec *spec, qk_kernel **kernel) {
    char name[QK_KERNEL_NAME_BYTES];
    qk_kernel_name(spec, name);
    return find_kernel(context, name, spec, NULL, kernel);
}

/* Without qk_fork_hold: a fork would then wait for this thread, and the worker for that fork. */
static void await_background(qk_kernel *kernel) {
    pthread_mutex_lock(&kernel->mutex);
    while (kernel->background == QK_BACKGROUND_RUNNING) pthread_cond_wait(&kernel->compiled, &kernel->mutex);
    pthread_mutex_unlock(&kernel->mutex);
}

void qk_kernels_destroy(qk_context *context) {
    while (context->kernels) {
        qk_kernel *kernel = context->kernels;
        context->kernels = kernel->next;
        if (!qk_device_forked(&context->device)) await_background(kernel);
        qk_device_unload(&context->device, &kernel->loaded);
        pthread_cond_destroy(&kernel->compiled);
        pthread_mutex_destroy(&kernel->mutex);
        free(kernel->binary.bytes);
        free(kernel->custom_source);
        free(kernel);
    }
}

static qk_status not_cached(const qk_kernel *kernel) {
    return QK_FAIL(QK_ERR_NOT_CACHED, "%s is not cached for %s: run `qkiln warm`, or call qk_op_prepare first",
                   kernel->name, kernel->context->target.name);
}

/* Called with the mutex held. It lets go of it meanwhile, so that a launch which must not wait can see that. */
static qk_status compile_unlocked(qk_kernel *kernel, bool late) {
    qk_binary binary = {0};
    kernel->compiling = true;
    pthread_mutex_unlock(&kernel->mutex);
    const qk_status status = qk_binary_build(kernel, late, &binary);
    pthread_mutex_lock(&kernel->mutex);
    kernel->compiling = false;
    kernel->binary = binary;
    pthread_cond_broadcast(&kernel->compiled);
    return status;
}

static qk_status fetch_locked(qk_kernel *kernel, qk_fetch how) {
    while (kernel->compiling && how != QK_FETCH_CACHED) pthread_cond_wait(&kernel->compiled, &kernel->mutex);
    if (!kernel->binary.bytes && !kernel->compiling) QK_TRY(qk_binary_look_up(kernel, &kernel->binary));
    if (kernel->binary.bytes) return QK_OK;
    return how == QK_FETCH_CACHED ? not_cached(kernel) : compile_unlocked(kernel, how == QK_FETCH_LATE);
}

qk_status qk_kernel_fetch(qk_kernel *kernel, qk_fetch how) {
    qk_fork_hold();
    pthread_mutex_lock(&kernel->mutex);
    const qk_status status = fetch_locked(kernel, how);
    pthread_mutex_unlock(&kernel->mutex);
    qk_fork_release();
    return status;
}

static qk_status load_locked(qk_kernel *kernel, bool late) {
    qk_context *context = kernel->context;
    const qk_kernel_spec *spec = &kernel->spec;
    const bool matmul = !kernel->custom_source && spec->kind == QK_KERNEL_MATMUL;
    const int shared_bytes = matmul || spec->kind == QK_KERNEL_GATHER || spec->standalone.any_shared_bytes
                                 ? context->target.shared_bytes
                                 : 0;
    if (!kernel->loaded.library)
        QK_TRY(qk_device_load(&context->device, kernel->binary.bytes, kernel->name, shared_bytes, &kernel->loaded));
    if (spec->kind == QK_KERNEL_GATHER) QK_TRY(qk_device_keep_shared(&context->device, kernel->loaded.function));
    if (matmul && qk_uses_wgmma(&spec->tiling))
        QK_TRY(qk_device_max_cluster(&context->device, kernel->loaded.function, qk_tiling_threads(&spec->tiling),
                                     shared_bytes, QK_MAX_SPLIT, &kernel->max_cluster));
    if (late) context->counters[QK_COUNTER_LATE_LOADS]++;
    qk_log(&context->logger, late ? QK_LOG_INFO : QK_LOG_DEBUG, "loaded %s%s", kernel->name,
           late ? " for a launch" : "");
    kernel->ready = true;
    return QK_OK;
}

qk_status qk_kernel_load(qk_kernel *kernel, bool late) {
    qk_fork_hold();
    pthread_mutex_lock(&kernel->mutex);
    const qk_status status = kernel->ready ? QK_OK : load_locked(kernel, late);
    pthread_mutex_unlock(&kernel->mutex);
    qk_fork_release();
    return status;
}

bool qk_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

static void *compile_in_background(void *argument) {
    qk_kernel *kernel = argument;
    const bool compiled = qk_kernel_fetch(kernel, QK_FETCH_LATE) == QK_OK;
    if (!compiled)
        qk_log(&kernel->context->logger, QK_LOG_WARNING, "a slower kernel will go on serving: %s", qk_last_error());
    qk_fork_hold();
    pthread_mutex_lock(&kernel->mutex);
    kernel->background = compiled ? QK_BACKGROUND_DONE : QK_BACKGROUND_FAILED;
    pthread_cond_broadcast(&kernel->compiled);
    pthread_mutex_unlock(&kernel->mutex); /* from here on, the kernel may be gone */
    qk_fork_release();
    return NULL;
}

/* A kernel gets one try in the background. While it runs, and if it fails, launches skip even the cache look-up. */
static qk_status fetch_or_start(qk_kernel *kernel) {
    qk_background_state state = kernel->background;
    if (state == QK_BACKGROUND_RUNNING || state == QK_BACKGROUND_FAILED) return not_cached(kernel);
    const qk_status status = qk_kernel_fetch(kernel, QK_FETCH_CACHED);
    if (status != QK_ERR_NOT_CACHED) return status;
    state = QK_BACKGROUND_NONE;
    if (!atomic_compare_exchange_strong(&kernel->background, &state, QK_BACKGROUND_RUNNING)) return status;
    pthread_t worker;
    if (qk_start_thread(&worker, compile_in_background, kernel)) pthread_detach(worker);
    else kernel->background = QK_BACKGROUND_NONE;
    return status;
}

qk_status qk_kernel_make_ready(qk_kernel *kernel, qk_miss_policy policy) {
    if (policy == QK_MISS_BACKGROUND) QK_TRY(fetch_or_start(kernel));
    else QK_TRY(qk_kernel_fetch(kernel, policy == QK_MISS_REFUSE ? QK_FETCH_CACHED : QK_FETCH_LATE));
    return qk_kernel_load(kernel, true);
}

qk_status qk_context_load_source(qk_context *context, const char *name, const char *body, CUfunction *function) {
    char *source = NULL;
    qk_kernel *kernel = NULL;
    QK_TRY(qk_context_check_device(context));
    QK_TRY(qk_custom_source(name, body, &source));
    QK_TRY(find_kernel(context, name, NULL, source, &kernel));
    QK_TRY(qk_kernel_fetch(kernel, QK_FETCH_AHEAD));
    QK_TRY(qk_kernel_load(kernel, false));
    *function = kernel->loaded.function;
    return QK_OK;
}
