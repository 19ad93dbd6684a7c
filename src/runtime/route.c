#include "runtime/route.h"

qk_status qk_require_route(const qk_op *op, const qk_route *route, qk_miss_policy policy) {
    const qk_status status = qk_kernel_require(route->kernel, policy);
    if (!qk_needs_finish(op, &route->plan) || (status != QK_OK && policy != QK_MISS_BACKGROUND)) return status;
    const qk_status finish_status = qk_kernel_require(op->finish, policy);
    return status == QK_OK ? finish_status : status;
}

static qk_route with_split_up_to(const qk_op *op, qk_kernel *kernel, int64_t m, int max_split) {
    const qk_context *context = op->context;
    return (qk_route){qk_choose_for_tiling(&op->problem, &context->target, context->device.sm_count, m, max_split,
                                           &kernel->spec.tiling),
                      kernel};
}

/* Every matmul kernel is right for any M. The best is the lowest tile that holds M, else the highest. */
static qk_kernel *find_stand_in(const qk_op *op, int64_t m) {
    qk_kernel *best = NULL;
    for (int i = 0; i < op->kernel_count; i++) {
        qk_kernel *kernel = op->kernels[i].kernel;
        if (kernel->spec.kind != QK_KERNEL_MATMUL || !kernel->ready) continue;
        if (!best || best->spec.tiling.tokens < m) best = kernel;
    }
    return best;
}

qk_status qk_find_route(qk_op *op, int64_t m, bool has_workspace, qk_route *route) {
    const bool invariant = op->problem.flags & QK_OP_BATCH_INVARIANT;
    *route = (!op->finish || has_workspace ? op->routes : op->unsplit_routes)[qk_bucket_of(&op->problem, m)];
    qk_kernel *stand_in = NULL;
    if (op->context->on_miss == QK_MISS_BACKGROUND && !invariant) stand_in = find_stand_in(op, m);
    const qk_status status = qk_require_route(op, route, stand_in ? QK_MISS_BACKGROUND : qk_op_blocking_policy(op));
    if (status == QK_ERR_NOT_CACHED && stand_in) {
        op->context->counters[QK_COUNTER_STAND_IN_LAUNCHES]++;
        *route = with_split_up_to(op, stand_in, m, qk_uses_wgmma(&stand_in->spec.tiling) ? stand_in->max_cluster : 1);
        return QK_OK;
    }
    QK_TRY(status);
    if (!qk_uses_wgmma(&route->plan.tiling) || route->plan.split <= route->kernel->max_cluster) return QK_OK;
    if (invariant)
        return QK_FAIL(QK_ERR_UNSUPPORTED,
                       "batch invariance needs clusters of %d blocks, and this CUDA context has "
                       "room for %d: use backend mma",
                       route->plan.split, route->kernel->max_cluster);
    *route = with_split_up_to(op, route->kernel, m, route->kernel->max_cluster);
    return QK_OK;
}
