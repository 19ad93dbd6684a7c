#include "problem/packed.h"

#include "base/integers.h"

qk_packing qk_packing_of(const qk_problem *problem) {
    const bool whole_row = problem->group_size == QK_WHOLE_ROW;
    const int group_bytes = QK_STRIP_N * (problem->zeros == QK_ZEROS_INT ? 3 : 2);
    qk_packing packing = {
        .n_tiles = (int)qk_ceil_div(problem->n, QK_TILE_N),
        .k_tiles = (int)qk_ceil_div(problem->k, QK_TILE_K),
        .tile_groups = whole_row ? 0 : (int)qk_ceil_div(QK_TILE_K, problem->group_size),
    };
    packing.strip_bytes = QK_STRIP_N * QK_TILE_K / 2 + packing.tile_groups * group_bytes;
    const int64_t row_bytes = (int64_t)packing.k_tiles * packing.strip_bytes + (whole_row ? group_bytes : 0);
    packing.bytes = row_bytes * packing.n_tiles * QK_TILE_STRIPS;
    return packing;
}
