#ifndef QK_RUNTIME_ROUTE_H
#define QK_RUNTIME_ROUTE_H

#include "runtime/op.h"

/* The plan for a launch, with its kernels loaded as the context's policy allows. */
qk_status qk_find_route(qk_op *op, int64_t m, bool has_workspace, qk_route *route);
/* Loads a given route's kernels. */
qk_status qk_require_route(const qk_op *op, const qk_route *route, qk_miss_policy policy);

static inline bool qk_needs_finish(const qk_op *op, const qk_plan *plan) { return op->finish && plan->split > 1; }

/* Whether the context has room for the route's clusters. Its kernel must be loaded. */
static inline bool qk_clusters_fit(const qk_route *route) {
    return !qk_uses_wgmma(&route->plan.tiling) || route->plan.split <= route->kernel->max_cluster;
}

#endif
