// A lane's sums for one strip, from the main loop to the epilogue. A fragment is 16 channels by 8 tokens, of which
// a lane holds its two channels for two tokens, as [channel][token].
#pragma once
#include "decode/strip.cuh"
#include "epilogue.cuh"
#include "tiling.cuh"

using Product = Either<ACTIVATION == Type::int8, int, float>; // what the tensor cores add in
using Sum = Either<SUM_RUNS == 0, Product, float>;
using Fragment = Vector<Total, 4>;
constexpr int FRAGMENTS = TOKENS / 8, FRAGMENT_BYTES = WARP * sizeof(Fragment);
using StripSums = Sum[4 * FRAGMENTS];
using StripTotals = Fragment[FRAGMENTS];

// The scales of a lane's tokens, as [fragment][token]; for block scales, those of one tile.
struct TokenScales {
    float at[2 * FRAGMENTS];
    // A lane fetches one scale in each register, and the warp then shares them. Each token is in a cache line of its
    // own, so block scales come for several tiles at once where registers allow.
    static constexpr int TILES = X_BLOCK_SCALES && GROUPS == 1 ? 4 : 1, REGISTER_TOKENS = WARP / TILES;
    float fetched[(TOKENS + REGISTER_TOKENS - 1) / REGISTER_TOKENS];

    DEVICE void fetch(const qk_matmul_arguments &arguments, int first_token, int lane, int first_tile) {
        const int tile = smaller(first_tile + lane % TILES, arguments.weights.k_tiles - 1);
        const bool present = X_BLOCK_SCALES || arguments.x_scales;
#pragma unroll
        for (int i = 0; i * REGISTER_TOKENS < TOKENS; i++) {
            const i64 row = smaller(first_token + i * REGISTER_TOKENS + lane / TILES, arguments.output.m - 1);
            fetched[i] =
                present ? global_load<float>(arguments.x_scales + row * arguments.x_scale_stride + tile) : 1.0F;
        }
    }

    // `tile` counts from the first that was fetched.
    DEVICE void spread(int lane, int tile = 0) {
#pragma unroll
        for (int i = 0; i < 2 * FRAGMENTS; i++) {
            const int first = i / 2 * 8, source = (first % REGISTER_TOKENS + lane % 4 * 2 + i % 2) * TILES + tile;
            at[i] = float_from_bits(from_lane((int)bits_of(fetched[first / REGISTER_TOKENS]), source));
        }
    }

    // Those for whole rows: before the main loop, which hides the wait, and after it.
    template <bool BEFORE> DEVICE void read_for_rows(const qk_matmul_arguments &arguments, int first_token, int lane) {
        if constexpr (X_BYTES == 2 || X_BLOCK_SCALES) return;
        else if constexpr (BEFORE) fetch(arguments, first_token, lane, 0);
        else spread(lane);
    }

    // For the strip's sum i.
    DEVICE float of(int i) const { return at[i / 4 * 2 + i % 2]; }
};

// Adds a run's products to the strip's sum i.
DEVICE Sum add_run(Sum sum, Product products, RunScales scales, const TokenScales &tokens, int i) {
    const float scale = TILE_GROUPS > 0 ? scales.at[i / 2 % 2] : 1.0F;
    return (Sum)fused_multiply_add((float)products, X_BLOCK_SCALES ? scale * tokens.of(i) : scale, (float)sum);
}

// Applies every scale that remains.
template <int SUMS>
DEVICE void total_strip(const Sum (&sums)[SUMS], const Strip &strip, const TokenScales &tokens, float scalar,
                        Fragment (&totals)[SUMS / 4]) {
#pragma unroll
    for (int i = 0; i < SUMS; i++) {
        float total = (float)sums[i];
        // The tokens' come first, which frees their registers.
        if constexpr (X_BYTES == 1 && !X_BLOCK_SCALES) total *= tokens.of(i);
        total *= strip.row_scale(i / 2 % 2) * scalar;
        totals[i / 4].at[i % 4] = OUTPUT == Type::int32 ? (Total)sums[i] : (Total)total;
    }
}

// COUNT fragments that follow each other along M. All residuals are read before any store, as y may be the residual
// and the compiler would otherwise wait for each in turn.
template <int COUNT>
DEVICE void store_fragments(const qk_output &output, const OutputPair &pair, int token, const Fragment *totals) {
    pin(token); // or the compiler would work out these addresses ahead of plain stores too
    OutputPair::Values residuals[2 * COUNT];
#pragma unroll
    for (int i = 0; i < 2 * COUNT; i++) residuals[i] = pair.residual(output, token + i / 2 * 8 + i % 2);
#pragma unroll
    for (int i = 0; i < 2 * COUNT; i++)
        pair.store(output, token + i / 2 * 8 + i % 2, totals[i / 2].at[i % 2], totals[i / 2].at[2 + i % 2],
                   residuals[i]);
}

template <int COUNT>
DEVICE void store_plain_fragments(const qk_output &output, const OutputPair &pair, const Fragment *totals) {
    char *to = pair.plain;
    const int rows_left = output.m - pair.token;
#pragma unroll
    for (int f = 0; f < COUNT; f++, to += 8 * output.row_bytes) {
        const Total(&at)[4] = totals[f].at;
        global_store_if(f * 8 < rows_left, to, pair.rounded(output, at[0], at[2]));
        global_store_if(f * 8 + 1 < rows_left, to + output.row_bytes, pair.rounded(output, at[1], at[3]));
    }
}

DEVICE void store_fragment(const qk_output &output, const OutputPair &pair, Fragment totals) {
    if (pair.plain) store_plain_fragments<1>(output, pair, &totals);
    else if (pair.exists(output)) store_fragments<1>(output, pair, pair.token, &totals);
}

// A rolled loop that shifts the fragments down: unrolled, it would be most of the kernel.
template <int COUNT>
DEVICE void store_any_strip(const qk_output &output, const OutputPair &pair, Fragment (&totals)[COUNT]) {
    constexpr int BATCH = smaller(COUNT & -COUNT, 4);
    if (!pair.exists(output)) return;
#pragma unroll 1
    for (int first = 0; first < COUNT; first += BATCH) {
        store_fragments<BATCH>(output, pair, pair.token + first * 8, totals);
#pragma unroll
        for (int f = BATCH; f < COUNT; f++) totals[f - BATCH] = totals[f];
    }
}

template <int COUNT>
DEVICE void store_strip(const qk_output &output, const OutputPair &pair, Fragment (&totals)[COUNT]) {
    if (pair.plain) store_plain_fragments<COUNT>(output, pair, totals);
    else store_any_strip(output, pair, totals);
}

// By elements, or the compiler would index the registers.
DEVICE Fragment either(bool is_first, const Fragment &first, const Fragment &second) {
    Fragment chosen;
#pragma unroll
    for (int i = 0; i < 4; i++) chosen.at[i] = is_first ? first.at[i] : second.at[i];
    return chosen;
}

DEVICE void add_part(Fragment &total, SharedAddress from) {
    const auto part = shared_load<Fragment>(from);
#pragma unroll
    for (int i = 0; i < 4; i++) total.at[i] += part.at[i];
}

// Adds consecutive fragments in shared memory, in order: the same bits on every run.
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
