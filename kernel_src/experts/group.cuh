// Gives each choice its place, and copies its row of x there. A warp moves one piece of one row, and needs no other
// warp. With few choices this is all of the grouping, and further warps each count out one offset.
#pragma once
#include "experts/choices.cuh"
#include "ptx/overlap.cuh"

using Chunk = Vector<u32, 4>;
constexpr int LANE_CHUNKS = QK_PIECE_BYTES / WARP / 16;

template <int IDS_AT_ONCE>
DEVICE int count_earlier(const qk_group_arguments &arguments, int expert, int choice, int lane) {
    int count = 0;
#pragma unroll 1
    for (int first = 0; first < arguments.choices; first += IDS_AT_ONCE * WARP) {
        int experts[IDS_AT_ONCE];
        read_experts(arguments, first + lane, experts);
#pragma unroll
        for (int i = 0; i < IDS_AT_ONCE; i++) count += experts[i] < expert + (first + i * WARP + lane < choice);
    }
    return warp_sum(count);
}

// Among few choices. With a `choice` of 0 that is the expert's offset.
DEVICE int count_place(const qk_group_arguments &arguments, int expert, int choice, int lane) {
    if (arguments.choices <= WARP) return count_earlier<1>(arguments, expert, choice, lane);
    return count_earlier<8>(arguments, expert, choice, lane);
}

// -1 for a choice that is skipped.
DEVICE int place_of(const qk_group_arguments &arguments, int choice, int lane) {
    if (arguments.chunks == 0) {
        const int expert = expert_of(arguments, choice), place = count_place(arguments, expert, choice, lane);
        return expert < arguments.experts ? place : -1;
    }
    const int sorted = global_load<int>(arguments.sorted + (i64)choice * 4), expert = sorted / QK_CHUNK_CHOICES;
    if (expert == arguments.experts) return -1;
    const i64 share = (i64)expert * arguments.chunks + choice / QK_CHUNK_CHOICES;
    return global_load<int>(arguments.shifts + share * 4) + sorted % QK_CHUNK_CHOICES;
}

template <Type TYPE> DEVICE u32 scaled_pair(u32 pair, float weight) {
    return pair_from_floats<TYPE>(to_float<TYPE>((u16)pair) * weight, to_float<TYPE>((u16)(pair >> 16)) * weight);
}

// A lane's share of a piece. A row of 8-bit activations may end with half a chunk.
struct Piece {
    i64 start, bytes; // the lane's first byte, and the row's length
    Chunk chunks[LANE_CHUNKS];

    DEVICE i64 at(int i) const { return start + (i64)i * WARP * 16; }

    DEVICE void load(const char *row) {
#pragma unroll
        for (int i = 0; i < LANE_CHUNKS; i++)
            if (at(i) + 16 <= bytes) chunks[i] = global_load<Chunk>(row + at(i));
    }

    template <Type TYPE> DEVICE void scale(float weight) {
#pragma unroll
        for (int i = 0; i < LANE_CHUNKS * 4; i++)
            chunks[i / 4].at[i % 4] = scaled_pair<TYPE>(chunks[i / 4].at[i % 4], weight);
    }

    DEVICE void store(char *row) const {
#pragma unroll
        for (int i = 0; i < LANE_CHUNKS; i++)
            if (at(i) + 16 <= bytes) global_store(row + at(i), chunks[i]);
    }
};

// What only the first warp of a choice does: half a chunk at the end of the row, and the row's scales.
DEVICE void copy_rest(const qk_group_arguments &arguments, i64 from, i64 to, float weight, int lane) {
    const i64 last = arguments.bytes - 8, count = arguments.scale_count;
    if (arguments.bytes % 16 && lane == 0)
        global_store(arguments.rows + to * arguments.rows_row_bytes + last,
                     global_load<u64>(arguments.x + from * arguments.x_row_bytes + last));
#pragma unroll 1
    for (int i = lane; i < arguments.scale_count; i += WARP)
        global_store(arguments.row_scales + (to * count + i) * 4,
                     global_load<float>(arguments.x_scales + (from * count + i) * 4) * weight);
}

DEVICE void move_piece(const qk_group_arguments &arguments, int choice, int index, int lane) {
    const i64 from = (u32)choice / (u32)arguments.row_choices;
    Piece piece = {(i64)index * QK_PIECE_BYTES + (i64)lane * 16, arguments.bytes, {}};
    float weight[1] = {1.0F};
    wait_for_earlier_kernels();
    piece.load(arguments.x + from * arguments.x_row_bytes); // first, so that it shares a trip with the ids
    const int place = place_of(arguments, choice, lane);
    if (index == 0 && lane == 0) global_store(arguments.places + (i64)choice * 4, place);
    if (place < 0) return;
    if (arguments.weights.values) {
        read_weights(arguments.weights, choice, 1, weight);
        if ((Type)arguments.x_type == Type::f16) piece.scale<Type::f16>(weight[0]);
        if ((Type)arguments.x_type == Type::bf16) piece.scale<Type::bf16>(weight[0]);
    }
    piece.store(arguments.rows + place * arguments.rows_row_bytes);
    if (index == 0) copy_rest(arguments, from, place, weight[0], lane);
}

KERNEL(qk_group_arguments, QK_ROW_THREADS, 8) {
    const u32 warp = block_index() * (QK_ROW_THREADS / WARP) + thread_index() / WARP, pieces = arguments.pieces;
    const int lane = thread_index() % WARP;
    let_next_kernel_start();
    if (warp < arguments.choices * pieces)
        return move_piece(arguments, (int)(warp / pieces), (int)(warp % pieces), lane);
    wait_for_earlier_kernels();
    const int expert = (int)(warp - arguments.choices * pieces);
    if (arguments.chunks || expert > arguments.experts) return;
    const int offset = count_place(arguments, expert, 0, lane);
    if (lane == 0) global_store(arguments.offsets + (i64)expert * 4, offset);
}
