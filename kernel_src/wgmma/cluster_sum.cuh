// Adds the sums of a cluster's blocks, which split K, with no workspace and no atomics. Fragments are dealt round
// the ranks, and each block writes its part of a fragment into the shared memory of that fragment's owner.
#pragma once
#include "ptx/cluster.cuh"
#include "wgmma/ring.cuh"

struct ClusterSum {
    static constexpr int BLOCK_FRAGMENTS = BLOCK_STRIPS * FRAGMENTS;
    // Large parts overwrite the ring, so they must wait until the whole cluster has left its main loop.
    static constexpr bool IN_RING = QK_PARTS_IN_RING;
    SharedAddress arrived, parts;
    int split, rank;

    DEVICE ClusterSum(const Ring &ring, int blocks, int own_rank)
        : arrived(ring.end), parts(IN_RING ? ring.start : ring.end + 16), split(blocks), rank(own_rank) {}

    DEVICE void init_barrier() const {
        const int owned = (BLOCK_FRAGMENTS - rank + split - 1) / split;
        barrier_init(arrived, 1);
        barrier_arrive_expecting(arrived, owned * split * FRAGMENT_BYTES);
    }

    // `first` numbers the strip's first fragment within the block, and `owner` is first % split.
    DEVICE void send(const StripSums &sums, int first, int owner, int lane) const {
#pragma unroll
        for (int f = 0; f < FRAGMENTS; f++) {
            const SharedAddress to = parts + (first + f - owner + rank) * FRAGMENT_BYTES + lane * 16;
            remote_store(in_block(to, owner),
                         Vector<u32, 4>{{bits_of(sums[4 * f]), bits_of(sums[4 * f + 1]), bits_of(sums[4 * f + 2]),
                                         bits_of(sums[4 * f + 3])}},
                         in_block(arrived, owner));
            if (++owner == split) owner = 0;
        }
    }

    DEVICE void store_owned(const qk_output &output, const OutputPair &pair, int token, int first, int owner,
                            int lane) const {
#pragma unroll 1
        for (int f = rank - owner + (rank < owner ? split : 0); f < FRAGMENTS; f += split) {
            const Fragment total = add_parts(parts + (first + f - rank) * FRAGMENT_BYTES + lane * 16, split);
            store_fragment(output, pair, pair.is_whole(output), token + f * 8, total);
        }
    }
};
