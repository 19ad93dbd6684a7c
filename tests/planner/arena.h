/* Device memory that can pose as any layer, with no checkpoint made for it. Products on it cost what real ones do, and
 * their results mean nothing. */
#ifndef QK_TESTS_ARENA_H
#define QK_TESTS_ARENA_H

#include "harness/random.h"
#include "harness/rotation.h"
#include "runtime/tools.h"

typedef struct arena {
    const qk_gpu *gpu;
    qk_context *context;
    qk_random random;
    CUfunction floor;
    void *weights, *sample, *x_f16, *x_bf16, *x_scales, *y, *workspace, *offsets;
} arena;

/* Its memory, about 30 GB, goes with the GPU's context. */
qk_status arena_create(const qk_gpu *gpu, qk_context *context, arena *made);

typedef struct posed_layer {
    qk_op *op;
    qk_args args;
    qk_rotation copies;
} posed_layer;

/* Experts get their rows at random. */
qk_status arena_pose(arena *room, qk_op *op, int64_t m, posed_layer *layer);
qk_status arena_launch(const arena *room, const posed_layer *layer, const qk_plan *plan, int copy);
/* Reads twice as much as L2 holds. */
qk_status arena_clear_cache(const arena *room);

#endif
