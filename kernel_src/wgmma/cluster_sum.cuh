// Adds the sums of a cluster's blocks, which split K, with no workspace and no atomics. Fragments are dealt round
// the ranks, and each block writes its part of a fragment into the shared memory of that fragment's owner.
#pragma once
#include "ptx/cluster.cuh"
#include "sums.cuh"
#include "wgmma/ring.cuh"

struct ClusterSum {
    static constexpr int BLOCK_FRAGMENTS = BLOCK_STRIPS * FRAGMENTS;
    // Large parts overwrite the ring, so they must wait until the whole cluster has left its main loop.
    static constexpr bool IN_RING = QK_PARTS_IN_RING;
    SharedAddress arrived, parts;
    qk_divisor ranks;
    int split, rank;

    // A lane's place for a strip's first fragment, and that fragment's owner.
    struct Share {
        SharedAddress first;
        int owner;
    };

    DEVICE ClusterSum(const Ring &ring, qk_divisor blocks, int own_rank)
        : arrived(ring.parts_arrived()), parts(IN_RING ? ring.start : ring.end()), ranks(blocks),
          split((int)blocks.value), rank(own_rank) {}

    DEVICE void init_barrier() const {
        const int owned = (int)quotient(BLOCK_FRAGMENTS - rank + split - 1, ranks);
        barrier_init(arrived, 1);
        barrier_arrive_expecting(arrived, owned * split * FRAGMENT_BYTES);
    }

    DEVICE Share share_of(int strip, int lane) const {
        const int first = strip * FRAGMENTS;
        return {parts + first * FRAGMENT_BYTES + lane * 16, first - (int)quotient(first, ranks) * split};
    }

    DEVICE void send(Share share, const StripTotals &totals) const {
        int owner = share.owner;
#pragma unroll
        for (int f = 0; f < FRAGMENTS; f++) {
            const Total(&at)[4] = totals[f].at;
            remote_store(in_block(share.first + (f - owner + rank) * FRAGMENT_BYTES, owner),
                         {{bits_of(at[0]), bits_of(at[1]), bits_of(at[2]), bits_of(at[3])}}, in_block(arrived, owner));
            if (++owner == split) owner = 0;
        }
    }

    DEVICE void store_owned(Share share, const qk_output &output, const OutputPair &pair, int token) const {
#pragma unroll 1
        for (int f = rank - share.owner + (rank < share.owner ? split : 0); f < FRAGMENTS; f += split)
            store_fragment(output, pair, token + f * 8, add_parts(share.first + (f - rank) * FRAGMENT_BYTES, split));
    }
};
