// While a team waits for earlier kernels, one of its idle consumers brings its later weights into L2. A burst would
// hold up those kernels' last loads and this one's first x. So it asks for a window at a time, and for the next only
// once a probe of the last has come: it takes little of a busy memory's time, and all of an idle one's.
#pragma once
#include "wgmma/producer.cuh"

// A block needs half a microsecond to find its place and set up its barriers, and memory need not idle that long.
DEVICE void prefetch_heads(const qk_matmul_arguments &arguments) {
    const qk_heads &heads = arguments.pace.heads;
    const u32 warp = warp_uniform((int)((u32)thread_index() / WARP)), stream = block_index() * heads.of_a_block + warp;
    if (warp < heads.of_a_block && stream < heads.count && is_elected())
        bulk_prefetch_to_l2(arguments.weights.tiles + ((u64)stream * heads.spacing >> 16) * TILE_BYTES, heads.bytes,
                            l2_policy(true));
}

struct Prefetcher {
    static constexpr int CONSUMER = 1; // among a team's warps
    int probes = 0;

    // False as soon as earlier kernels have ended, which leaves this warp time to get ready for x.
    DEVICE bool wait_for(const Ring &ring, const char *bytes, u64 policy) {
        barrier_arrive_expecting(ring.probe_arrived(), 16);
        bulk_copy(ring.probe(), bytes, 16, ring.probe_arrived(), policy);
        for (const u32 parity = probes++ & 1; !barrier_has_passed(ring.wait_ended(), 0); pause_briefly())
            if (barrier_has_passed(ring.probe_arrived(), parity)) return true;
        return false;
    }

    DEVICE void run(const qk_matmul_arguments &arguments, const BlockPlace &place, const Ring &ring) {
        const qk_pace &pace = arguments.pace;
        const WeightStream stream(arguments, place);
        const int early = pace.early_steps * STEP_TILES;
        const int end = smaller(early + pace.prefetched_tiles, place.k_tiles) * TILE_BYTES;
        if (is_elected()) {
#pragma unroll 1
            for (int at = early * TILE_BYTES; at < end; at += pace.window_bytes) {
                if (!wait_for(ring, stream.tiles[0] + at - 16, stream.policy)) break;
#pragma unroll
                for (const char *tile : stream.tiles)
                    bulk_prefetch_to_l2(tile + at, smaller(pace.window_bytes, end - at), stream.policy);
            }
        }
        warp_sync();
    }

    // A block must not end while a copy is on its way to it.
    DEVICE void finish(const Ring &ring) const {
        if (PREFETCHES && probes > 0) barrier_wait(ring.probe_arrived(), (probes - 1) & 1);
    }
};
