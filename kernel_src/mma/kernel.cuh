// The matmul on every target: a cp.async ring, and mma.sync.
#pragma once
#include "mma/multiplier.cuh"
#include "mma/partial_sums.cuh"
#include "ptx/overlap.cuh"

struct Warp {
    const qk_matmul_arguments &arguments;
    const BlockPlace &place;
    const int warp, lane, team, first_strip;
    Multiplier multiplier;
    OutputPair pairs[STRIPS];
    StripTotals totals[STRIPS];

    DEVICE Warp(const qk_matmul_arguments &given, const BlockPlace &given_place)
        : arguments(given), place(given_place), warp(warp_uniform(thread_index() / WARP) & 31),
          lane(thread_index() & (WARP - 1)), team(warp / N_WARPS), first_strip(place.strip + warp % N_WARPS * STRIPS) {}

    // The next kernel starts about 3 us before the end, so that its early loads fill the time in which memory idles.
    static constexpr int CLOSING_STEPS = K_WARPS > 2 ? 3 : 12 / K_WARPS;

    DEVICE bool has_steps_after(int steps) const { return steps * K_WARPS < place.k_tiles; }
    DEVICE bool has_tile(int step) const { return step * K_WARPS + team < place.k_tiles; }

    DEVICE void read_rows_and_table() {
#pragma unroll
        for (int s = 0; s < STRIPS; s++)
            multiplier.strips[s].start(arguments.weights, existing_strip(arguments.weights, first_strip + s), lane,
                                       place.k_tile);
        if constexpr (TABLE_BYTES > 0) {
            fill_table<QK_THREADS>(arguments.weights, thread_index());
            block_sync();
        }
    }

    // Keeping the bias through the loop makes ptxas spill with 64 tokens, and loading it late does with 128.
    static constexpr bool LATE_PAIRS = QK_TOKENS == 64;

    DEVICE void start_pairs() {
#pragma unroll
        for (int s = 0; s < STRIPS; s++) pairs[s].start(arguments.output, lane_channel(first_strip + s, lane));
    }

    DEVICE void start(const Ring &ring, const Loader &loader) {
        const bool early = starts_early(arguments);
        if (early) {
            for (int step = 0; step < STAGES - 1 && has_tile(step); step++) loader.load_weights(ring, step, step);
            read_rows_and_table();
        }
        wait_for_earlier_kernels();
#pragma unroll 1
        for (int step = 0; step < STAGES - 1; step++) {
            if (has_tile(step) && !early) loader.load_weights(ring, step, step);
            if (has_tile(step)) loader.load_x(ring, step, step);
            async_commit();
        }
        if (!has_steps_after(CLOSING_STEPS + 1)) let_next_kernel_start();
        if (!early) read_rows_and_table();
        multiplier.token_scales.read_for_rows<true>(arguments, place.token, lane);
        if constexpr (!LATE_PAIRS) start_pairs();
    }

    DEVICE void multiply_tile(const Ring &ring, int step, int stage) {
        const int k_tile = place.k_tile + step * K_WARPS + team;
        if constexpr (X_BLOCK_SCALES) {
            multiplier.token_scales.fetch(arguments, place.token, lane, k_tile);
            multiplier.token_scales.spread(lane);
        }
#pragma unroll
        for (int s = 0; s < STRIPS; s++)
            multiplier.strips[s].read(arguments.weights, ring.weights(stage) + s * STRIP_BYTES, k_tile);
        multiplier.multiply_tile(ring.x(stage), lane);
    }

    DEVICE void multiply() {
        const Ring ring(warp);
        const Loader loader(arguments, place, warp, lane);
        start(ring, loader);
        int stage = 0, free_stage = STAGES - 1;
#pragma unroll 1
        for (int step = 0; has_steps_after(step); step++) {
            async_wait<STAGES - 2>();
            Ring::team_sync(); // this stage has arrived, and all have left the last one
            if (!has_steps_after(step + CLOSING_STEPS)) let_next_kernel_start();
            if (has_tile(step + STAGES - 1)) {
                loader.load_weights(ring, step + STAGES - 1, free_stage);
                loader.load_x(ring, step + STAGES - 1, free_stage);
            }
            async_commit();
            if (K_WARPS == 1 || has_tile(step)) multiply_tile(ring, step, stage);
            free_stage = stage;
            stage = stage + 1 == STAGES ? 0 : stage + 1;
        }
        if constexpr (LATE_PAIRS) start_pairs();
        multiplier.token_scales.read_for_rows<false>(arguments, place.token, lane);
#pragma unroll
        for (int s = 0; s < STRIPS; s++)
            total_strip(multiplier.sums[s], multiplier.strips[s], multiplier.token_scales, arguments.scalar, totals[s]);
    }

    DEVICE void store_partial(int s, int f, Fragment part) const {
        const int token = place.lane_token(lane) + f * 8, channel = pairs[s].channel;
#pragma unroll
        for (int t = 0; t < 2; t++)
            if (token + t < arguments.output.m && channel < arguments.output.n)
                global_store(partial_pair(arguments, place.rank, token + t, channel),
                             PartialPair{{part.at[t], part.at[2 + t]}});
    }

    DEVICE void store_own_sums() {
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
            if (arguments.order.split.value == 1) {
                pairs[s].aim(arguments.output, place.lane_token(lane));
                store_strip(arguments.output, pairs[s], totals[s]);
                continue;
            }
#pragma unroll
            for (int f = 0; f < FRAGMENTS; f++) store_partial(s, f, totals[s][f]);
        }
    }

    // The teams' sums meet in the ring's memory, and fragments are dealt round the teams to be added and stored.
    DEVICE void store_sums_of_teams() {
        constexpr int PARTS_BYTES = K_WARPS * FRAGMENT_BYTES;
        const SharedAddress parts = shared_base() + warp % N_WARPS * STRIPS * FRAGMENTS * PARTS_BYTES + lane * 16;
        block_sync();
#pragma unroll
        for (int i = 0; i < STRIPS * FRAGMENTS; i++)
            shared_store(parts + i * PARTS_BYTES + team * FRAGMENT_BYTES, totals[i / FRAGMENTS][i % FRAGMENTS]);
        block_sync();
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
#pragma unroll 1
            for (int f = (team + s * FRAGMENTS * (K_WARPS - 1)) % K_WARPS; f < FRAGMENTS; f += K_WARPS) {
                const Fragment total = add_parts(parts + (s * FRAGMENTS + f) * PARTS_BYTES, K_WARPS);
                pairs[s].aim(arguments.output, place.lane_token(lane) + f * 8);
                if (arguments.order.split.value > 1) store_partial(s, f, total);
                else store_fragment(arguments.output, pairs[s], total);
            }
        }
    }
};

KERNEL(qk_matmul_arguments, QK_THREADS, QK_RESIDENT_BLOCKS) {
    with_block_place(arguments, block_index(), [](const qk_matmul_arguments &own, const BlockPlace &place) {
        Warp warp(own, place);
        warp.multiply();
        if constexpr (K_WARPS == 1) warp.store_own_sums();
        else warp.store_sums_of_teams();
    });
}
