/* What every launch shares. */
#ifndef QK_RUNTIME_LAUNCH_H
#define QK_RUNTIME_LAUNCH_H

#include "runtime/op.h"
#include "runtime/tools.h"

typedef struct qk_grid {
    int64_t blocks;
    int threads, shared_bytes;
    int cluster;  /* blocks in a cluster; 0 or 1 for none */
    bool overlap; /* only for a kernel that calls wait_for_earlier_kernels */
} qk_grid;

/* `flags` are QK_ARGS_*. */
static inline bool qk_overlaps(const qk_op *op, uint64_t flags) {
    return op->context->target.has_overlap && !(flags & QK_ARGS_NO_OVERLAP);
}

/* Fills in all but the arguments. */
void qk_launch_configure(qk_launch *launch, const qk_kernel *kernel, const qk_grid *grid, qk_stream stream);
qk_status qk_launch_run(const qk_op *op, qk_launch *launch);
/* The two together. */
qk_status qk_launch_kernel(const qk_op *op, const qk_kernel *kernel, const qk_grid *grid, const void *arguments,
                           size_t size, qk_stream stream);
/* For a kernel whose threads loop over `items`, so that the grid need only fill the card. */
qk_status qk_launch_looping(const qk_op *op, const qk_kernel *kernel, int64_t items, const void *arguments, size_t size,
                            qk_stream stream);

qk_status qk_check_pointer(const char *name, const void *pointer, size_t alignment);

qk_packed_weights qk_packed_weights_at(const qk_op *op, const void *packed);

#endif
