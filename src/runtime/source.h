/* Checks of a caller's qk_source. */
#ifndef QK_RUNTIME_SOURCE_H
#define QK_RUNTIME_SOURCE_H

#include "runtime/op.h"

/* Copies a source, and checks that each device tensor which the op has is present and aligned. */
qk_status qk_read_source(const qk_op *op, const qk_source *source, qk_source *settled, qk_source_sizes *sizes);
/* The same, but a tensor may be NULL. */
qk_status qk_read_partial_source(const qk_op *op, const qk_source *source, qk_source *settled, qk_source_sizes *sizes);
/* The row after each part that has a global scale. */
qk_status qk_part_ends(const qk_problem *problem, const qk_source *source, int ends[QK_MAX_GLOBAL_SCALES]);

#endif
