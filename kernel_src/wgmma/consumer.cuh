// A warp of the wgmma loop: it decodes part of a tile while the tensor cores multiply the part before.
#pragma once
#include "ptx/wgmma.cuh"
#include "sums.cuh"
#include "wgmma/ring.cuh"

// Among the block's strips. A warpgroup's four warps must share a tile.
DEVICE int strip_of(int warp, int s) { return (warp / 4 * STRIPS + s) * QK_TILE_STRIPS + warp % 4; }

struct Consumer {
    static_assert(STEP_TILES == 1 || SUM_RUNS <= 1, "a double step has at most one run a tile");
    static_assert(STEP_TILES == 1 || !takes_turns(TOKENS), "a turn is one tile");
    static constexpr int HALF = TILE_STEPS / 2, RUN = TILE_STEPS / GROUPS, AT_ONCE = smaller(RUN, HALF);
    const qk_matmul_arguments &arguments;
    const BlockPlace &place;
    const Ring &ring;
    RingPosition &at;
    int warp, lane; // the warp counts within its team

    SharedAddress to_release = ring.spare();
    Strip strips[STRIPS] = {};
    TokenScales token_scales = {};
    u32 operands[TILE_STEPS][STRIPS][4] = {};
    Product products[STRIPS][4 * FRAGMENTS] = {}; // of the last run, where sums are scaled
    RunScales run_scales[STRIPS] = {};

    template <int COUNT> DEVICE void decode_steps(int first) {
#pragma unroll
        for (int i = 0; i < COUNT * STRIPS; i++) {
            u32(&operand)[4] = operands[first + i / STRIPS][i % STRIPS];
            strips[i % STRIPS].decode(first + i / STRIPS, operand);
#pragma unroll
            for (int r = 0; r < 4; r++) pin(operand[r]);
        }
    }

    // The product of step `fresh` replaces what `into` held.
    template <int COUNT, class Sums> DEVICE void start_steps(int first, int fresh, Sums &into, int tile = 0) {
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < COUNT * STRIPS; i++) {
            const int step = first + i / STRIPS, s = i % STRIPS;
            const u64 x_step = at.descriptor + (tile * X_TILE_BYTES + step / 4 * SLAB_BYTES + step % 4 * 32) / 16;
            if (step == fresh) wgmma<ACTIVATION, false>(into[s], operands[step][s], x_step);
            else wgmma<ACTIVATION, true>(into[s], operands[step][s], x_step);
        }
        wgmma_commit();
    }

    template <class T, int SUMS> static DEVICE void finish_steps(T (&into)[STRIPS][SUMS]) {
        wgmma_wait<0>();
#pragma unroll
        for (int i = 0; i < STRIPS * SUMS; i++) pin(into[i % STRIPS][i / STRIPS]);
    }

    // Once the last wgmma that read the stage has ended.
    DEVICE void release_previous() const {
        if (lane == 0) barrier_arrive(to_release);
    }

    // `tile` counts within the stage.
    DEVICE void read_tile(int k_tile, int tile) {
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
            const int offset = STEP_TILES > 1 ? tile * TILE_BYTES : strip_of(warp, s) * STRIP_BYTES;
            strips[s].read(arguments.weights, at.weights + offset, k_tile, tile > 0);
        }
    }

    // Or ptxas would work out the strip's offset again in every step.
    DEVICE void prepare_double_steps() {
        static_assert(STEP_TILES == 1 || (STRIPS == 1 && !QK_PERSISTENT));
        at.weights += warp / 4 * STEP_BYTES + warp % 4 * STRIP_BYTES;
    }

    DEVICE void open_stage(int k_tile) {
        barrier_wait(at.full, at.parity);
        read_tile(k_tile, 0);
    }

    // False after the last.
    DEVICE bool close_stage() {
        to_release = at.empty();
        return at.advance(ring);
    }

    // The first warpgroup's first passes at once.
    DEVICE void wait_for_turn() { barrier_wait_asleep(ring.turn(warp / 4), (++at.turns + warp / 4) & 1); }

    DEVICE void hand_over() const {
        if (lane == 0) barrier_arrive(ring.turn(1 - warp / 4));
    }

    // Decodes a quarter of a tile while two others are multiplied. Double steps go by halves, to save waits.
    template <class T, int SUMS> DEVICE void add_tiles(T (&into)[STRIPS][SUMS]) {
        constexpr int PARTS = STEP_TILES > 1 ? 2 : 4, PART = TILE_STEPS / PARTS, HEIGHT = 2 * SUMS;
        constexpr bool IN_TURN = takes_turns(HEIGHT);
        // There is always a tile, but ptxas serialises the wgmmas of several heights if it knows that.
        bool more = SHORT_ROWS == 0 || place.k_tiles > 0;
#pragma unroll 1
        for (int k_tile = place.k_tile; more; k_tile += STEP_TILES) {
            open_stage(k_tile);
#pragma unroll
            for (int i = 0; i < STEP_TILES * PARTS; i++) {
                const int tile = i / PARTS, first = i % PARTS * PART;
                if (tile > 0 && first == 0) read_tile(k_tile + tile, tile);
                decode_steps<PART>(first);
                if (IN_TURN && i == 0) wait_for_turn();
                if (IN_TURN && i == PARTS - 1) hand_over();
                start_steps<PART>(first, -1, into, tile);
                wgmma_wait<PARTS / 2>();
                if (i == PARTS / 2 - 1) release_previous();
            }
            more = close_stage();
        }
        finish_steps(into);
    }

    // For a warpgroup that has no channels in the place. The producer and the other still wait for it at each step.
    DEVICE void pass_over_tiles() {
        at.agree_on_stage(ring);
        at.set_steps(ring, place.steps());
#pragma unroll 1
        do {
            barrier_wait_asleep(at.full, at.parity);
            if constexpr (takes_turns(TOKENS)) wait_for_turn();
            warp_sync(); // or a lane could miss a phase
            if constexpr (takes_turns(TOKENS)) hand_over();
            if (lane == 0) barrier_arrive(at.empty());
        } while (at.advance(ring));
    }

    DEVICE void add_last_run(StripSums (&sums)[STRIPS]) {
#pragma unroll
        for (int j = 0; j < STRIPS * 4 * FRAGMENTS; j++) {
            const int s = j % STRIPS, i = j / STRIPS;
            sums[s][i] = add_run(sums[s][i], products[s][i], run_scales[s], token_scales, i);
            pin(sums[s][i]);
        }
    }

    DEVICE int among_fetched(int k_tile) const { return (k_tile - place.k_tile) & (TokenScales::TILES - 1); }

    // Its first steps have been decoded.
    DEVICE void start_run(int run, int k_tile, int tile, StripSums (&sums)[STRIPS]) {
        finish_steps(products);
        if (run == 0 && tile == 0) release_previous();
        if (X_BLOCK_SCALES && run == 1 % GROUPS)
            token_scales.spread(lane, among_fetched(GROUPS == 1 ? k_tile - 1 : k_tile));
        if (X_BLOCK_SCALES && run == 0 && among_fetched(k_tile) == 0)
            token_scales.fetch(arguments, place.token, lane, k_tile);
        add_last_run(sums);
        start_steps<AT_ONCE>(run * RUN, run * RUN, products, tile);
#pragma unroll
        for (int s = 0; s < STRIPS; s++) run_scales[s] = strips[s].run_scales(run);
        if constexpr (RUN > HALF) {
            decode_steps<HALF>(HALF);
            start_steps<HALF>(HALF, -1, products, tile);
            wgmma_wait<1>();
        }
    }

    // A run's products join the sums only once the next run has been decoded, which hides the wait for them. That
    // wait starts the loop's body, as ptxas would lift it above any decoding that stood there before it.
    DEVICE void add_scaled_tiles(StripSums (&sums)[STRIPS]) {
        open_stage(place.k_tile);
        decode_steps<AT_ONCE>(0);
#pragma unroll 1
        for (int k_tile = place.k_tile;;) {
#pragma unroll
            for (int i = 0; i < STEP_TILES * SUM_RUNS; i++) {
                const int tile = i / GROUPS, run = i % GROUPS;
                if (tile > 0) read_tile(k_tile + tile, tile);
                if (i > 0) decode_steps<AT_ONCE>(run * RUN);
                start_run(run, k_tile + tile, tile, sums);
            }
            if (!close_stage()) break;
            open_stage(k_tile += STEP_TILES);
            decode_steps<AT_ONCE>(0);
        }
        finish_steps(products);
        if (X_BLOCK_SCALES && GROUPS == 1) token_scales.spread(lane, among_fetched(place.k_tile + place.k_tiles - 1));
        add_last_run(sums);
    }

    // Only the first COUNT fragments.
    template <int COUNT> DEVICE void multiply(Fragment (&totals)[STRIPS][COUNT]) {
        Sum sums[STRIPS][4 * COUNT] = {};
        token_scales.read_for_rows<true>(arguments, place.token, lane);
        if constexpr (QK_PERSISTENT) at.agree_on_stage(ring);
        at.set_steps(ring, place.steps());
        if constexpr (STEP_TILES > 1) prepare_double_steps();
        if constexpr (SUM_RUNS > 0) add_scaled_tiles(sums);
        else add_tiles(sums);
        if constexpr (QK_PERSISTENT) release_previous();
        token_scales.read_for_rows<false>(arguments, place.token, lane);
#pragma unroll
        for (int s = 0; s < STRIPS; s++) total_strip(sums[s], strips[s], token_scales, arguments.scalar, totals[s]);
    }
};
