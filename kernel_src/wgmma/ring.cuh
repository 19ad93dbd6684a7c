// The wgmma loop's shared memory, and a warp's way round it.
#pragma once
#include "decode/table.cuh"
#include "ptx/barrier.cuh"
#include "tiling.cuh"

// A stage holds a step of x, and a step of the weights of each 64 channels.
constexpr int BLOCK_TILES = BLOCK_STRIPS / QK_TILE_STRIPS, STEP_BYTES = STEP_TILES * TILE_BYTES;
constexpr int X_STAGE_BYTES = STEP_TILES * X_TILE_BYTES, W_STAGE_BYTES = BLOCK_TILES * STEP_BYTES;
constexpr bool LOW_TILES = TOKENS <= QK_MOST_PREFETCHING_TOKENS, COURIERS = QK_COURIERS;
constexpr bool PREFETCHES = LOW_TILES && (EXPERTS || BITS >= QK_LEAST_PREFETCHED_BITS);
// A swizzled row is at most 128 bytes, so a tile of 16-bit x is two slabs.
constexpr int SLABS = X_BYTES, SLAB_K = QK_TILE_K / SLABS, SLAB_BYTES = X_TILE_BYTES / SLABS;

// Two warpgroups use the tensor cores in turn, a step each. So one still multiplies when the other starts on its
// stores.
DEVICE constexpr bool takes_turns(int height) { return QK_TURNS && height >= QK_LEAST_TURN_TOKENS; }

// A block is one or more teams, each of N_WARPS consumers and a producer, with a ring of its own and a part of the
// block's K, or if abreast a place. In order: the code table; x's stages, which need 1024-byte alignment; the weights'
// stages; for each team, a full and an empty barrier for each stage and then its prefetcher's own; the barriers that
// the teams share; couriers' mailboxes; and, in a persistent block of experts, a notice for each stage.
struct Ring {
    SharedAddress start, weights_start, barriers, common;
    int stages;

    DEVICE Ring(int depth, int team, int teams) : stages(depth) {
        const SharedAddress all_x = shared_base() + TABLE_BYTES, all_weights = all_x + teams * depth * X_STAGE_BYTES;
        const SharedAddress all_barriers = all_weights + teams * depth * W_STAGE_BYTES;
        start = all_x + team * depth * X_STAGE_BYTES;
        weights_start = all_weights + team * depth * W_STAGE_BYTES;
        barriers = all_barriers + team * (depth + 2) * 16;
        common = all_barriers + teams * (depth + 2) * 16;
    }

    DEVICE SharedAddress x(int stage) const { return start + stage * X_STAGE_BYTES; }
    DEVICE SharedAddress weights(int stage) const { return weights_start + stage * W_STAGE_BYTES; }
    DEVICE SharedAddress full(int stage) const { return barriers + stage * 16; }
    DEVICE SharedAddress empty(int stage) const { return full(stage) + 8; }
    DEVICE SharedAddress probe_arrived() const { return full(stages); }
    DEVICE SharedAddress wait_ended() const { return full(stages) + 8; } // for earlier kernels
    DEVICE SharedAddress probe() const { return full(stages) + 16; }
    DEVICE SharedAddress parts_arrived() const { return common; }
    DEVICE SharedAddress table_filled() const { return common + 8; }
    DEVICE SharedAddress teams_done() const { return common + 16; }
    // Nothing waits for it. A first step has no stage to release and arrives here, which saves every step a test.
    DEVICE SharedAddress spare() const { return common + 24; }
    DEVICE SharedAddress turn(int warpgroup) const { return common + 32 + warpgroup * 8; }
    DEVICE SharedAddress order(int warpgroup) const { return common + 48 + warpgroup * 32; }
    DEVICE SharedAddress order_posted(int warpgroup) const { return order(warpgroup) + 16; }
    DEVICE SharedAddress order_taken(int warpgroup) const { return order(warpgroup) + 24; }
    DEVICE SharedAddress end() const { return order(COURIERS ? 2 : 0); }
    DEVICE SharedAddress notice(SharedAddress stage_full) const { return end() + (stage_full - barriers); }

    DEVICE void init_common_barriers(int teams) const {
        if constexpr (TABLE_BYTES > 0) barrier_init(table_filled(), N_WARPS * WARP);
        if (teams > 1) barrier_init(teams_done(), (teams - 1) * N_WARPS * WARP);
        barrier_init(spare(), MOST_ARRIVALS);
#pragma unroll
        for (int warpgroup = 0; takes_turns(TOKENS) && warpgroup < 2; warpgroup++) barrier_init(turn(warpgroup), 4);
    }

    DEVICE void init_mailbox(int warpgroup) const {
        barrier_init(order_posted(warpgroup), 4 * WARP);
        barrier_init(order_taken(warpgroup), 1);
    }

    // A warp's lanes would only take turns at this, so the team's consumer warps share the stages out.
    DEVICE void init_barriers(int warp) const {
#pragma unroll 1
        for (int stage = warp; stage < stages; stage += N_WARPS) {
            barrier_init(full(stage), 1);
            barrier_init(empty(stage), N_WARPS);
        }
    }
};

// K-major rows of 128 bytes, swizzled, with 1024 bytes from one group of 8 rows to the next.
DEVICE u64 x_descriptor(SharedAddress slab) { return 1ULL << 62 | 64ULL << 32 | 1ULL << 16 | (slab >> 4 & 0x3fff); }

// With few tokens every instruction of a step counts. So addresses are carried along, and one test finds both the
// ring's end and the last step. Double steps come to that end so often that they do better with no branch.
struct RingPosition {
    SharedAddress x, weights, full, stop;
    u64 descriptor; // of x
    u32 parity = 0;
    u32 turns = 0; // that its warpgroup has had
    int steps_after_stop;
    int steps_left, lap; // with double steps

    DEVICE explicit RingPosition(const Ring &ring) { move_to(ring, 0); }

    DEVICE SharedAddress empty() const { return full + 8; }
    DEVICE int stage(const Ring &ring) const { return (int)((full - ring.full(0)) / 16); }

    DEVICE void move_to(const Ring &ring, int stage) {
        x = ring.x(stage);
        descriptor = x_descriptor(x);
        weights = ring.weights(stage);
        full = ring.full(stage);
    }

    // After a persistent block's stores the compiler no longer knows that all lanes are at the same stage.
    DEVICE void agree_on_stage(const Ring &ring) {
        move_to(ring, warp_uniform(stage(ring)));
        parity = (u32)warp_uniform((int)parity);
        if constexpr (takes_turns(TOKENS)) turns = (u32)warp_uniform((int)turns);
    }

    // At least one.
    DEVICE void set_steps(const Ring &ring, int steps) {
        if constexpr (STEP_TILES > 1) {
            steps_left = steps;
            stop = warp_uniform((int)ring.full(ring.stages - 1));
            lap = warp_uniform(1 - ring.stages);
            return;
        }
        const int in_this_lap = smaller(steps, (int)((ring.full(ring.stages) - full) / 16));
        stop = full + in_this_lap * 16;
        steps_after_stop = steps - in_this_lap;
    }

    DEVICE bool advance_without_branch() {
        const bool at_end = full == stop;
        const int by = at_end ? lap : 1;
        x += by * X_STAGE_BYTES;
        descriptor = descriptor >> 32 << 32 | ((u32)descriptor + by * (X_STAGE_BYTES / 16));
        weights += by * W_STAGE_BYTES;
        full += by * 16;
        parity ^= at_end;
        return --steps_left != 0;
    }

    // False after the last of those steps.
    DEVICE bool advance(const Ring &ring) {
        if constexpr (STEP_TILES > 1) return advance_without_branch();
        x += X_STAGE_BYTES;
        descriptor += X_STAGE_BYTES / 16;
        weights += W_STAGE_BYTES;
        full += 16;
        if (full != stop) return true;
        if (full == ring.full(ring.stages)) {
            move_to(ring, 0);
            parity ^= 1;
        }
        if (steps_after_stop == 0) return false;
        set_steps(ring, steps_after_stop);
        return true;
    }

    DEVICE void skip_stage(const Ring &ring) {
        const bool last = stage(ring) + 1 == ring.stages;
        move_to(ring, last ? 0 : stage(ring) + 1);
        parity ^= last;
    }
};
