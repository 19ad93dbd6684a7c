// Rounds 16-bit activations to int8 or e4m3. A thread turns chunks of 16 bytes into chunks of 8.
#pragma once
#include "ptx/memory.cuh"
#include "ptx/overlap.cuh"
#include "quantize/arguments.h"
#include "values.cuh"

using Chunk = Vector<u32, QK_X_CHUNK / 2>;

constexpr float LARGEST_CODE = QK_ACTIVATION == Type::int8 ? 127 : 448;
constexpr int SCALE_BLOCK = 128, BLOCK_LANES = SCALE_BLOCK / QK_X_CHUNK, WARPS = QK_THREADS / WARP;
// Rows of up to 16384 are read once, with all their loads in flight together.
constexpr int KEPT_CHUNKS = 8;

DEVICE u32 larger(u32 a, u32 b) { return a > b ? a : b; }

// A size is a magnitude's 16 bits, in the high half of a word. Sizes sort as integers, with infinity and NaN on top.
DEVICE u32 largest_size(const Chunk &chunk) {
    u32 size = 0;
#pragma unroll
    for (int i = 0; i < QK_X_CHUNK / 2; i++)
        size = larger(size, larger(chunk.at[i] & 0x7fff0000, chunk.at[i] << 16 & 0x7fff0000));
    return size;
}

template <int LANES> DEVICE u32 largest_of_lanes(u32 size) {
#pragma unroll
    for (int mask = 1; mask < LANES; mask *= 2)
        size = larger(size, bits_of(warp_exchange(float_from_bits(size), mask)));
    return size;
}

DEVICE u32 largest_of_threads(u32 size) {
    size = largest_of_lanes<WARP>(size);
    if (thread_index() % WARP == 0) shared_store(shared_base() + thread_index() / WARP * 4, size);
    block_sync();
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) size = larger(size, shared_load<u32>(shared_base() + warp * 4));
    return size;
}

// Never so small that its inverse would overflow.
template <Type TYPE> DEVICE float scale_for(u32 size) {
    const float largest = to_float<TYPE>((u16)(size >> 16));
    return largest <= 0x1.fffffep127F ? float_max(largest / LARGEST_CODE, 0x1p-126F) : float_from_bits(0x7fffffff);
}

// Two codes, in the low half. Only a scale that was given can leave a value out of range.
template <Type CODE, bool CLAMP> DEVICE u32 code_pair(float low, float high, float inverse) {
    if constexpr (CODE == Type::e4m3) {
        return e4m3_from_floats(low * inverse, high * inverse);
    } else {
        // Added to 1.5 * 2^23, a value is rounded into the low byte, at several times the rate of a conversion.
        const auto rounded = [inverse](float value) {
            if constexpr (!CLAMP) return bits_of(fused_multiply_add(value, inverse, 0x1.8p23F));
            value *= inverse;
            return value != value ? 0 : bits_of(float_min(float_max(value, -LARGEST_CODE), LARGEST_CODE) + 0x1.8p23F);
        };
        return pick_bytes(rounded(low), rounded(high), 0x40);
    }
}

template <Type TYPE> struct Token {
    const char *x;
    char *codes;
    int chunks;

    DEVICE Chunk load(int index) const { return index < chunks ? global_load<Chunk>(x + (i64)index * 16) : Chunk{}; }

    // Zeros pad the row to 16 bytes, and go with a scale that is NaN.
    template <bool CLAMP> DEVICE void store(int index, const Chunk &chunk, float inverse) const {
        if (index >= chunks + chunks % 2) return;
        u32 pairs[QK_X_CHUNK / 2];
#pragma unroll
        for (int i = 0; i < QK_X_CHUNK / 2; i++)
            pairs[i] = code_pair<QK_ACTIVATION, CLAMP>(to_float<TYPE>((u16)chunk.at[i]),
                                                       to_float<TYPE>((u16)(chunk.at[i] >> 16)), inverse);
        Vector<u32, 2> words = {{pick_bytes(pairs[0], pairs[1], 0x5410), pick_bytes(pairs[2], pairs[3], 0x5410)}};
        if (index == chunks || inverse != inverse) words = {};
        global_store(codes + (i64)index * QK_X_CHUNK, words);
    }

    // The whole block of threads.
    DEVICE void quantize_row(char *scale_address) const {
        const int first = thread_index(), rest = first + KEPT_CHUNKS * QK_THREADS;
        Chunk kept[KEPT_CHUNKS];
        u32 size = 0;
#pragma unroll
        for (int i = 0; i < KEPT_CHUNKS; i++) kept[i] = load(first + i * QK_THREADS);
        for (int index = rest; index < chunks; index += QK_THREADS) size = larger(size, largest_size(load(index)));
#pragma unroll
        for (int i = 0; i < KEPT_CHUNKS; i++) size = larger(size, largest_size(kept[i]));
        const float scale = scale_for<TYPE>(largest_of_threads(size)), inverse = 1 / scale;
        if (first == 0) global_store(scale_address, scale);
#pragma unroll
        for (int i = 0; i < KEPT_CHUNKS; i++) store<false>(first + i * QK_THREADS, kept[i], inverse);
        for (int index = rest; index <= chunks; index += QK_THREADS) store<false>(index, load(index), inverse);
    }

    // Half a warp for each scale.
    DEVICE void quantize_block(int index, const Chunk &chunk, char *row_scales) const {
        const float scale = scale_for<TYPE>(largest_of_lanes<BLOCK_LANES>(largest_size(chunk)));
        if (index % BLOCK_LANES == 0 && index < chunks) global_store(row_scales + index / BLOCK_LANES * 4, scale);
        store<false>(index, chunk, 1 / scale);
    }
};

template <Type TYPE> DEVICE void quantize(const qk_quantize_x_arguments &arguments) {
    const i64 row = block_index() / (u32)arguments.row_blocks;
    const int first =
        (int)(block_index() % (u32)arguments.row_blocks) * QK_X_THREAD_CHUNKS * QK_THREADS + thread_index();
    const Token<TYPE> token = {arguments.x + row * arguments.x_row_bytes,
                               arguments.codes + row * arguments.codes_row_bytes, arguments.k / QK_X_CHUNK};
    wait_for_earlier_kernels();
    if (arguments.scale_for_token) return token.quantize_row(arguments.scales + row * 4);
    Chunk chunks[QK_X_THREAD_CHUNKS];
#pragma unroll
    for (int i = 0; i < QK_X_THREAD_CHUNKS; i++) chunks[i] = token.load(first + i * QK_THREADS);
    if (arguments.scale_for_block) {
        char *row_scales = arguments.scales + row * ((arguments.k + SCALE_BLOCK - 1) / SCALE_BLOCK) * 4;
#pragma unroll
        for (int i = 0; i < QK_X_THREAD_CHUNKS; i++)
            token.quantize_block(first + i * QK_THREADS, chunks[i], row_scales);
        return;
    }
    const float inverse = arguments.scale_for_tensor ? 1 / global_load<float>(arguments.scales) : 1;
#pragma unroll
    for (int i = 0; i < QK_X_THREAD_CHUNKS; i++) token.template store<true>(first + i * QK_THREADS, chunks[i], inverse);
}

KERNEL(qk_quantize_x_arguments, QK_THREADS, 4) {
    let_next_kernel_start();
    if ((Type)arguments.type == Type::f16) quantize<Type::f16>(arguments);
    else quantize<Type::bf16>(arguments);
}
