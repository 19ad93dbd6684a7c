// Which outputs a block makes, on either main loop.
//
// The product is taken transposed. Weights are the matrix instruction's register operand and tokens its free
// dimension, so one layout and one loop serve from one token to thousands.
#pragma once
#include "layout.cuh"

constexpr int TOKENS = QK_TOKENS, STRIPS = QK_STRIPS, N_WARPS = QK_N_WARPS;
constexpr int BLOCK_STRIPS = STRIPS * N_WARPS;
constexpr int X_ROW_BYTES = QK_TILE_K * X_BYTES, X_TILE_BYTES = TOKENS * X_ROW_BYTES;

struct BlockPlace {
    int rank;         // among the blocks that share K
    int token, strip; // the first of each
    int k_tile, k_tiles;

    // Blocks are numbered by rank, then token tile within an m_group, then channels, then m_group.
    DEVICE explicit BlockPlace(const qk_matmul_arguments &arguments) {
        const u32 split = arguments.split, m_group = arguments.m_group, index = block_index() / split;
        const u32 columns = (arguments.weights.n_tiles * QK_TILE_STRIPS + BLOCK_STRIPS - 1) / BLOCK_STRIPS;
        const u32 rows = (arguments.output.m + TOKENS - 1) / TOKENS;
        const u32 first_row = index / (columns * m_group) * m_group, within = index - first_row * columns;
        const u32 group_rows = smaller((int)m_group, (int)(rows - first_row));
        rank = (int)(block_index() - index * split);
        token = (int)(first_row + within % group_rows) * TOKENS;
        strip = (int)(within / group_rows) * BLOCK_STRIPS;
        k_tile = (int)((u32)(rank * arguments.weights.k_tiles) / split);
        k_tiles = (int)((u32)((rank + 1) * arguments.weights.k_tiles) / split) - k_tile;
    }

    // The first of a lane's two tokens among the block's first eight.
    DEVICE int lane_token(int lane) const { return token + lane % 4 * 2; }
};

// A block that hangs over the end of N multiplies the last tile again, and stores nothing of it.
DEVICE int existing_strip(const qk_packed_weights &weights, int strip) {
    return smaller(strip / QK_TILE_STRIPS, weights.n_tiles - 1) * QK_TILE_STRIPS + strip % QK_TILE_STRIPS;
}
