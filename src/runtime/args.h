#ifndef QK_RUNTIME_ARGS_H
#define QK_RUNTIME_ARGS_H

#include "runtime/op.h"

/* Checks a caller's arguments, and copies them with the defaults filled in. With M = 0 pointers may be anything. */
qk_status qk_read_args(const qk_op *op, const qk_args *args, qk_args *settled);

qk_status qk_check_tokens_and_flags(int64_t m, uint64_t flags);
/* For a matrix that kernels read or write 16 bytes at a time. Fills in QK_AUTO. */
qk_status qk_settle_aligned_stride(const char *name, int64_t *stride, int64_t width, int64_t m, qk_type type);

#endif
