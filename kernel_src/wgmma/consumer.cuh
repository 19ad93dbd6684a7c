// A warp of the wgmma loop: it decodes one half of a tile while the tensor cores multiply the other.
#pragma once
#include "ptx/wgmma.cuh"
#include "wgmma/ring.cuh"

// K-major rows of 128 bytes, swizzled, with 1024 bytes from one group of 8 rows to the next.
DEVICE u64 x_descriptor(SharedAddress slab) { return 1ULL << 62 | 64ULL << 32 | 1ULL << 16 | (slab >> 4 & 0x3fff); }

struct Consumer {
    static constexpr int HALF_STEPS = TILE_STEPS / 2;
    Strip strips[STRIPS];
    u32 operands[2][STRIPS][HALF_STEPS][4];
    StripSums sums[STRIPS] = {};
    StripSums tile_sums[SCALE_TILE_SUMS ? STRIPS : 1] = {};
    float tile_scales[STRIPS][2] = {};

    // Among the block's strips. A warpgroup's four warps must share a tile.
    static DEVICE int strip_of(int warp, int s) { return (warp / 4 * STRIPS + s) * QK_TILE_STRIPS + warp % 4; }

    DEVICE void decode_half(int half) {
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
#pragma unroll
            for (int j = 0; j < HALF_STEPS; j++) decode(strips[s], half * HALF_STEPS + j, operands[half][s][j]);
#pragma unroll
            for (int i = 0; i < 4 * HALF_STEPS; i++) pin(operands[half][s][i / 4][i % 4]);
        }
    }

    DEVICE void multiply_half(int half, u64 x) {
        wgmma_fence();
#pragma unroll
        for (int j = 0; j < HALF_STEPS; j++) {
            const u64 x_step = x + (half * SLAB_BYTES + j * STEP_K * 2) / 16;
#pragma unroll
            for (int s = 0; s < STRIPS; s++) {
                if constexpr (!SCALE_TILE_SUMS) wgmma<ACTIVATION, true>(sums[s], operands[half][s][j], x_step);
                else if (half == 0 && j == 0) wgmma<ACTIVATION, false>(tile_sums[s], operands[half][s][j], x_step);
                else wgmma<ACTIVATION, true>(tile_sums[s], operands[half][s][j], x_step);
            }
        }
        wgmma_commit();
    }

    // Waits for every wgmma, after which `sums` is up to date.
    DEVICE void settle() {
        wgmma_wait<0>();
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
#pragma unroll
            for (int i = 0; i < 4 * FRAGMENTS; i++) {
                if constexpr (SCALE_TILE_SUMS) {
                    pin(tile_sums[s][i]);
                    sums[s][i] = fused_multiply_add(tile_sums[s][i], tile_scales[s][i / 2 % 2], sums[s][i]);
                }
                pin(sums[s][i]);
            }
        }
    }

    DEVICE void keep_tile_scales() {
#pragma unroll
        for (int i = 0; i < 2 * STRIPS; i++) tile_scales[i / 2][i % 2] = strips[i / 2].scale(0, i % 2);
    }

    DEVICE void run(const Ring &ring, int k_tiles, int warp, int lane) {
        RingPosition at;
        int previous_stage = 0;
        for (int step = 0; step < k_tiles; step++) {
            barrier_wait(ring.full(at.stage), at.parity);
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                strips[s].read(ring.weights(at.stage) + strip_of(warp, s) * STRIP_BYTES, lane);
            const u64 x = x_descriptor(ring.x(at.stage));
            decode_half(0);
            if constexpr (SCALE_TILE_SUMS) {
                settle();
                keep_tile_scales();
            }
            multiply_half(0, x);
            wgmma_wait<1>();
            // Only now has the last wgmma of the previous stage finished reading x.
            if (step > 0 && lane == 0) barrier_arrive(ring.empty(previous_stage));
            decode_half(1);
            multiply_half(1, x);
            wgmma_wait<1>();
            previous_stage = at.stage;
            at.advance(ring.stages);
        }
        settle();
#pragma unroll
        for (int s = 0; s < STRIPS; s++) apply_row_scale(strips[s], sums[s]);
    }
};
