// To find an expert's tile takes long enough to idle the tensor cores. A persistent block's producer is some steps
// ahead and has time for it, so it leaves the consumers a notice of each place in that place's first stage.
#pragma once
#include "ptx/bulk_copy.cuh"
#include "wgmma/ring.cuh"

constexpr bool NOTICES = EXPERTS && QK_PERSISTENT;
static_assert(!NOTICES || (!QK_TEAMS && QK_PARTS_IN_RING), "notices lie where parts of sums would");

struct alignas(16) Notice {
    ExpertSpan rows; // empty after the last place
    int strip;

    // The stage's own arrival, by the same lane, publishes it.
    DEVICE void post(const Ring &ring, const RingPosition &at) const {
        barrier_wait(at.empty(), at.parity ^ 1);
        if (is_elected()) shared_store(ring.notice(at.full), *this);
    }

    static DEVICE void post_end(const Ring &ring, const RingPosition &at) {
        Notice{}.post(ring, at);
        if (is_elected()) barrier_arrive(at.full);
    }

    static DEVICE Notice receive(const Ring &ring, const RingPosition &at) {
        barrier_wait(at.full, at.parity);
        const Notice seen = shared_load<Notice>(ring.notice(at.full));
        return {{warp_uniform(seen.rows.expert), warp_uniform(seen.rows.first), warp_uniform(seen.rows.end)},
                warp_uniform(seen.strip)};
    }
};
