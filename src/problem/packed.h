/* The sizes of the packed layout that kernel_src/layout.cuh describes. */
#ifndef QK_PROBLEM_PACKED_H
#define QK_PROBLEM_PACKED_H

#include "kernel_src/arguments.h"
#include "problem/problem.h"

typedef struct qk_packing {
    int n_tiles, k_tiles;
    int tile_groups; /* groups in a tile; 0 where a row has one, which is stored after the tiles */
    int strip_bytes;
    int64_t bytes;
} qk_packing;

qk_packing qk_packing_of(const qk_problem *problem);

#endif
