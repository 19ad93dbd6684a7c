/* qk_op_prepare: compiles on several threads, then loads on the caller's. */
#include "runtime/op.h"

#include <inttypes.h>
#include <sched.h>

enum { MOST_KERNELS = QK_COUNT_OF(((qk_op *)NULL)->kernels) };

typedef struct work_list {
    qk_kernel *kernels[MOST_KERNELS];
    int count;
    atomic_int taken;
} work_list;

/* Last first, as the largest tiles take longest. A failure is met again, and reported, on the calling thread. */
static void *compile_some(void *argument) {
    work_list *work = argument;
    for (int i = work->taken++; i < work->count; i = work->taken++)
        if (qk_kernel_fetch(work->kernels[work->count - 1 - i], QK_FETCH_AHEAD) != QK_OK) break;
    return NULL;
}

static int usable_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

static void compile_all(work_list *work) {
    pthread_t threads[MOST_KERNELS];
    const int cores = usable_cores();
    int started = 0;
    while (started + 1 < work->count && started + 1 < cores && qk_start_thread(&threads[started], compile_some, work))
        started++;
    compile_some(work);
    while (started > 0) pthread_join(threads[--started], NULL);
}

/* Under the background policy a larger M must not wait for a compile, and only a matmul has stand-ins. */
static bool is_wanted(const qk_op *op, int index, int64_t max_m) {
    const bool irreplaceable = op->kernels[index].kernel->spec.kind != QK_KERNEL_MATMUL;
    return qk_op_kernel_serves(op, index, 0, max_m) || (irreplaceable && op->context->on_miss == QK_MISS_BACKGROUND);
}

qk_status qk_op_prepare(qk_op *op, int64_t max_m) {
    QK_REQUIRE(op);
    if (max_m < 0) return QK_FAIL(QK_ERR_SIZE, "max_m is %" PRId64 ", but cannot be negative", max_m);
    if (op->context->has_device) QK_TRY(qk_context_check_device(op->context));
    work_list missing = {0};
    for (int i = 0; i < op->kernel_count; i++) {
        qk_kernel *kernel = op->kernels[i].kernel;
        if (is_wanted(op, i, max_m) && qk_kernel_fetch(kernel, QK_FETCH_CACHED) != QK_OK)
            missing.kernels[missing.count++] = kernel;
    }
    compile_all(&missing);
    for (int i = 0; i < op->kernel_count; i++) {
        if (!is_wanted(op, i, max_m)) continue;
        QK_TRY(qk_kernel_fetch(op->kernels[i].kernel, QK_FETCH_AHEAD));
        if (op->context->has_device) QK_TRY(qk_kernel_load(op->kernels[i].kernel, false));
    }
    return QK_OK;
}
