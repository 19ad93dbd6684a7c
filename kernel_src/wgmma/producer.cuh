// The warp that fills a ring. All its lanes keep count and one copies, as only then do addresses stay in the uniform
// registers that the copy engine reads.
#pragma once
#include "ptx/bulk_copy.cuh"
#include "ptx/overlap.cuh"
#include "wgmma/ring.cuh"

// A team's weights in global memory, as they follow each other along K.
struct WeightStream {
    const char *tiles[BLOCK_TILES];
    u64 policy;

    DEVICE WeightStream(const qk_matmul_arguments &arguments, const BlockPlace &place)
        : policy(l2_policy(arguments.order.band_tiles.value == 1)) {
#pragma unroll
        for (int t = 0; t < BLOCK_TILES; t++) {
            const int strip = existing_strip(arguments.weights, place.strip + t * QK_TILE_STRIPS);
            tiles[t] = arguments.weights.tiles + strip_offset(strip, place.k_tile, arguments.weights.k_tiles);
        }
    }

    DEVICE void advance() {
#pragma unroll
        for (const char *&tile : tiles) tile += STEP_BYTES;
    }
};

struct Producer {
    static constexpr int STEP_K = STEP_TILES * QK_TILE_K;
    const qk_matmul_arguments &arguments;
    const BlockPlace &place;
    const Ring &ring;
    const void *x_map;
    WeightStream stream = {arguments, place};
    // Of x, in whole boxes.
    int rows = EXPERTS ? (arguments.output.m - place.token + arguments.box_tokens - 1) & -arguments.box_tokens
                       : arguments.box_tokens;
    int k = place.k_tile * QK_TILE_K;
    // Of the step at which the next kernel may start.
    int closing_k = k + (arguments.pace.eighths * place.steps() - 1) / 8 * STEP_K;

    DEVICE void load_weights(SharedAddress to, SharedAddress full) const {
        barrier_arrive_expecting(full, STEP_TILES * rows * X_ROW_BYTES + W_STAGE_BYTES);
#pragma unroll
        for (int t = 0; t < BLOCK_TILES; t++)
            bulk_copy(to + t * STEP_BYTES, stream.tiles[t], STEP_BYTES, full, stream.policy);
    }

    // Other rows of the stage are left as they are: they reach only sums that are never stored.
    DEVICE void load_slabs(const RingPosition &at) const {
#pragma unroll 1
        for (int row = 0;; row += arguments.box_tokens) {
#pragma unroll
            for (int slab = 0; slab < STEP_TILES * SLABS; slab++)
                tensor_copy(at.x + slab * SLAB_BYTES + row * (X_ROW_BYTES / SLABS), x_map, k + slab * SLAB_K,
                            place.token + row, at.full);
            if (!EXPERTS || row + arguments.box_tokens >= rows) break;
        }
    }

    DEVICE void load_x(const RingPosition &at) const {
        if (STEP_TILES > 1 && rows == TOKENS)
            tensor_copy_planes(at.x, x_map, place.token, (int)((u32)k / SLAB_K), at.full);
        else load_slabs(at);
        if (k == closing_k) let_next_kernel_start();
    }

    // Returns the steps that it loaded.
    DEVICE int start(RingPosition &at) {
        const int ahead = starts_early(arguments) ? smaller(arguments.pace.early_steps, place.steps()) : 0;
#pragma unroll 1
        for (int step = 0; step < ahead; step++) {
            if (is_elected()) load_weights(ring.weights(step), ring.full(step));
            stream.advance();
        }
        wait_for_earlier_kernels();
        if (PREFETCHES && is_elected()) barrier_arrive(ring.wait_ended());
        if (ahead == 0) return 0;
        at.set_steps(ring, ahead);
#pragma unroll 1
        do {
            if (is_elected()) load_x(at);
            k += STEP_K;
        } while (at.advance(ring));
        return ahead;
    }

    DEVICE void load_from(int first_step, RingPosition &at) {
        if (first_step == place.steps()) return;
        at.set_steps(ring, place.steps() - first_step);
#pragma unroll 1
        do {
            // This passes at once on the first way round.
            if constexpr (QK_PERSISTENT) barrier_wait_asleep(at.empty(), at.parity ^ 1);
            else barrier_wait(at.empty(), at.parity ^ 1);
            if (is_elected()) {
                load_weights(at.weights, at.full);
                load_x(at);
            }
            stream.advance();
            k += STEP_K;
        } while (at.advance(ring));
    }
};
