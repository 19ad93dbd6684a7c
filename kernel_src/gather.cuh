// For act-order: copies x into the order of the packed K, with zeros where a group is padded.
#pragma once
#include "expert_rows.cuh"
#include "ptx/async_copy.cuh"
#include "ptx/memory.cuh"
#include "ptx/overlap.cuh"

using Element = Either<QK_X_BYTES == 2, u16, u8>;
constexpr int CHUNK = 16 / QK_X_BYTES; // elements that a thread stores at once

// Where a chunk's elements lie in the row.
struct Places {
    Vector<int, 4> fours[CHUNK / 4];

    DEVICE void read(const char *order, int chunk) {
#pragma unroll
        for (int i = 0; i < CHUNK / 4; i++)
            fours[i] = global_load<Vector<int, 4>>(order + ((i64)chunk * CHUNK + (i64)i * 4) * 4);
    }

    // Padding reads element 0 and drops it, as loads behind branches would wait for each other.
    template <bool STAGED> DEVICE Vector<u32, 4> pick(const char *row) const {
        u32 elements[CHUNK];
#pragma unroll
        for (int i = 0; i < CHUNK; i++) {
            const u32 at = fours[i / 4].at[i % 4] < 0 ? 0 : (u32)fours[i / 4].at[i % 4] * QK_X_BYTES;
            elements[i] = STAGED ? shared_load<Element>(shared_base() + at) : global_load<Element>(row + at);
        }
        Vector<u32, 4> picked = {};
#pragma unroll
        for (int i = 0; i < CHUNK; i++)
            picked.at[i * QK_X_BYTES / 4] |= (fours[i / 4].at[i % 4] < 0 ? 0 : elements[i]) << i * QK_X_BYTES % 4 * 8;
        return picked;
    }
};

// Scattered reads are several times quicker from shared memory than from L1. `bytes` is a multiple of 8.
DEVICE void stage_row(const char *row, int bytes) {
#pragma unroll 1
    for (int at = thread_index() * 16; at + 16 <= bytes; at += QK_THREADS * 16)
        async_copy(shared_base() + at, row + at);
    async_commit();
    if (QK_X_BYTES == 1 && bytes % 16 && thread_index() == 0)
        shared_store(shared_base() + bytes - 8, global_load<u64>(row + bytes - 8));
    async_wait<0>();
    block_sync();
}

// The chunks that a thread has in hand.
struct Batch {
    const char *order;
    int first, count;
    Places places[QK_GATHER_CHUNKS];

    DEVICE int chunk(int i) const { return first + i * QK_THREADS; }

    DEVICE void read_places() {
#pragma unroll
        for (int i = 0; i < QK_GATHER_CHUNKS; i++)
            if (chunk(i) < count) places[i].read(order, chunk(i));
    }

    template <bool STAGED> DEVICE void move(const char *row, char *to) const {
#pragma unroll
        for (int i = 0; i < QK_GATHER_CHUNKS; i++) {
            const Vector<u32, 4> picked = places[i].pick<STAGED>(row);
            if (chunk(i) < count) global_store(to + (i64)chunk(i) * 16, picked);
        }
    }
};

KERNEL(qk_gather_arguments, QK_THREADS, 1) {
    constexpr int BLOCK_CHUNKS = QK_GATHER_CHUNKS * QK_THREADS;
    const i64 token = block_index() / (u32)arguments.row_blocks;
    const int first = (int)(block_index() % (u32)arguments.row_blocks) * BLOCK_CHUNKS + thread_index();
    const char *row = arguments.x + token * arguments.x_row_bytes;
    char *to = arguments.gathered + token * arguments.packed_k * QK_X_BYTES;
    Batch batch = {arguments.order, first, arguments.packed_k / CHUNK, {}};
    let_next_kernel_start();
    if (arguments.expert_rows.experts) {
        wait_for_earlier_kernels();
        const int expert = expert_of_row(arguments.expert_rows, arguments.m, (int)token, thread_index() % WARP);
        if (expert < 0) return;
        batch.order += expert * arguments.expert_bytes;
    }
    batch.read_places(); // the order is part of the packed weights
    wait_for_earlier_kernels();
    if (arguments.staged) stage_row(row, arguments.k * QK_X_BYTES);
    while (batch.first < batch.count) {
        if (arguments.staged) batch.move<true>(row, to);
        else batch.move<false>(row, to);
        batch.first += arguments.row_blocks * BLOCK_CHUNKS;
        batch.read_places();
    }
}
