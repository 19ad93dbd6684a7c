/* How a dense GEMV's threads and blocks share its work. Every plan runs on the same kernel. */
#ifndef QK_PLAN_GEMV_H
#define QK_PLAN_GEMV_H

#include "kernel_src/gemv/arguments.h"
#include "qkiln_gemv.h"

#include <stdbool.h>

typedef struct qk_gemv_shape {
    qk_gemv_layout layout;
    int64_t n, k, batch;
    bool picked; /* by indices on the device */
} qk_gemv_shape;

/* A block has 8 to 256 threads along K, and so from 256 outputs down to 8. */
enum { QK_GEMV_LEAST_K_LANES_LOG2 = 3, QK_GEMV_MOST_K_LANES_LOG2 = 8 };

typedef struct qk_gemv_plan {
    int k_lanes_log2;
    int split_log2; /* blocks in a cluster, which share K */
} qk_gemv_plan;

/* `max_split` is the largest cluster that may be used; 1 for none. N and the batch are at least 1. */
qk_gemv_plan qk_gemv_choose(const qk_gemv_shape *shape, int sm_count, int max_split);
/* `starts_early`: the launch overlaps earlier kernels, and no index on the device picks its matrices. */
qk_gemv_pace qk_gemv_pace_for(const qk_gemv_shape *shape, qk_gemv_plan plan, int sm_count, bool starts_early);
/* Whether an SM must be held to two blocks, by their shared memory. That spreads a single wave evenly. It also leaves
 * no room for an early start, of which picked matrices have no use. */
bool qk_gemv_is_paired(const qk_gemv_shape *shape, qk_gemv_plan plan, int sm_count);
/* The blocks along N, and those of the whole launch. */
int64_t qk_gemv_n_blocks(const qk_gemv_shape *shape, qk_gemv_plan plan);
int64_t qk_gemv_blocks(const qk_gemv_shape *shape, qk_gemv_plan plan);

#endif
