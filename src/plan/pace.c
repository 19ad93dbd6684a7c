/* Early loads gain where they fill the time in which memory idles between two launches. Else they only hold up the
 * last kernel's loads, or this one's first tile of x. The limits are measured on an H100 and an H200. */
#include "plan/pace.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "plan/geometry.h"

/* Of the whole launch: about what memory delivers in the time of one trip, and half of L2. */
enum { WINDOW_BYTES = 2 << 20, MOST_PREFETCHED_BYTES = 24 << 20 };
enum { LEAST_WINDOW = 2048, MOST_WINDOW = 12288, MOST_PREFETCHED_TILES = 16 };
/* Where the best pace was seen to change: in a team's tiles of K, a ring's, and the K of a gather. */
enum { SHORT_RUN = 8, LONG_RUN = 24, DEEP_RING = 8, LONG_GATHER_K = 8192 };
/* In tiles. A launch that waits for the last has memory to itself from its start, and so longer heads. */
enum { OVERLAPPED_HEAD = 2, LONGEST_HEAD = 4, SHALLOWEST_RING = 4, HELD_BACK_RING = 6, HELD_BACK_EARLY = 2 };

/* Experts gain from it even with the narrowest codes, by 0.5% at one token. */
static bool has_prefetcher(const qk_problem *problem) {
    return problem->experts || qk_type_bits(problem->weight) >= QK_LEAST_PREFETCHED_BITS;
}

/* With few tokens the prefetcher does the rest more gently. More pays only for blocks that start one by one, as others
 * end, or that wait long. */
static int early_tiles(const qk_problem *problem, const qk_plan *plan, int step_tiles, int places, bool several_waves) {
    const bool deep = plan->stages * step_tiles >= DEEP_RING;
    if (plan->tiling.tokens > QK_MOST_PREFETCHING_TOKENS) return places == 1 ? 2 : 4;
    if (problem->flags & QK_OP_ACT_ORDER && problem->k > LONG_GATHER_K) return 4;
    if (step_tiles > 1 && (deep || !has_prefetcher(problem))) return 4;
    return plan->teams == 1 && places > 1 && (several_waves || deep) ? 4 : 2;
}

/* Several teams that have an SM to themselves start late, and together. Narrow codes need few tiles on their way, and
 * more would only come before some team's first x. */
static void hold_back(const qk_problem *problem, const qk_plan *plan, int step_tiles, int places, qk_pace *pace) {
    if (places > 1 || plan->teams < 3 || !qk_has_narrow_codes(problem)) return;
    pace->stages = (int)qk_min(pace->stages, HELD_BACK_RING / step_tiles);
    pace->early_steps = (int)qk_min(pace->early_steps, HELD_BACK_EARLY / step_tiles);
}

static qk_heads heads_of(const qk_packing *packing, const qk_plan *plan, int64_t running_blocks, int64_t tiles) {
    /* Streams are evenly spaced, so the few tiles that teams abreast share count as whole. */
    const int64_t parts = plan->tiling.abreast ? 1 : qk_k_parts(plan);
    const int64_t of_a_block = (int64_t)plan->teams * qk_tiling_strips(&plan->tiling) / QK_TILE_STRIPS;
    return (qk_heads){.count = (unsigned)qk_min(packing->n_tiles * parts, running_blocks * of_a_block),
                      .of_a_block = (unsigned)of_a_block,
                      .spacing = (unsigned)qk_min(qk_ceil_div((int64_t)packing->k_tiles << 16, parts), UINT32_MAX),
                      .bytes =
                          (unsigned)(qk_min(tiles, packing->k_tiles / parts) * QK_TILE_STRIPS * packing->strip_bytes)};
}

/* Rings that ask for much more than memory has on its way only queue, and then SMs share it equally, however many
 * blocks each has. With just enough, blocks do, and all end together. */
static int stages_alone(const qk_plan *plan, int step_tiles, int64_t wave_tile_bytes) {
    if (plan->split > 1 && qk_tiling_parts_in_ring(&plan->tiling)) return plan->stages;
    const int64_t tiles = qk_max(qk_ceil_div(INT64_C(3) * WINDOW_BYTES, wave_tile_bytes), SHALLOWEST_RING);
    return (int)qk_min(qk_max(qk_ceil_div(tiles, step_tiles), 3), plan->stages);
}

qk_pace qk_pace_of(const qk_problem *problem, const qk_packing *packing, const qk_target *target, const qk_plan *plan,
                   int64_t blocks, int sm_count, bool overlap) {
    const qk_tiling *tiling = &plan->tiling;
    const int places = qk_sm_places(problem, packing, target, plan), wave = places * sm_count;
    const int step_tiles = qk_step_tiles(problem, packing, tiling);
    const int early = early_tiles(problem, plan, step_tiles, places, blocks > wave) / step_tiles;
    /* A next kernel that starts before three quarters crowds its blocks onto the SMs that happen to be free. */
    qk_pace pace = {.stages = plan->stages,
                    .early_blocks = overlap ? wave : 0,
                    .early_steps = (int)qk_min(plan->stages, early),
                    .eighths = 6};
    if (!qk_uses_wgmma(tiling) || tiling->tokens > QK_MOST_PREFETCHING_TOKENS) return pace;
    const int64_t running = qk_min(blocks, wave), strips = running * plan->teams * qk_tiling_strips(tiling);
    const int64_t wave_tile_bytes = strips * packing->strip_bytes;
    const int64_t head = qk_min(qk_ceil_div(INT64_C(2) * WINDOW_BYTES, wave_tile_bytes), LONGEST_HEAD);
    if (!overlap && !problem->experts) {
        pace.heads = heads_of(packing, plan, running, head);
        pace.stages = stages_alone(plan, step_tiles, wave_tile_bytes);
    }
    if (!overlap) return pace;
    hold_back(problem, plan, step_tiles, places, &pace);
    /* A launch that fits beside a like one starts long before its turn, and heads would only hold up the other. */
    const bool fits_beside = 2 * blocks <= wave;
    if (!problem->experts && (!fits_beside || problem->flags & QK_OP_ACT_ORDER))
        pace.heads = heads_of(packing, plan, running, qk_min(head, OVERLAPPED_HEAD));
    /* A block that has an SM to itself starts late, and has less time. */
    const int64_t window =
        qk_min(qk_max(WINDOW_BYTES / strips * QK_TILE_STRIPS / 128 * 128, LEAST_WINDOW), MOST_WINDOW);
    pace.window_bytes = (int)(places == 1 ? 2 * window : window);
    if (has_prefetcher(problem))
        pace.prefetched_tiles = (int)qk_min(MOST_PREFETCHED_BYTES / wave_tile_bytes, MOST_PREFETCHED_TILES);
    /* Where a like launch fits beside this one it starts all at once, and needs only a few steps' notice. */
    const int run = packing->k_tiles / qk_k_parts(plan);
    if (run <= SHORT_RUN) pace.eighths = 4;
    else if (run >= LONG_RUN && fits_beside) pace.eighths = 7;
    return pace;
}
