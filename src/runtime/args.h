#ifndef QK_RUNTIME_ARGS_H
#define QK_RUNTIME_ARGS_H

#include "runtime/op.h"

/* Checks a caller's arguments, and copies them with the defaults filled in. With M = 0 pointers may be anything. */
qk_status qk_read_args(const qk_op *op, const qk_args *args, qk_args *settled);
/* Only the first step of that, which checks the size, M and the flags. */
qk_status qk_copy_args(const qk_args *args, qk_args *settled);

/* These refuse NULL, and an op of the other kind. */
qk_status qk_require_experts(const qk_op *op);
qk_status qk_refuse_experts(const qk_op *op, const char *instead);

qk_status qk_check_workspace(const void *workspace, size_t bytes, size_t needed, int64_t tokens);
qk_status qk_check_tokens_and_flags(int64_t m, uint64_t flags);
/* These fill in QK_AUTO. Without a residual its stride becomes 0. */
qk_status qk_settle_stride(const char *name, int64_t *stride, int64_t width, int64_t m, qk_type type);
qk_status qk_settle_residual(const qk_problem *problem, const void *residual, int64_t *stride, const void *y,
                             int64_t y_stride, int64_t m);
/* For a matrix that kernels read or write 16 bytes at a time. */
qk_status qk_settle_aligned_stride(const char *name, int64_t *stride, int64_t width, int64_t m, qk_type type);

#endif
