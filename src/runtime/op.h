#ifndef QK_RUNTIME_OP_H
#define QK_RUNTIME_OP_H

#include "problem/packed.h"
#include "runtime/kernel.h"

/* One of the op's kernels and the range of M that may launch it. */
typedef struct qk_op_kernel {
    qk_kernel *kernel;
    int64_t min_m, max_m;
} qk_op_kernel;

typedef struct qk_route {
    qk_plan plan;
    qk_kernel *kernel;
} qk_route;

/* Only `makeshifts` changes after qk_op_create. */
struct qk_op {
    qk_context *context;
    qk_problem problem;
    qk_packing packing;
    qk_op_kernel kernels[QK_MAX_TILINGS + 9];
    int kernel_count;
    qk_kernel *pack, *unpack, *quantize;
    qk_kernel *finish, *gather, *quantize_x;                /* NULL where the op has no use for them */
    qk_kernel *group, *sort_chunks, *join_chunks, *combine; /* likewise */
    /* By bucket of M. The second table serves the mma loop where it is given no workspace. */
    qk_route routes[QK_BUCKETS], unsplit_routes[QK_BUCKETS];
    _Atomic uint32_t makeshifts[QK_BUCKETS]; /* see route.c */
};

/* Floats beside each row of x; 0 where the rows have no scales of their own. */
static inline int qk_row_scale_count(const qk_op *op) {
    return op->problem.x_scales == QK_X_SCALES_BLOCK ? op->packing.k_tiles : op->problem.x_scales == QK_X_SCALES_TOKEN;
}

/* The op's matmul kernel with this tiling, or NULL. */
const qk_op_kernel *qk_op_find_tiling(const qk_op *op, const qk_tiling *tiling);
/* Replaces routes by those that tuning found on this card model. */
void qk_op_apply_tuning(qk_op *op);
/* The context's policy, for a launch that no other kernel could serve. */
qk_miss_policy qk_op_blocking_policy(const qk_op *op);

#endif
