// While a team waits for earlier kernels, one of its idle consumers brings its later weights into L2. A burst would
// hold up those kernels' last loads and this one's first x. So it asks for a window at a time, and for the next only
// once a probe of the last has come: it takes little of a busy memory's time, and all of an idle one's.
#pragma once
#include "wgmma/producer.cuh"

constexpr bool PREFETCHES = TOKENS <= QK_MOST_PREFETCHING_TOKENS;

struct Prefetcher {
    static constexpr int CONSUMER = 1; // among a team's warps
    int probes = 0;

    // False as soon as the team's first stage is full.
    DEVICE bool wait_for(const Ring &ring, const char *bytes, u64 policy) {
        barrier_arrive_expecting(ring.probe_arrived(), 16);
        bulk_copy(ring.probe(), bytes, 16, ring.probe_arrived(), policy);
        for (const u32 parity = probes++ & 1; !barrier_has_passed(ring.full(0), 0); pause_briefly())
            if (barrier_has_passed(ring.probe_arrived(), parity)) return true;
        return false;
    }

    DEVICE void run(const qk_matmul_arguments &arguments, const BlockPlace &place, const Ring &ring) {
        const qk_pace &pace = arguments.pace;
        const WeightStream stream(arguments, place);
        const int end = smaller(pace.early_steps + pace.prefetched_steps, place.k_tiles) * TILE_BYTES;
        if (is_elected()) {
#pragma unroll 1
            for (int at = pace.early_steps * TILE_BYTES; at < end; at += pace.window_bytes) {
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
