// A warp of the wgmma loop: it decodes one half of a tile while the tensor cores multiply the other.
#pragma once
#include "ptx/wgmma.cuh"
#include "sums.cuh"
#include "wgmma/ring.cuh"

// K-major rows of 128 bytes, swizzled, with 1024 bytes from one group of 8 rows to the next.
DEVICE u64 x_descriptor(SharedAddress slab) { return 1ULL << 62 | 64ULL << 32 | 1ULL << 16 | (slab >> 4 & 0x3fff); }

struct Consumer {
    static constexpr int HALF = TILE_STEPS / 2;
    const qk_matmul_arguments &arguments;
    const BlockPlace &place;
    const Ring &ring;
    int warp, lane;

    Strip strips[STRIPS] = {};
    TokenScales token_scales = {};
    u32 operands[TILE_STEPS][STRIPS][4] = {};
    StripSums sums[STRIPS] = {};
    Product products[STRIPS][4 * FRAGMENTS] = {}; // of a run, where sums are scaled

    // Among the block's strips. A warpgroup's four warps must share a tile.
    DEVICE int strip_of(int s) const { return (warp / 4 * STRIPS + s) * QK_TILE_STRIPS + warp % 4; }

    // Decodes COUNT steps and starts to multiply them. The product of step `fresh` replaces what `into` held.
    template <int COUNT, class Sums> DEVICE void start_steps(int first, int fresh, u64 x, Sums &into) {
#pragma unroll
        for (int i = 0; i < COUNT * STRIPS; i++) {
            u32(&operand)[4] = operands[first + i / STRIPS][i % STRIPS];
            strips[i % STRIPS].decode(first + i / STRIPS, operand);
#pragma unroll
            for (int r = 0; r < 4; r++) pin(operand[r]);
        }
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < COUNT * STRIPS; i++) {
            const int step = first + i / STRIPS, s = i % STRIPS;
            const u64 x_step = x + (step / 4 * SLAB_BYTES + step % 4 * 32) / 16;
            if (step == fresh) wgmma<ACTIVATION, false>(into[s], operands[step][s], x_step);
            else wgmma<ACTIVATION, true>(into[s], operands[step][s], x_step);
        }
        wgmma_commit();
    }

    template <class Sums> static DEVICE void finish_steps(Sums &into) {
        wgmma_wait<0>();
#pragma unroll
        for (int i = 0; i < STRIPS * 4 * FRAGMENTS; i++) pin(into[i % STRIPS][i / STRIPS]);
    }

    DEVICE void release(int stage) const {
        if (lane == 0) barrier_arrive(ring.empty(stage));
    }

    // Leaves the second half running.
    template <class Sums> DEVICE void add_tile(u64 x, int previous_stage, Sums &into) {
        start_steps<HALF>(0, -1, x, into);
        wgmma_wait<1>();
        // Only now has the last wgmma of the previous stage finished reading x.
        if (previous_stage >= 0) release(previous_stage);
        start_steps<HALF>(HALF, -1, x, into);
        // Bytes need no decoding, so the compiler makes the codes' registers the operands, and would load the next
        // tile into them while they are in use.
        constexpr bool UNDECODED = X_BYTES == 1 && BITS == 8;
        wgmma_wait<UNDECODED ? 0 : 1>();
    }

    // Other warpgroups keep the tensor cores busy while this one scales.
    DEVICE void add_scaled_tile(u64 x, int stage) {
        constexpr int RUN = TILE_STEPS / GROUPS, AT_ONCE = smaller(RUN, HALF);
#pragma unroll
        for (int run = 0; run < SUM_RUNS; run++) {
#pragma unroll
            for (int j = 0; j < RUN; j += AT_ONCE) start_steps<AT_ONCE>(run * RUN + j, run * RUN, x, products);
            finish_steps(products);
            if (run == SUM_RUNS - 1) release(stage);
#pragma unroll
            for (int j = 0; j < STRIPS * 4 * FRAGMENTS; j++) {
                const int s = j % STRIPS, i = j / STRIPS;
                sums[s][i] = add_run(sums[s][i], products[s][i], strips[s], run, token_scales, i);
            }
        }
    }

    DEVICE void multiply(StripTotals (&totals)[STRIPS]) {
        token_scales.read_for_rows<true>(arguments, place.lane_token(lane));
        RingPosition at;
        int previous_stage = -1;
#pragma unroll 1
        for (int k_tile = place.k_tile; k_tile < place.k_tile + place.k_tiles; k_tile++) {
            if constexpr (X_BLOCK_SCALES) token_scales.read(arguments, place.lane_token(lane), k_tile);
            barrier_wait(ring.full(at.stage), at.parity);
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                strips[s].read(arguments.weights, ring.weights(at.stage) + strip_of(s) * STRIP_BYTES, k_tile);
            if constexpr (SUM_RUNS > 0) add_scaled_tile(x_descriptor(ring.x(at.stage)), at.stage);
            else add_tile(x_descriptor(ring.x(at.stage)), previous_stage, sums);
            previous_stage = at.stage;
            at.advance(ring.stages);
        }
        if constexpr (SUM_RUNS == 0) finish_steps(sums);
        token_scales.read_for_rows<false>(arguments, place.lane_token(lane));
#pragma unroll
        for (int s = 0; s < STRIPS; s++) total_strip(sums[s], strips[s], token_scales, arguments.scalar, totals[s]);
    }
};
