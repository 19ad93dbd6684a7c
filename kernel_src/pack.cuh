// Writes the packed layout, a thread for each word.
#pragma once
#include "checkpoint.cuh"
#include "layout.cuh"

DEVICE u32 code_word(const Checkpoint &checkpoint, const StripPlace &place, int word) {
    const int lane = word / 4 % WARP, step = word / (4 * WARP) * 4 + word % 4;
    const int channel = lane_channel(place.strip, lane), k = place.k_tile * QK_TILE_K + step * STEP_K;
    u32 codes = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const int r = i % 4, e = i / 4;
        codes |= checkpoint.code(channel + r % 2, k + operand_k(lane, r, e)) << 4 * i;
    }
    return codes;
}

// A word of the scales and zeros of `count` groups.
DEVICE u32 group_word(const Checkpoint &checkpoint, int strip, int first_group, int count, int word) {
    const int channel = strip * QK_STRIP_N, scale_words = count * SCALE_BYTES / 4;
    if (word < scale_words) {
        const int first = channel + word / count * 2, group = first_group + word % count;
        return checkpoint.scale_bits(first, group) | checkpoint.scale_bits(first + 1, group) << 16;
    }
    u32 zeros = 0;
    for (int i = 0; i < 4; i++) {
        const int pair = (word - scale_words) * 2 + i / 2;
        zeros |= checkpoint.zero(channel + pair / count * 2 + i % 2, first_group + pair % count) << 8 * i;
    }
    return zeros;
}

DEVICE u32 packed_word(const qk_pack_arguments &arguments, i64 index) {
    constexpr int STRIP_WORDS = STRIP_BYTES / 4, CODE_WORDS = CODE_BYTES / 4, GROUP_WORDS = GROUP_BYTES / 4;
    const Checkpoint checkpoint = {arguments};
    const i64 past_tiles = index - (i64)arguments.n_tiles * arguments.k_tiles * QK_TILE_STRIPS * STRIP_WORDS;
    if (past_tiles >= 0)
        return group_word(checkpoint, (int)(past_tiles / GROUP_WORDS), 0, 1, (int)(past_tiles % GROUP_WORDS));
    const StripPlace place(index / STRIP_WORDS, arguments.k_tiles);
    const int word = (int)(index % STRIP_WORDS);
    if (TILE_GROUPS == 0 || word < CODE_WORDS) return code_word(checkpoint, place, word);
    // A group that spans tiles is repeated in each.
    const int first_group = place.k_tile * QK_TILE_K / arguments.group_size;
    return group_word(checkpoint, place.strip, first_group, TILE_GROUPS, word - CODE_WORDS);
}

KERNEL(qk_pack_arguments, QK_THREADS, 1) {
    const i64 threads = (i64)block_count() * QK_THREADS;
    for (i64 index = (i64)block_index() * QK_THREADS + thread_index(); index < arguments.words; index += threads)
        global_store(arguments.packed + index * 4, packed_word(arguments, index));
}
