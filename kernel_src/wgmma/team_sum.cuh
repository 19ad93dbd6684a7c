// Adds the sums of a block's teams, which split K, and leaves the totals with the first.
#pragma once
#include "sums.cuh"
#include "wgmma/ring.cuh"

// The warp counts within its team.
DEVICE void add_teams(const Ring &ring, int team, int teams, int warp, int lane, StripTotals (&totals)[STRIPS]) {
    constexpr int COUNT = STRIPS * FRAGMENTS, TEAM_BYTES = N_WARPS * COUNT * FRAGMENT_BYTES;
    const SharedAddress parts = ring.end() + warp * COUNT * FRAGMENT_BYTES + lane * 16;
    if (team > 0) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            shared_store(parts + (team - 1) * TEAM_BYTES + i * FRAGMENT_BYTES, totals[i / FRAGMENTS][i % FRAGMENTS]);
        return barrier_arrive(ring.teams_done());
    }
    barrier_wait(ring.teams_done(), 0);
#pragma unroll 1
    for (int other = 0; other < teams - 1; other++) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            add_part(totals[i / FRAGMENTS][i % FRAGMENTS], parts + other * TEAM_BYTES + i * FRAGMENT_BYTES);
    }
}
