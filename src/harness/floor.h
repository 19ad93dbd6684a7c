/* The least that a launch can take: a kernel that only reads the weights' bytes. */
#ifndef QK_HARNESS_FLOOR_H
#define QK_HARNESS_FLOOR_H

#include "harness/gpu.h"

qk_status qk_floor_load(qk_context *context, CUfunction *kernel);
/* `bytes` counts as rounded up to 16. Four bytes of `sink` may be overwritten. Both pointers are device memory. */
qk_status qk_floor_launch(const qk_gpu *gpu, CUfunction kernel, const void *data, size_t bytes, void *sink,
                          bool overlap);

#endif
