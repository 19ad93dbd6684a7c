/* A record of the ops that a process creates, for `qkiln warm --ops`. */
#ifndef QK_RUNTIME_RECORD_H
#define QK_RUNTIME_RECORD_H

#include "problem/problem.h"

/* The fields of a line, each with its type: all of qk_op_desc's, with enums as their numbers. */
#define QK_RECORDED_FIELDS(F)                                                                                          \
    F(n, int64_t)                                                                                                      \
    F(k, int64_t)                                                                                                      \
    F(weight, qk_type)                                                                                                 \
    F(activation, qk_type)                                                                                             \
    F(group_size, int64_t)                                                                                             \
    F(zeros, qk_zeros)                                                                                                 \
    F(zero, int32_t)                                                                                                   \
    F(scale_type, qk_type)                                                                                             \
    F(output, qk_type)                                                                                                 \
    F(bias_type, qk_type)                                                                                              \
    F(backend, qk_backend)                                                                                             \
    F(flags, uint64_t)                                                                                                 \
    F(group_channels, int64_t)                                                                                         \
    F(group_count, int64_t)                                                                                            \
    F(global_scales, int64_t)                                                                                          \
    F(x_scales, qk_x_scales)                                                                                           \
    F(gate, qk_gate)                                                                                                   \
    F(experts, int64_t)

/* If QKILN_RECORD_OPS names a file, appends a line of JSON to it. A failure is only a warning. */
void qk_record_op(const qk_context *context, const qk_problem *problem);

#endif
