// The packed layout, which depends on neither M nor the main loop. A buffer holds, in order:
//
// - Tiles, [N / 64][K / 128], of four strips. A strip is 16 channels by 128 of K: its codes, then its groups.
// - RowFactors for each pair of channels, where there are global scales or wide ones.
// - The groups of each 16 channels, where a row has only one; or those of groups_apart.cuh. Tiles then hold none.
// - A code table, as fp32 pairs by the two codes that give them.
// - bitsandbytes' second level: its table of scales, its offset, and its scales for each 256 groups.
// - For act-order, the checkpoint's k for each packed k, then its group for each packed group; -1 for padding.
//
// Rows r and r + 8 of a matrix operand are channels 2r and 2r + 1. So a lane's sums are adjacent in y and need no
// transposing, and a gate meets its up channel in one lane.
#pragma once
#include "arguments.h"
#include "bits.cuh"
#include "format.cuh"
#include "ptx/streaming.cuh"

constexpr int TILE_GROUPS = QK_TILE_GROUPS; // 0 for a whole row. A group that spans tiles counts in each.
constexpr int GROUPS = TILE_GROUPS > 0 ? TILE_GROUPS : 1;
constexpr bool GROUPS_APART = QK_GROUPS_APART, GROUPS_IN_TILES = TILE_GROUPS > 0 && !GROUPS_APART;
constexpr int PAIRS = QK_STRIP_N / 2;

// A step is one matrix instruction, for which a lane fills four registers.
constexpr int ELEMENTS = 4 / X_BYTES, STEP_K = 8 * ELEMENTS, TILE_STEPS = QK_TILE_K / STEP_K;

// The first of a lane's two channels.
DEVICE int lane_channel(int strip, int lane) { return strip * QK_STRIP_N + lane / 4 * 2; }

// Element e of a lane's register i is in its channel i % 2, at this k of the tile.
DEVICE int operand_k(int lane, int i, int e) { return (i / 2 * 4 + lane % 4) * ELEMENTS + e; }

// A lane's codes fill CODE_WORDS words, each cut into SLICES. Slice e of all the words is a stream of the registers'
// elements e, so that one shift and one mask place a whole register. Bytes and table indices are a single stream.
constexpr int CODE_WORDS = 2 * BITS, CODE_BYTES = CODE_WORDS * 4 * WARP;
constexpr int SLICES = BITS == 8 || is_table(CODE) ? 1 : ELEMENTS, SLICE_BITS = 32 / SLICES;

// The bits of a slice's four e2m1 codes are shuffled, so that each reaches its place in an fp16 in few instructions.
constexpr bool SHUFFLED = CODE == Type::e2m1 && X_BYTES == 2;
DEVICE constexpr int shuffled_size_at(int code) { return 9 - 3 * code; }
DEVICE constexpr int shuffled_sign_at(int code) { return code == 0 ? 15 : code == 1 ? 12 : 16 - code; }

DEVICE u32 shuffle_slice(u32 codes) {
    u32 slice = 0;
    for (int i = 0; i < 4; i++)
        slice |= (codes >> 4 * i & 7) << shuffled_size_at(i) | (codes >> (4 * i + 3) & 1) << shuffled_sign_at(i);
    return slice;
}

DEVICE u32 unshuffle_slice(u32 slice) {
    u32 codes = 0;
    for (int i = 0; i < 4; i++)
        codes |= ((slice >> shuffled_size_at(i) & 7) | (slice >> shuffled_sign_at(i) & 1) << 3) << 4 * i;
    return codes;
}

// Words are stored as [4 words][lane], so that a warp's loads have no bank conflicts; the last may be only 2 words.
DEVICE constexpr int run_words(int word) { return smaller(CODE_WORDS - word / 4 * 4, 4); }
DEVICE int code_word_offset(int lane, int word) {
    return (word / 4 * 4 * WARP + lane * run_words(word) + word % 4) * 4;
}

// Groups are three arrays, [pair 8] each, of streams that run by group and then by channel.
constexpr int SCALE_BITS = type_bits(SCALE_TYPE);
constexpr int INTEGER_ZERO_BITS = GROUPS == 1 || BITS > 4 ? 8 : BITS == 1 ? 1 : 4;
constexpr int ZERO_BITS = FLOAT_ZEROS ? SCALE_BITS : ZEROS == Zeros::integers ? INTEGER_ZERO_BITS : 0;
using Scales = Fields<SCALE_BITS, 2 * GROUPS>;
using StoredZeros = Fields<ZERO_BITS, 2 * GROUPS>;
using Supers = Fields<16, !SUB_SCALES ? 0 : FLOAT_ZEROS ? 4 : 2>; // the scales' and then the zeros'
constexpr int ZEROS_AT = PAIRS * Scales::BYTES, SUPERS_AT = ZEROS_AT + PAIRS * StoredZeros::BYTES;
constexpr int GROUP_BYTES = SUPERS_AT + PAIRS * Supers::BYTES;

constexpr int STRIP_BYTES = CODE_BYTES + (GROUPS_IN_TILES ? GROUP_BYTES : 0), TILE_BYTES = QK_TILE_STRIPS * STRIP_BYTES;
static_assert(STRIP_BYTES == QK_STRIP_BYTES, "the host's sizes must match");

// `boost` is a power of two that brings the channel's weights high into fp16's range.
struct alignas(16) RowFactors {
    float global[2], boost[2];
};

DEVICE RowFactors row_factors(const qk_packed_weights &weights, int channel) {
    if (!weights.factors) return {{1, 1}, {1, 1}};
    return global_load<RowFactors>(weights.factors + channel / 2 * sizeof(RowFactors));
}

DEVICE void prefetch_row_factors(const qk_packed_weights &weights, int strip) {
    if (weights.factors) prefetch_to_l2(weights.factors + strip * (PAIRS * sizeof(RowFactors)));
}

// 8-bit codes are looked up one at a time, and the others in pairs.
constexpr int TABLE_BITS = BITS == 8 ? 8 : 2 * BITS, TABLE_ENTRIES = is_table(CODE) ? 1 << TABLE_BITS : 0;

constexpr int SCALE_OFFSET_AT = 1024, SUPER_SCALES_AT = SCALE_OFFSET_AT + 16;

// Strips are numbered along N.
DEVICE i64 strip_offset(int strip, int k_tile, int k_tiles) {
    return ((i64)(strip / QK_TILE_STRIPS) * k_tiles + k_tile) * TILE_BYTES +
           (i64)(strip % QK_TILE_STRIPS) * STRIP_BYTES;
}

// The packed group that a tile starts in.
DEVICE int first_group(const qk_packed_weights &weights, int k_tile) {
    return TILE_GROUPS == 1 ? (int)((u32)k_tile * QK_TILE_K / (u32)weights.group_size) : k_tile * TILE_GROUPS;
}

// From packed places to the checkpoint's. Each gives -1 for padding.
struct Origin {
    const qk_packed_weights &weights;

    DEVICE int row(int channel) const {
        if (channel >= weights.n) return -1;
        return weights.gate_rows ? channel / 2 + channel % 2 * weights.gate_rows : channel;
    }
    DEVICE int k(int packed_k) const {
        if (packed_k >= weights.k) return -1;
        return weights.order ? global_load<int>(weights.order + (i64)packed_k * 4) : packed_k;
    }
    DEVICE int group(int packed_group) const {
        if (packed_group >= weights.groups) return -1;
        return weights.order ? global_load<int>(weights.order + ((i64)weights.k + packed_group) * 4) : packed_group;
    }
};
