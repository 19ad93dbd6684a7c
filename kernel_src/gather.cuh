// For act-order: copies x into the order of the packed K, with zeros where a group is padded.
#pragma once
#include "expert_rows.cuh"
#include "ptx/memory.cuh"
#include "ptx/overlap.cuh"

using Element = Either<QK_X_BYTES == 2, u16, u8>;
constexpr int CHUNK = 16 / QK_X_BYTES; // elements that a thread stores at once

struct Places {
    const char *order;
    Vector<int, 4> fours[CHUNK / 4];

    DEVICE int k(int i) const { return fours[i / 4].at[i % 4]; }

    DEVICE void read(const qk_gather_arguments &arguments, int chunk) {
#pragma unroll
        for (int i = 0; i < CHUNK / 4; i++)
            if (chunk < arguments.packed_k / CHUNK)
                fours[i] = global_load<Vector<int, 4>>(order + ((i64)chunk * CHUNK + (i64)i * 4) * 4);
    }
};

// Scattered reads are several times quicker from shared memory than from L1. K is a multiple of 8.
DEVICE void stage_row(const char *row, int k) {
    using Eight = Vector<u32, 2 * QK_X_BYTES>;
    constexpr int STRIDE = QK_THREADS * sizeof(Eight), AT_ONCE = 4; // in one trip to memory
#pragma unroll 1
    for (int first = thread_index() * (int)sizeof(Eight); first < k * QK_X_BYTES; first += AT_ONCE * STRIDE) {
        Eight eights[AT_ONCE] = {};
#pragma unroll
        for (int i = 0, at = first; i < AT_ONCE; i++, at += STRIDE)
            if (at < k * QK_X_BYTES) eights[i] = global_load<Eight>(row + at);
#pragma unroll
        for (int i = 0, at = first; i < AT_ONCE; i++, at += STRIDE)
            if (at < k * QK_X_BYTES) shared_store(shared_base() + at, eights[i]);
    }
    block_sync();
}

// Padding reads element 0 and drops it, as loads behind branches would wait for each other.
template <bool STAGED> DEVICE Vector<u32, 4> pick(const char *row, const Places &places) {
    u32 elements[CHUNK];
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
        const u32 at = places.k(i) < 0 ? 0 : (u32)places.k(i) * QK_X_BYTES;
        elements[i] = STAGED ? shared_load<Element>(shared_base() + at) : global_load<Element>(row + at);
    }
    Vector<u32, 4> gathered = {};
#pragma unroll
    for (int i = 0; i < CHUNK; i++)
        gathered.at[i * QK_X_BYTES / 4] |= (places.k(i) < 0 ? 0 : elements[i]) << i * QK_X_BYTES % 4 * 8;
    return gathered;
}

KERNEL(qk_gather_arguments, QK_THREADS, 1) {
    const i64 token = block_index() / (u32)arguments.row_blocks;
    int chunk = (int)(block_index() % (u32)arguments.row_blocks) * QK_THREADS + thread_index();
    const char *row = arguments.x + token * arguments.x_row_bytes;
    Places places = {arguments.order, {}};
    let_next_kernel_start();
    if (arguments.expert_rows.experts) {
        wait_for_earlier_kernels();
        const int expert = expert_of_row(arguments.expert_rows, arguments.m, (int)token, thread_index() % WARP);
        if (expert < 0) return;
        places.order += expert * arguments.expert_bytes;
    }
    places.read(arguments, chunk); // the order is part of the packed weights
    wait_for_earlier_kernels();
    if (arguments.staged) stage_row(row, arguments.k);
    while (chunk < arguments.packed_k / CHUNK) {
        const Vector<u32, 4> gathered = arguments.staged ? pick<true>(row, places) : pick<false>(row, places);
        global_store(arguments.gathered + (token * arguments.packed_k + (i64)chunk * CHUNK) * QK_X_BYTES, gathered);
        chunk += arguments.row_blocks * QK_THREADS;
        places.read(arguments, chunk);
    }
}
