// Which outputs a block makes, on either main loop.
//
// The product is taken transposed. Weights are the matrix instruction's register operand and tokens its free
// dimension, so one layout and one loop serve from one token to thousands.
#pragma once
#include "expert_rows.cuh"
#include "layout.cuh"
#include "ptx/overlap.cuh"

constexpr int TOKENS = QK_TOKENS, STRIPS = QK_STRIPS, N_WARPS = QK_N_WARPS;
constexpr bool EXPERTS = QK_EXPERTS;
constexpr int BLOCK_STRIPS = STRIPS * N_WARPS;
constexpr int X_ROW_BYTES = QK_TILE_K * X_BYTES, X_TILE_BYTES = TOKENS * X_ROW_BYTES;

struct BlockPlace {
    int rank;         // among the blocks that share K
    int token, strip; // the first of each
    int k_tile, k_tiles;

    // Blocks are numbered by rank, then token tile within an m_group, then channels, then m_group.
    DEVICE BlockPlace(const qk_matmul_arguments &arguments, u32 block) {
        const u32 split = arguments.split, m_group = arguments.m_group, index = block / split;
        const u32 columns = (arguments.weights.n_tiles * QK_TILE_STRIPS + BLOCK_STRIPS - 1) / BLOCK_STRIPS;
        const u32 rows = arguments.m_tiles;
        const u32 first_row = index / (columns * m_group) * m_group, within = index - first_row * columns;
        const u32 group_rows = smaller((int)m_group, (int)(rows - first_row));
        rank = (int)(block - index * split);
        token = (int)(first_row + within % group_rows) * TOKENS;
        strip = (int)(within / group_rows) * BLOCK_STRIPS;
        k_tile = (int)((u32)(rank * arguments.weights.k_tiles) / split);
        k_tiles = (int)((u32)((rank + 1) * arguments.weights.k_tiles) / split) - k_tile;
    }

    // The first of a lane's two tokens among the block's first eight.
    DEVICE int lane_token(int lane) const { return token + lane % 4 * 2; }
};

// Weights do not depend on earlier kernels, so a block that may have to wait for those loads weights first. In any
// other block that would only put the first tile of x behind them all.
DEVICE bool starts_early(const qk_matmul_arguments &arguments) {
    return !EXPERTS && block_index() < (u32)arguments.early_blocks;
}

DEVICE void move_to_expert(qk_matmul_arguments &arguments, ExpertSpan span) {
    qk_packed_weights &weights = arguments.weights;
    const i64 skip = span.expert * arguments.expert_bytes;
    weights.tiles += skip;
    weights.rows += skip;
    weights.table += skip;
    weights.second_level += skip;
    if (weights.factors) weights.factors += skip;
    if (arguments.output.bias) arguments.output.bias += span.expert * arguments.expert_bias_bytes;
    arguments.output.m = span.end;
}

// Calls work(arguments, place) if this block has any. With experts, its arguments are those of a plain product that
// has its expert's weights and ends with that expert's rows.
template <class Work> DEVICE void with_block_place(const qk_matmul_arguments &arguments, u32 block, Work work) {
    BlockPlace place(arguments, block);
    if constexpr (EXPERTS) {
        wait_for_earlier_kernels();
        const ExpertSpan span = find_expert_tile<TOKENS>(arguments.expert_rows, arguments.output.m,
                                                         place.token / TOKENS, thread_index() & (WARP - 1));
        if (span.first == span.end) return;
        qk_matmul_arguments own = arguments;
        move_to_expert(own, span);
        place.token = span.first;
        work(own, place);
    } else {
        work(arguments, place);
    }
}

// A block that hangs over the end of N multiplies the last tile again, and stores nothing of it.
DEVICE int existing_strip(const qk_packed_weights &weights, int strip) {
    return smaller(strip / QK_TILE_STRIPS, weights.n_tiles - 1) * QK_TILE_STRIPS + strip % QK_TILE_STRIPS;
}
