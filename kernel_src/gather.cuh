// For act-order: copies x into the order of the packed K, with zeros where a group is padded. With few tokens the
// matmul waits for all of it, so what does not depend on x is worked out before the wait for earlier kernels.
#pragma once
#include "expert_rows.cuh"
#include "ptx/async_copy.cuh"
#include "ptx/memory.cuh"
#include "ptx/overlap.cuh"

using Element = Either<QK_X_BYTES == 2, u16, u8>;
constexpr int CHUNK = 16 / QK_X_BYTES; // elements that a thread stores at once

// Scattered reads are several times quicker from shared memory than from L1. It holds 16 zero bytes and then the row.
struct StagedRow {
    const char *own; // this thread's first 16 bytes
    int bytes;       // a multiple of 8
    SharedAddress start = shared_base() + 16;

    DEVICE void prepare() {
        if (thread_index() == 0) shared_store(start - 16, Vector<u32, 4>{});
        own += thread_index() * 16;
        pin(own);
    }

    DEVICE void fetch() const {
        const int first = thread_index() * 16;
#pragma unroll 1
        for (int at = 0; first + at + 16 <= bytes; at += QK_THREADS * 16) async_copy(start + first + at, own + at);
        async_commit();
        if (QK_X_BYTES == 1 && bytes % 16 && first == 0)
            shared_store(start + bytes - 8, global_load<u64>(own + bytes - 8));
        async_wait<0>();
        block_sync();
    }

    // Padding has k = -1, which is among the zeros. A place is not an address, as NVVM never finishes compiling that.
    static DEVICE u32 place_of(int k) { return 16 + k * QK_X_BYTES; }
    static DEVICE u32 at(u32 place) { return shared_load<Element>(shared_base() + place); }
};

// For a row that is too long for that.
struct FarRow {
    const char *start;

    static DEVICE void prepare() {}
    static DEVICE void fetch() {}
    static DEVICE u32 place_of(int k) { return (u32)k; }
    DEVICE u32 at(u32 k) const { return (int)k < 0 ? 0 : global_load<Element>(start + (u64)k * QK_X_BYTES); }
};

// The chunks that a thread has in hand, and where their elements lie in the row.
struct Batch {
    int first, count;
    u32 places[QK_GATHER_CHUNKS][CHUNK];

    DEVICE int chunk(int i) const { return first + i * QK_THREADS; }

    template <class Row> DEVICE void find(const Row &row, const char *order) {
#pragma unroll
        for (int i = 0; i < QK_GATHER_CHUNKS * CHUNK / 4; i++) {
            const int c = i / (CHUNK / 4), e = i % (CHUNK / 4) * 4;
            const auto ks = global_load<Vector<int, 4>>(order + ((i64)smaller(chunk(c), count - 1) * CHUNK + e) * 4);
#pragma unroll
            for (int j = 0; j < 4; j++) places[c][e + j] = row.place_of(ks.at[j]);
        }
#pragma unroll
        for (int i = 0; i < QK_GATHER_CHUNKS * CHUNK; i++) pin(places[i / CHUNK][i % CHUNK]);
    }

    template <class Row> DEVICE void move(const Row &row, char *to) const {
        Vector<u32, 4> picked[QK_GATHER_CHUNKS] = {};
#pragma unroll
        for (int i = 0; i < QK_GATHER_CHUNKS * CHUNK; i++) {
            const int c = i / CHUNK, byte = i % CHUNK * QK_X_BYTES;
            picked[c].at[byte / 4] += row.at(places[c][i % CHUNK]) << byte % 4 * 8;
        }
#pragma unroll
        for (int c = 0; c < QK_GATHER_CHUNKS; c++)
            global_store_if(chunk(c) < count, to + c * QK_THREADS * 16, picked[c]);
    }
};

template <class Row> DEVICE void gather(const qk_gather_arguments &arguments, Row row, const char *order, i64 token) {
    constexpr int BLOCK_CHUNKS = QK_GATHER_CHUNKS * QK_THREADS;
    const int first = (int)(block_index() % (u32)arguments.row_blocks) * BLOCK_CHUNKS + thread_index();
    Batch batch = {first, arguments.packed_k / CHUNK, {}};
    char *to = arguments.gathered + (token * batch.count + first) * 16;
    pin(to);
    row.prepare();
    batch.find(row, order); // which is part of the packed weights
    wait_for_earlier_kernels();
    row.fetch();
    batch.move(row, to);
#pragma unroll 1
    while ((batch.first += arguments.row_blocks * BLOCK_CHUNKS) < batch.count) {
        batch.find(row, order);
        batch.move(row, to + (i64)(batch.first - first) * 16);
    }
}

KERNEL(qk_gather_arguments, QK_THREADS, 1) {
    let_next_kernel_start();
    const i64 token = block_index() / (u32)arguments.row_blocks;
    const char *row = arguments.x + token * arguments.x_row_bytes, *order = arguments.order;
    if (arguments.expert_rows.experts) {
        wait_for_earlier_kernels();
        const int expert = expert_of_row(arguments.expert_rows, arguments.m, (int)token, thread_index() % WARP);
        if (expert < 0) return;
        order += expert * arguments.expert_bytes;
    }
    if (arguments.staged) gather(arguments, StagedRow{row, arguments.k * QK_X_BYTES}, order, token);
    else gather(arguments, FarRow{row}, order, token);
}
