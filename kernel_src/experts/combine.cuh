// Adds up each token's rows, times the router's weights, in the order of its choices.
#pragma once
#include "experts/choices.cuh"
#include "ptx/overlap.cuh"

constexpr Type TYPE = QK_OUTPUT;

// One thread's adjacent elements of a row.
template <int BYTES> struct Columns {
    static constexpr int COUNT = BYTES / type_bytes(TYPE), WORDS = (BYTES + 3) / 4;
    using Word = Either<BYTES == 2, u16, u32>;
    Vector<Word, WORDS> words;

    DEVICE void load(const char *from) { words = global_load<Vector<Word, WORDS>>(from); }

    DEVICE float operator[](int i) const {
        if constexpr (TYPE == Type::f32) return float_from_bits(words.at[i]);
        else return to_float<TYPE>((u16)(words.at[i / 2] >> i % 2 * 16));
    }

    DEVICE void store(char *to, const float (&values)[COUNT]) {
#pragma unroll
        for (int i = 0; i < WORDS; i++) {
            if constexpr (TYPE == Type::f32) words.at[i] = bits_of(values[i]);
            else words.at[i] = (Word)pair_from_floats<TYPE>(values[2 * i], values[(2 * i + 1) % COUNT]);
        }
        global_store(to, words);
    }
};

// The places and the weights make one trip to memory together, and then the rows do.
template <int BYTES, int ROWS_AT_ONCE>
DEVICE void add_rows(const qk_combine_arguments &arguments, i64 first, int count, i64 at,
                     float (&sums)[Columns<BYTES>::COUNT]) {
    u32 places[ROWS_AT_ONCE];
    float weights[ROWS_AT_ONCE];
    Columns<BYTES> rows[ROWS_AT_ONCE] = {};
#pragma unroll
    for (int j = 0; j < ROWS_AT_ONCE; j++)
        places[j] = j < count ? global_load<u32>(arguments.places + (first + j) * 4) : ~0U;
    read_weights(arguments.weights, first, count, weights);
#pragma unroll
    for (int j = 0; j < ROWS_AT_ONCE; j++)
        if (places[j] < (u32)arguments.row_count)
            rows[j].load(arguments.rows + places[j] * arguments.rows_row_bytes + at);
#pragma unroll
    for (int j = 0; j < ROWS_AT_ONCE; j++) {
        const float weight = places[j] < (u32)arguments.row_count ? weights[j] : 0.0F;
#pragma unroll
        for (int i = 0; i < Columns<BYTES>::COUNT; i++) sums[i] = fused_multiply_add(weight, rows[j][i], sums[i]);
    }
}

template <int BYTES, int ROWS_AT_ONCE> DEVICE void combine(const qk_combine_arguments &arguments, i64 token, i64 at) {
    Columns<BYTES> columns = {};
    float sums[Columns<BYTES>::COUNT] = {};
    if (arguments.residual) columns.load(arguments.residual + token * arguments.residual_row_bytes + at);
#pragma unroll 1
    for (int j = 0; j < arguments.top_k; j += ROWS_AT_ONCE)
        add_rows<BYTES, ROWS_AT_ONCE>(arguments, token * arguments.top_k + j, arguments.top_k - j, at, sums);
#pragma unroll
    for (int i = 0; i < Columns<BYTES>::COUNT; i++) sums[i] = fused_multiply_add(arguments.scalar, sums[i], columns[i]);
    columns.store(arguments.y + token * arguments.y_row_bytes + at, sums);
}

KERNEL(qk_combine_arguments, QK_ROW_THREADS, 6) {
    const i64 token = block_index() / (u32)arguments.row_blocks;
    const i64 part = (i64)(block_index() % (u32)arguments.row_blocks) * QK_ROW_THREADS + thread_index();
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (part >= arguments.row_parts) return;
    // Rows that are absent still cost instructions, which would outlast the loads of a small top_k.
    if (!arguments.wide) combine<type_bytes(TYPE), 2>(arguments, token, part * type_bytes(TYPE));
    else if (arguments.top_k <= 2) combine<16, 2>(arguments, token, part * 16);
    else if (arguments.top_k <= 4) combine<16, 4>(arguments, token, part * 16);
    else combine<16, 8>(arguments, token, part * 16);
}
