// What both main loops share: which outputs a block and a warp make, and the sums that they hold.
//
// The product is taken transposed. Weights are the matrix instruction's register operand and tokens its free
// dimension, so one layout and one loop serve from one token to thousands.
#pragma once
#include "decode.cuh"
#include "epilogue.cuh"

constexpr int TOKENS = QK_TOKENS, STRIPS = QK_STRIPS, N_WARPS = QK_N_WARPS;
constexpr int BLOCK_STRIPS = STRIPS * N_WARPS;
constexpr int X_TILE_BYTES = TOKENS * QK_TILE_K * 2;

// Scaling a tile's sums takes fewer instructions than scaling its weights, while the tokens are few.
constexpr bool SCALE_TILE_SUMS = TILE_GROUPS == 1 && QK_SCALE_ON_SUMS;
constexpr bool SCALE_WEIGHTS = TILE_GROUPS > 0 && !SCALE_TILE_SUMS;

// A fragment is 16 channels by 8 tokens. A lane holds its two channels for two tokens, as [channel][token].
using Fragment = Vector<float, 4>;
constexpr int FRAGMENTS = TOKENS / 8, FRAGMENT_BYTES = WARP * sizeof(Fragment);
using StripSums = float[4 * FRAGMENTS];

DEVICE int smaller(int a, int b) { return a < b ? a : b; }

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
};

// A block that hangs over the end of N multiplies the last tile again, and stores nothing of it.
DEVICE int existing_strip(const qk_packed_weights &weights, int strip) {
    return smaller(strip / QK_TILE_STRIPS, weights.n_tiles - 1) * QK_TILE_STRIPS + strip % QK_TILE_STRIPS;
}

DEVICE void decode(const Strip &strip, int step, u32 (&operand)[4]) {
    if constexpr (SCALE_WEIGHTS) strip.scaled(step, operand);
    else strip.unscaled(step, operand);
}

DEVICE void apply_row_scale(const Strip &strip, StripSums &sums) {
    if constexpr (TILE_GROUPS == 0) {
#pragma unroll
        for (int i = 0; i < 4 * FRAGMENTS; i++) sums[i] *= strip.scale(0, i / 2 % 2);
    }
}

DEVICE Fragment fragment_of(const StripSums &sums, int f) {
    return {{sums[4 * f], sums[4 * f + 1], sums[4 * f + 2], sums[4 * f + 3]}};
}

// The first of a lane's two tokens in fragment f.
DEVICE int lane_token(const BlockPlace &place, int f, int lane) { return place.token + f * 8 + lane % 4 * 2; }

DEVICE void store_fragment(const qk_output &output, const OutputPair &pair, bool whole, int token, Fragment sums) {
    pair.store(output, whole, token, sums.at[0], sums.at[2]);
    pair.store(output, whole, token + 1, sums.at[1], sums.at[3]);
}

DEVICE void store_strip(const qk_output &output, const OutputPair &pair, int token, const StripSums &sums) {
    if (pair.is_whole(output)) {
#pragma unroll
        for (int f = 0; f < FRAGMENTS; f++) store_fragment(output, pair, true, token + f * 8, fragment_of(sums, f));
    } else {
#pragma unroll
        for (int f = 0; f < FRAGMENTS; f++) store_fragment(output, pair, false, token + f * 8, fragment_of(sums, f));
    }
}

// Adds consecutive fragments in shared memory, in order and in fp32: the same bits on every run.
DEVICE Fragment add_parts(SharedAddress first, int parts) {
    auto total = shared_load<Fragment>(first);
#pragma unroll
    for (int p = 1; p < QK_MAX_PARTS; p++) {
        const auto part = p < parts ? shared_load<Fragment>(first + p * FRAGMENT_BYTES) : Fragment{};
#pragma unroll
        for (int i = 0; i < 4; i++) total.at[i] += part.at[i];
    }
    return total;
}
