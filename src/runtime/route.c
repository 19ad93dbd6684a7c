#include "runtime/route.h"

qk_status qk_require_route(const qk_op *op, const qk_route *route, qk_miss_policy policy) {
    const qk_status status = qk_kernel_require(route->kernel, policy);
    if (!qk_needs_finish(op, &route->plan) || (status != QK_OK && policy != QK_MISS_BACKGROUND)) return status;
    const qk_status finish_status = qk_kernel_require(op->finish, policy);
    return status == QK_OK ? finish_status : status;
}

/* For a kernel that stands in, or whose plan's clusters do not fit the context. Planning takes as long as many
 * launches, so each bucket remembers its last, in a word that threads may race for: a byte each for the kernel's
 * number, the split, the stages and the teams. */
static qk_route makeshift_route(qk_op *op, qk_kernel *kernel, int bucket) {
    const qk_tiling *tiling = &kernel->spec.tiling;
    const uint32_t number = (uint32_t)(qk_op_find_tiling(op, tiling) - op->kernels) + 1, word = op->makeshifts[bucket];
    if (word >> 24 == number)
        return (qk_route){{*tiling, (uint8_t)(word >> 16), (uint8_t)(word >> 8), (uint8_t)word}, kernel};
    const qk_plan plan = qk_choose_for_tiling(&op->problem, &op->context->target, op->context->device.sm_count,
                                              qk_bucket_top(&op->problem, bucket),
                                              qk_uses_wgmma(tiling) ? kernel->max_cluster : 1, tiling);
    op->makeshifts[bucket] = number << 24 | (uint32_t)(plan.split << 16 | plan.stages << 8 | plan.teams);
    return (qk_route){plan, kernel};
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
    const int bucket = qk_bucket_of(&op->problem, m);
    *route = (!op->finish || has_workspace ? op->routes : op->unsplit_routes)[bucket];
    qk_kernel *stand_in = NULL;
    if (op->context->on_miss == QK_MISS_BACKGROUND && !invariant) stand_in = find_stand_in(op, m);
    const qk_status status = qk_require_route(op, route, stand_in ? QK_MISS_BACKGROUND : qk_op_blocking_policy(op));
    if (status == QK_ERR_NOT_CACHED && stand_in) {
        op->context->counters[QK_COUNTER_STAND_IN_LAUNCHES]++;
        *route = makeshift_route(op, stand_in, bucket);
        return QK_OK;
    }
    QK_TRY(status);
    if (qk_clusters_fit(route)) return QK_OK;
    if (invariant)
        return QK_FAIL(QK_ERR_UNSUPPORTED,
                       "batch invariance needs clusters of %d blocks, and this CUDA context has "
                       "room for %d: use backend mma",
                       route->plan.split, route->kernel->max_cluster);
    *route = makeshift_route(op, route->kernel, bucket);
    return QK_OK;
}
