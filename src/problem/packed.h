/* The sizes of the packed layout that kernel_src/layout.cuh describes. */
#ifndef QK_PROBLEM_PACKED_H
#define QK_PROBLEM_PACKED_H

#include "kernel_src/arguments.h"
#include "problem/problem.h"

typedef struct qk_packing {
    qk_type code, scale_type; /* as kernels see them: a built-in table is QK_LUT4, and no scale is an fp32 1 */
    int x_bytes;
    int k, group_size, groups; /* under act-order each group is padded, and may be cut into smaller ones */
    int n_tiles, k_tiles;
    int tile_groups;   /* groups in a tile; 0 where a row has one, which is stored after the tiles */
    bool groups_apart; /* they are stored after the tiles, as kernel_src/groups_apart.cuh describes */
    int group_bytes;   /* of a strip's scales and zeros */
    int strip_bytes;
    int table_entries;
    int64_t factors_at, rows_at, table_at, second_level_at, order_at, bytes; /* of one matrix */
    int64_t expert_bytes; /* from one expert's to the next; 0 without experts */
} qk_packing;

qk_packing qk_packing_of(const qk_problem *problem);

/* For an op without act-order, which a g_idx must not contradict. */
qk_status qk_check_plain_order(const qk_problem *problem, const int32_t *g_idx);

/* Sorts K by group. `order` gets the checkpoint's k for each packed k, then its group for each packed group. */
qk_status qk_sort_groups(const qk_problem *problem, const int32_t *g_idx, int32_t *order);

#endif
