/* A layer's description once it is known to be valid, and the sizes that follow from it. */
#ifndef QK_PROBLEM_PROBLEM_H
#define QK_PROBLEM_PROBLEM_H

#include "base/error.h"

#include <stdbool.h>

/* Kernels index tokens and channels with 32-bit integers, and need room to round them up. */
#define QK_MAX_EXTENT (INT64_C(1) << 30)

/* A qk_op_desc with every default filled in. Descriptions that mean the same are equal: QK_ZEROS_NONE has become a
 * constant of 0, and a group that spans K has become QK_WHOLE_ROW. */
typedef qk_op_desc qk_problem;

qk_status qk_problem_from_desc(const qk_op_desc *desc, qk_problem *problem);

/* Scales in one row. */
int64_t qk_group_count(const qk_problem *problem);

/* Bytes of a source's three tensors; `zeros` is 0 where the problem has none. */
typedef struct qk_source_sizes {
    size_t codes, scales, zeros;
} qk_source_sizes;

qk_status qk_source_sizes_of(const qk_problem *problem, qk_layout layout, qk_source_sizes *sizes);

#endif
