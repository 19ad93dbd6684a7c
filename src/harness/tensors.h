/* The device tensors of a qk_source, so that they can be walked. */
#ifndef QK_HARNESS_TENSORS_H
#define QK_HARNESS_TENSORS_H

#include "problem/problem.h"

enum { QK_TENSORS = 8 };

typedef struct qk_tensor_slot {
    const char *name;
    const void **pointer; /* into the source */
    size_t bytes;
} qk_tensor_slot;

typedef struct qk_tensor_slots {
    qk_tensor_slot at[QK_TENSORS];
} qk_tensor_slots;

/* `sizes` may be NULL. */
static inline qk_tensor_slots qk_slots_of(qk_source *source, const qk_source_sizes *sizes) {
    const qk_source_sizes bytes = sizes ? *sizes : (qk_source_sizes){0};
    return (qk_tensor_slots){{{"codes", &source->codes, bytes.codes},
                              {"scales", &source->scales, bytes.scales},
                              {"zeros", &source->zeros, bytes.zeros},
                              {"super_scales", &source->super_scales, bytes.super_scales},
                              {"super_zeros", &source->super_zeros, bytes.super_zeros},
                              {"table", &source->table, bytes.table},
                              {"scale_table", &source->scale_table, bytes.scale_table},
                              {"global_scales", &source->global_scales, bytes.global_scales}}};
}

static inline size_t qk_checkpoint_bytes(const qk_problem *problem, const qk_source_sizes *sizes) {
    const size_t g_idx = problem->flags & QK_OP_ACT_ORDER ? (size_t)problem->k * sizeof(int32_t) : 0;
    return sizes->codes + sizes->scales + sizes->zeros + sizes->super_scales + sizes->super_zeros + sizes->table +
           sizes->scale_table + sizes->global_scales + g_idx;
}

#endif
