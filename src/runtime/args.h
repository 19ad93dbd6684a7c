#ifndef QK_RUNTIME_ARGS_H
#define QK_RUNTIME_ARGS_H

#include "runtime/op.h"

/* Checks a caller's arguments, and copies them with the defaults filled in. With M = 0 pointers may be anything. */
qk_status qk_read_args(const qk_op *op, const qk_args *args, qk_args *settled);

#endif
