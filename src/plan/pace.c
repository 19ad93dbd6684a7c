/* Early loads gain where they fill the time in which memory idles between two launches. Else they only hold up the
 * last kernel's loads, or this one's first tile of x. The limits are measured on an H100. */
#include "plan/pace.h"

#include "base/integers.h"
#include "plan/geometry.h"

/* Of the whole launch: about what memory delivers in the time of one trip, and half of L2. */
enum { WINDOW_BYTES = 2 << 20, MOST_PREFETCHED_BYTES = 24 << 20 };
enum { LEAST_WINDOW = 2048, MOST_WINDOW = 12288, MOST_PREFETCHED_STEPS = 16 };
/* Where the best pace was seen to change: in a team's steps, a ring's stages, and the K of a gather. */
enum { SHORT_STEPS = 8, LONG_STEPS = 24, DEEP_RING = 8, LONG_GATHER_K = 8192 };

/* With few tokens the prefetcher does the rest more gently. More pays only for blocks that start one by one, as others
 * end, or that wait long. */
static int early_steps(const qk_problem *problem, const qk_plan *plan, int places, bool several_waves) {
    if (plan->tiling.tokens > QK_MOST_PREFETCHING_TOKENS) return places == 1 ? 2 : 4;
    if (problem->flags & QK_OP_ACT_ORDER && problem->k > LONG_GATHER_K) return 4;
    return plan->teams == 1 && places > 1 && (several_waves || plan->stages >= DEEP_RING) ? 4 : 2;
}

qk_pace qk_pace_of(const qk_problem *problem, const qk_packing *packing, const qk_target *target, const qk_plan *plan,
                   int64_t blocks, int sm_count) {
    const qk_tiling *tiling = &plan->tiling;
    const int places = qk_sm_places(problem, target, plan), wave = places * sm_count;
    /* A next kernel that starts before three quarters crowds its blocks onto the SMs that happen to be free. */
    qk_pace pace = {.early_blocks = wave,
                    .early_steps = (int)qk_min(plan->stages, early_steps(problem, plan, places, blocks > wave)),
                    .eighths = 6};
    if (sm_count == 0 || !qk_uses_wgmma(tiling) || tiling->tokens > QK_MOST_PREFETCHING_TOKENS) return pace;
    const int strips = (int)qk_min(blocks, wave) * plan->teams * qk_tiling_strips(tiling);
    const int window = WINDOW_BYTES / strips * QK_TILE_STRIPS / 128 * 128;
    pace.prefetched_steps = (int)qk_min(MOST_PREFETCHED_BYTES / (strips * packing->strip_bytes), MOST_PREFETCHED_STEPS);
    pace.window_bytes = (int)qk_min(qk_max(window, LEAST_WINDOW), MOST_WINDOW);
    /* Where a like launch fits beside this one it starts all at once, and needs only a few steps' notice. */
    const int steps = packing->k_tiles / (plan->split * plan->teams);
    if (steps <= SHORT_STEPS) pace.eighths = 4;
    else if (steps >= LONG_STEPS && 2 * blocks <= wave) pace.eighths = 7;
    return pace;
}
