/* qk_quantize_x in two steps, so that a call of several launches can refuse before it makes the first. */
#ifndef QK_RUNTIME_QUANTIZE_X_H
#define QK_RUNTIME_QUANTIZE_X_H

#include "runtime/op.h"

/* Checks a whole struct, fills in its strides, and unless M is 0 loads the kernel. */
qk_status qk_quantize_x_load(const qk_op *op, qk_quantize_x_args *args);
qk_status qk_quantize_x_launch(const qk_op *op, const qk_quantize_x_args *args, qk_stream stream);

#endif
