// Adds the threads' sums in a fixed order: by shuffles in a warp, then a block's warps, then a cluster's blocks.
#pragma once
#include "gemv/products.cuh"
#include "ptx/barrier.cuh"
#include "ptx/cluster.cuh"

constexpr bool HAS_CLUSTERS = __CUDA_ARCH__ >= 900;

// A part is a float for each of the block's outputs. It has room for the most, so that offsets are constants.
struct Totals {
    static constexpr int WARPS = THREADS / WARP, PART_BYTES = THREADS * 4;
    using Four = Vector<float, 4>;
    const Place &place;

    static DEVICE SharedAddress warp_part(int part) { return shared_base() + part * PART_BYTES; }
    static DEVICE SharedAddress block_part(int rank) { return warp_part(WARPS + rank); }
    static DEVICE SharedAddress arrived() { return block_part(QK_GEMV_MAX_SPLIT); }
    DEVICE int warp_parts() const { return ROWS_ARE_K ? WARPS : (place.k_lanes + WARP - 1) / WARP; }

    DEVICE void start() const {
        if constexpr (HAS_CLUSTERS) {
            if (place.split == 1) return;
            if (place.rank == 0 && thread_index() == 0) {
                barrier_init(arrived(), 1);
                barrier_arrive_expecting(arrived(), place.split * place.outputs() * 4);
                barrier_publish();
            }
            warp_sync();
            cluster_arrive();
        }
    }

    DEVICE void store_warp_part(Sums &sums) const {
        const int first = ROWS_ARE_K ? place.n_lanes : 1,
                  end = ROWS_ARE_K || place.k_lanes > WARP ? WARP : place.k_lanes;
#pragma unroll 1
        for (int mask = first; mask < end; mask *= 2) {
#pragma unroll
            for (float &sum : sums) sum += warp_exchange(sum, mask);
        }
        if (thread_index() & (end - first)) return;
        const SharedAddress to =
            warp_part((ROWS_ARE_K ? thread_index() : place.k_lane) / WARP) + place.n_lane * TILE * 4;
        shared_store(to, Four{{sums[0], sums[1], sums[2], sums[3]}});
        shared_store(to + sizeof(Four), Four{{sums[4], sums[5], sums[6], sums[7]}});
    }

    template <int MOST> static DEVICE float add_parts(SharedAddress first, int parts, int output) {
        float total = 0;
#pragma unroll
        for (int part = 0; part < MOST; part++)
            total += part < parts ? shared_load<float>(first + part * PART_BYTES + output * 4) : 0;
        return total;
    }

    DEVICE void send_block_part() const {
        const int first = thread_index() * 4;
        if (first >= place.outputs()) return;
        Vector<u32, 4> four;
#pragma unroll
        for (int i = 0; i < 4; i++) four.at[i] = bits_of(add_parts<WARPS>(warp_part(0), warp_parts(), first + i));
        remote_store(in_block(block_part(place.rank) + first * 4, 0), four, in_block(arrived(), 0));
    }

    // Every thread calls it. Thread i of the cluster's first block gets the total of output i.
    DEVICE float finish(Sums &sums) const {
        const bool has_output = thread_index() < place.outputs();
        store_warp_part(sums);
        block_sync();
        if constexpr (HAS_CLUSTERS) {
            if (place.split > 1) {
                cluster_wait();
                send_block_part();
                if (place.rank > 0 || !has_output) return 0;
                barrier_wait(arrived(), 0);
                return add_parts<QK_GEMV_MAX_SPLIT>(block_part(0), place.split, thread_index());
            }
        }
        return has_output ? add_parts<WARPS>(warp_part(0), warp_parts(), thread_index()) : 0;
    }
};
