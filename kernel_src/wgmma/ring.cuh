// The wgmma loop's shared memory, and the thread that fills it.
#pragma once
#include "decode/table.cuh"
#include "ptx/barrier.cuh"
#include "ptx/bulk_copy.cuh"
#include "ptx/overlap.cuh"
#include "tiling.cuh"

constexpr int BLOCK_TILES = BLOCK_STRIPS / QK_TILE_STRIPS, W_STAGE_BYTES = BLOCK_TILES * TILE_BYTES;
// A swizzled row is at most 128 bytes, so a tile of 16-bit x is two slabs.
constexpr int SLABS = X_BYTES, SLAB_K = QK_TILE_K / SLABS, SLAB_BYTES = X_TILE_BYTES / SLABS;

struct RingPosition {
    int stage = 0;
    u32 parity = 0;

    DEVICE void advance(int stages) {
        if (++stage < stages) return;
        stage = 0;
        parity ^= 1;
    }
};

// A block is one or more teams, each of N_WARPS consumers and a producer, with a part of the block's K and a ring of
// its own. In order: the code table; x's stages, which need 1024-byte alignment; the weights' stages; a full and an
// empty barrier for each; and the barriers that the teams share.
struct Ring {
    SharedAddress start, weights_start, barriers, common;
    int stages;

    DEVICE Ring(int depth, int team, int teams) : stages(depth) {
        const SharedAddress all_x = shared_base() + TABLE_BYTES, all_weights = all_x + teams * depth * X_TILE_BYTES;
        const SharedAddress all_barriers = all_weights + teams * depth * W_STAGE_BYTES;
        start = all_x + team * depth * X_TILE_BYTES;
        weights_start = all_weights + team * depth * W_STAGE_BYTES;
        barriers = all_barriers + team * depth * 16;
        common = all_barriers + teams * depth * 16;
    }

    DEVICE SharedAddress x(int stage) const { return start + stage * X_TILE_BYTES; }
    DEVICE SharedAddress weights(int stage) const { return weights_start + stage * W_STAGE_BYTES; }
    DEVICE SharedAddress full(int stage) const { return barriers + stage * 16; }
    DEVICE SharedAddress empty(int stage) const { return full(stage) + 8; }
    DEVICE SharedAddress parts_arrived() const { return common; }
    DEVICE SharedAddress table_filled() const { return common + 8; }
    DEVICE SharedAddress teams_done() const { return common + 16; }
    DEVICE SharedAddress end() const { return common + 32; }

    DEVICE void init_common_barriers(int teams) const {
        if constexpr (TABLE_BYTES > 0) barrier_init(table_filled(), N_WARPS * WARP);
        if (teams > 1) barrier_init(teams_done(), (teams - 1) * N_WARPS * WARP);
    }

    DEVICE void init_barriers(int lane) const {
        for (int stage = lane; stage < stages; stage += WARP) {
            barrier_init(full(stage), 1);
            barrier_init(empty(stage), N_WARPS);
        }
    }
};

// Its loop is as slow as a step of the smallest tiles, so all that can be is worked out beforehand.
struct Producer {
    const qk_matmul_arguments &arguments;
    const BlockPlace &place;
    const Ring &ring;
    const void *x_map;
    const char *tiles[BLOCK_TILES];
    u64 policy;
    int rows; // of x, in whole boxes
    int closing_step = (arguments.pace.eighths * place.k_tiles - 1) / 8;

    DEVICE Producer(const qk_matmul_arguments &given, const BlockPlace &given_place, const Ring &given_ring,
                    const void *map)
        : arguments(given), place(given_place), ring(given_ring), x_map(map),
          policy(l2_policy(given.order.band_tiles.value == 1)),
          rows(EXPERTS ? (given.output.m - place.token + given.box_tokens - 1) & -given.box_tokens : given.box_tokens) {
#pragma unroll
        for (int t = 0; t < BLOCK_TILES; t++) {
            const int strip = existing_strip(arguments.weights, place.strip + t * QK_TILE_STRIPS);
            tiles[t] = arguments.weights.tiles + strip_offset(strip, place.k_tile, arguments.weights.k_tiles);
        }
    }

    DEVICE void load_weights(int step, int stage) const {
        barrier_arrive_expecting(ring.full(stage), rows * X_ROW_BYTES + W_STAGE_BYTES);
#pragma unroll
        for (int t = 0; t < BLOCK_TILES; t++)
            bulk_copy(ring.weights(stage) + t * TILE_BYTES, tiles[t] + (u64)(u32)step * TILE_BYTES, TILE_BYTES,
                      ring.full(stage), policy);
    }

    // Other rows of the stage are left as they are: they reach only sums that are never stored.
    DEVICE void load_x(int step, int stage) const {
#pragma unroll 1
        for (int row = 0;; row += arguments.box_tokens) {
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++)
                tensor_copy(ring.x(stage) + slab * SLAB_BYTES + row * (X_ROW_BYTES / SLABS), x_map,
                            (place.k_tile + step) * QK_TILE_K + slab * SLAB_K, place.token + row, ring.full(stage));
            if (!EXPERTS || row + arguments.box_tokens >= rows) break;
        }
    }

    DEVICE void end_step(int step, RingPosition &at) const {
        if (step == closing_step) let_next_kernel_start();
        at.advance(ring.stages);
    }

    // Returns the steps that it loaded.
    DEVICE int start(RingPosition &at) const {
        const int ahead = starts_early(arguments) ? smaller(arguments.pace.early_steps, place.k_tiles) : 0;
#pragma unroll 1
        for (int step = 0; step < ahead; step++) load_weights(step, step);
        const int further = smaller(arguments.pace.prefetched_steps, place.k_tiles - ahead);
#pragma unroll
        for (int t = 0; t < BLOCK_TILES; t++)
            if (ahead > 0 && further > 0 && TOKENS <= 16)
                bulk_prefetch_to_l2(tiles[t] + (u32)(ahead * TILE_BYTES), further * TILE_BYTES);
        wait_for_earlier_kernels();
#pragma unroll 1
        for (int step = 0; step < ahead; step++) {
            load_x(step, step);
            end_step(step, at);
        }
        return ahead;
    }

    DEVICE void load_from(int first_step, RingPosition &at) const {
#pragma unroll 1
        for (int step = first_step; step < place.k_tiles; step++) {
            barrier_wait(ring.empty(at.stage), at.parity ^ 1); // which passes at once on the first way round
            load_weights(step, at.stage);
            load_x(step, at.stage);
            end_step(step, at);
        }
    }
};
