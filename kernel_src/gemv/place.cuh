// Which outputs, and which part of K, a thread works on.
#pragma once
#include "gemv/arguments.h"
#include "ptx/thread.cuh"

constexpr bool ROWS_ARE_K = QK_ROWS_ARE_K;
constexpr int TILE = QK_GEMV_TILE, THREADS = QK_GEMV_THREADS;

// Neighbouring threads lie along a row of the matrix, so that a warp's loads are contiguous.
struct Place {
    int k_lanes, n_lanes, split;
    int k_lane, n_lane, rank;
    int entry, block_n;

    DEVICE explicit Place(const qk_gemv_arguments &arguments)
        : k_lanes(1 << arguments.k_lanes_log2), n_lanes(THREADS >> arguments.k_lanes_log2),
          split(1 << arguments.split_log2), rank((int)block_index() & (split - 1)) {
        const int thread = thread_index();
        k_lane = ROWS_ARE_K ? (thread << arguments.k_lanes_log2) / THREADS : thread & (k_lanes - 1);
        n_lane = ROWS_ARE_K ? thread & (n_lanes - 1) : thread >> arguments.k_lanes_log2;
        // Blocks that run together read neighbouring memory: the rest of a [K,N] row; else the other entries' rows,
        // which may be interleaved with these, or the same.
        const u32 cluster = block_index() >> arguments.split_log2;
        const u32 inner = ROWS_ARE_K ? arguments.n_blocks : arguments.batch;
        entry = (int)(ROWS_ARE_K ? cluster / inner : cluster % inner);
        block_n = (int)(ROWS_ARE_K ? cluster % inner : cluster / inner) * outputs();
    }

    DEVICE int outputs() const { return n_lanes * TILE; }
    DEVICE int first_n() const { return block_n + n_lane * TILE; }
    DEVICE int first_k() const { return (rank * k_lanes + k_lane) * TILE; }
    DEVICE int k_step() const { return split * k_lanes * TILE; }
};
