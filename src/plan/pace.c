/* Early loads gain where they fill the time in which memory idles between two launches. Else they only hold up the
 * last kernel's loads, or this one's first tile of x. The limits are measured on an H100. */
#include "plan/pace.h"

#include "base/integers.h"
#include "plan/geometry.h"

/* Of the whole launch: about what memory delivers in the time of one trip, and half of L2. */
enum { WINDOW_BYTES = 2 << 20, MOST_PREFETCHED_BYTES = 24 << 20 };
enum { SHORT_STEPS = 8, MOST_PREFETCHED_STEPS = 16, LEAST_WINDOW = 2048, MOST_WINDOW = 12288 };

qk_pace qk_pace_of(const qk_problem *problem, const qk_packing *packing, const qk_target *target, const qk_plan *plan,
                   int64_t blocks, int sm_count) {
    const qk_tiling *tiling = &plan->tiling;
    const int places = qk_sm_places(problem, target, plan);
    /* A next kernel that starts before three quarters crowds its blocks onto the SMs that happen to be free. */
    qk_pace pace = {.early_blocks = places * sm_count, .early_steps = (int)qk_min(plan->stages, 4), .eighths = 6};
    if (places == 1 || (plan->teams > 1 && tiling->tokens <= QK_MOST_PREFETCHING_TOKENS)) pace.early_steps = 2;
    if (sm_count == 0 || !qk_uses_wgmma(tiling) || tiling->tokens > QK_MOST_PREFETCHING_TOKENS) return pace;
    const int tiles =
        (int)qk_min(blocks, pace.early_blocks) * plan->teams * tiling->strips * tiling->n_warps / QK_TILE_STRIPS;
    const int step_bytes = tiles * QK_TILE_STRIPS * packing->strip_bytes;
    pace.prefetched_steps = (int)qk_min(MOST_PREFETCHED_BYTES / step_bytes, MOST_PREFETCHED_STEPS);
    pace.window_bytes = (int)qk_min(qk_max(WINDOW_BYTES / tiles / 128 * 128, LEAST_WINDOW), MOST_WINDOW);
    if (packing->k_tiles <= SHORT_STEPS * plan->split * plan->teams) pace.eighths = 4;
    return pace;
}
