/* A layer's description once it is known to be valid, and the sizes that follow from it. */
#ifndef QK_PROBLEM_PROBLEM_H
#define QK_PROBLEM_PROBLEM_H

#include "base/error.h"

#include <stdbool.h>

/* Kernels index tokens and channels with 32-bit integers, and need room to round them up. */
#define QK_MAX_EXTENT (INT64_C(1) << 30)

/* A qk_op_desc with every default filled in, so that descriptions which mean the same are equal. QK_ZEROS_NONE has
 * become a constant of 0. A group that spans K has become QK_WHOLE_ROW, and then there is no act-order. group_channels
 * is from 1 to N, and group_count is the scales in a row. QK_TYPE_NONE scales span the tensor. */
typedef qk_op_desc qk_problem;

qk_status qk_problem_from_desc(const qk_op_desc *desc, qk_problem *problem);

static inline int64_t qk_group_count(const qk_problem *problem) { return problem->group_count; }
/* Channels of y. */
static inline int64_t qk_output_width(const qk_problem *problem) { return problem->gate ? problem->n / 2 : problem->n; }
/* The gate rows that stand before the up rows; 0 where they alternate, or there is no gate. */
static inline int64_t qk_gate_rows(const qk_problem *problem) {
    return problem->gate && !(problem->flags & QK_OP_GATE_INTERLEAVED) ? problem->n / 2 : 0;
}
static inline bool qk_has_float_zeros(const qk_problem *problem) {
    return problem->zeros == QK_ZEROS_FLOAT || problem->zeros == QK_ZEROS_OFFSET;
}
static inline bool qk_has_8_bit_x(const qk_problem *problem) {
    return problem->activation == QK_INT8 || problem->activation == QK_E4M3;
}

/* Bytes of a source's device tensors; 0 for those that are not read. */
typedef struct qk_source_sizes {
    size_t codes, scales, zeros, table, super_scales, super_zeros, scale_table, global_scales;
} qk_source_sizes;

/* Refuses a layout that cannot hold the problem. */
qk_status qk_source_sizes_of(const qk_problem *problem, qk_layout layout, qk_source_sizes *sizes);

#endif
