// Adds the sums of a cluster's blocks, which split K, with no workspace and no atomics. Each fragment has an owner
// among the ranks, into whose shared memory the others write their parts of it.
#pragma once
#include "ptx/cluster.cuh"
#include "sums.cuh"
#include "wgmma/ring.cuh"

// The compiler would work out a block's place again for its stores, while the next kernel waits. Small tiles have
// registers to keep it in.
constexpr bool KEEPS_PLACE = TOKENS <= 64 && !X_BLOCK_SCALES;

struct ClusterSum {
    static constexpr int BLOCK_FRAGMENTS = BLOCK_STRIPS * FRAGMENTS, HALF = (FRAGMENTS + 1) / 2;
    // Large parts overwrite the ring, so they must wait until the whole cluster has left its main loop.
    static constexpr bool IN_RING = QK_PARTS_IN_RING;
    static_assert(IN_RING || !SPLITS_LAST_WAVE, "a consumer that ends with a whole place would meet twice");
    static_assert(!IN_RING || !ABREAST, "other teams may still be in their main loops");
    SharedAddress arrived, parts;
    qk_divisor ranks;
    int split, rank;

    // Where they are not in the ring, the parts follow those of the block's own teams.
    DEVICE ClusterSum(const Ring &ring, int teams, qk_divisor blocks)
        : arrived(ring.parts_arrived()),
          parts(IN_RING ? ring.start : ring.end() + (teams - 1) * BLOCK_FRAGMENTS * FRAGMENT_BYTES), ranks(blocks),
          split((int)blocks.value), rank((int)(block_index() - quotient(block_index(), blocks) * blocks.value)) {
        if constexpr (KEEPS_PLACE || (EXPERTS && TABLE_BYTES > 0)) pin(rank); // or the latter would spill
    }

    DEVICE bool adds(const BlockPlace &place) const { return split > 1 && !place.whole; }

    DEVICE bool swaps_halves() const { return FRAGMENTS % 2 == 0 && split == 2; }

    // Of the tile's, before the first that this block may store.
    DEVICE int skipped_tokens(const BlockPlace &place) const {
        return !place.whole && swaps_halves() ? rank * HALF * 8 : 0;
    }

    DEVICE void init_barrier(const qk_grid_order &order) const {
        const int fragments = BLOCK_FRAGMENTS >> last_wave_halves(order);
        const int dealt = (int)quotient(fragments - rank + split - 1, ranks);
        barrier_init(arrived, 1);
        barrier_arrive_expecting(arrived, (swaps_halves() ? fragments / 2 : dealt * split) * FRAGMENT_BYTES);
    }

    // Every warp calls start, meet, and at its end join or store. All arrive at the same one of those: under memcheck
    // a warp stops at its arrival until its block's others come, so a producer that arrived early would never load.
    DEVICE void start() const {
        if (split > 1 && !IN_RING) cluster_arrive();
    }

    DEVICE void meet() const {
        if (split > 1 && !IN_RING) cluster_wait();
    }

    DEVICE void join() const {
        if (split > 1 && IN_RING) {
            cluster_arrive();
            cluster_wait();
        }
    }

    // For a warp that has no sums.
    DEVICE void stand_by() const {
        meet();
        join();
    }

    DEVICE void send(SharedAddress to, int owner, const Fragment &part) const {
        const Total(&at)[4] = part.at;
        remote_store(in_block(to, owner), {{bits_of(at[0]), bits_of(at[1]), bits_of(at[2]), bits_of(at[3])}},
                     in_block(arrived, owner));
    }

    // Remote stores take 40 cycles a fragment. So two blocks keep half the tokens each, and send only the others.
    DEVICE void swap_halves(const qk_output &output, const OutputPair (&pairs)[STRIPS], SharedAddress own,
                            const StripTotals (&totals)[STRIPS]) const {
        Fragment kept[STRIPS][HALF];
#pragma unroll
        for (int i = 0; i < STRIPS * HALF; i++) {
            const Fragment first = totals[i / HALF][i % HALF], second = totals[i / HALF][FRAGMENTS - HALF + i % HALF];
            send(own + i * FRAGMENT_BYTES, rank ^ 1, either(rank == 0, second, first));
            kept[i / HALF][i % HALF] = either(rank == 0, first, second);
        }
        barrier_wait(arrived, 0);
#pragma unroll
        for (int i = 0; i < STRIPS * HALF; i++) add_part(kept[i / HALF][i % HALF], own + i * FRAGMENT_BYTES);
#pragma unroll
        for (int s = 0; s < STRIPS; s++) store_strip(output, pairs[s], kept[s]);
    }

    // Fragments go round the ranks, from the block's fragment `first` on.
    DEVICE void deal(const qk_output &output, const OutputPair (&pairs)[STRIPS], int first, int lane,
                     const StripTotals (&totals)[STRIPS]) const {
        const SharedAddress own = parts + first * FRAGMENT_BYTES + lane * 16;
        const int first_owner = first - (int)quotient(first, ranks) * split;
#pragma unroll
        for (int i = 0, owner = first_owner; i < STRIPS * FRAGMENTS; i++) {
            send(own + (i - owner + rank) * FRAGMENT_BYTES, owner, totals[i / FRAGMENTS][i % FRAGMENTS]);
            if (++owner == split) owner = 0;
        }
        barrier_wait(arrived, 0);
        int i = rank - first_owner + (rank < first_owner ? split : 0);
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
#pragma unroll 1
            for (; i < (s + 1) * FRAGMENTS; i += split)
                store_fragment(output, pairs[s].later(output, (i - s * FRAGMENTS) * 8),
                               add_parts(own + (i - rank) * FRAGMENT_BYTES, split));
        }
    }

    DEVICE void store(const qk_output &output, const OutputPair (&pairs)[STRIPS], int warp, int lane,
                      const StripTotals (&totals)[STRIPS]) const {
        // Through a shuffle, or a persistent block would hold every fragment's address in a register all along.
        const int first = (QK_PERSISTENT ? warp_uniform(warp) : warp) * STRIPS * FRAGMENTS;
        join();
        if constexpr (FRAGMENTS % 2 == 0) {
            if (split == 2) return swap_halves(output, pairs, parts + first / 2 * FRAGMENT_BYTES + lane * 16, totals);
        }
        deal(output, pairs, first, lane, totals);
    }
};
