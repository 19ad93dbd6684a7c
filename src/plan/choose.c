/* Picks a plan without timing anything, from a model of the hardware and its correction. */
#include "base/integers.h"
#include "plan/correction.h"
#include "plan/estimate.h"
#include "plan/geometry.h"
#include "problem/packed.h"

#include <math.h>

enum { LEAST_ABREAST = 3, MOST_ABREAST = 4 };
/* A block of t teams has at most 1 / t of the depths. */
enum { MOST_TEAMS = 3, MOST_OF_A_TILING = QK_MAX_SPLIT * 2 * QK_MOST_WGMMA_RESIDENT };
_Static_assert(QK_MAX_TILINGS *MOST_OF_A_TILING <= QK_MAX_CANDIDATES, "every candidate has room");

/* With few tokens the next launch's gather should find room beside the blocks, or it holds up that launch's start.
 * Several of its blocks come to an SM that has only one of these. More than a third of the SM would cost
 * the ring more than it gains. */
static int room_for_gather(const qk_problem *problem, const qk_target *target, const qk_tiling *tiling, int resident) {
    const int64_t one = qk_gather_shared_bytes(problem) + QK_BLOCK_RESERVED_BYTES, most = target->shared_bytes / 3;
    if (!(problem->flags & QK_OP_ACT_ORDER) || tiling->tokens > QK_MOST_PREFETCHING_TOKENS || one > most) return 0;
    return (int)(resident == 1 ? most : one);
}

/* The deepest ring with which `resident` blocks share an SM. */
static int stages_for(const qk_problem *problem, const qk_packing *packing, const qk_target *target, qk_plan plan,
                      int resident) {
    plan.stages = 0;
    const int all =
        target->shared_bytes + QK_BLOCK_RESERVED_BYTES - room_for_gather(problem, target, &plan.tiling, resident);
    const int budget = all / resident - QK_BLOCK_RESERVED_BYTES;
    const int fixed = qk_shared_bytes(problem, packing, &plan); /* with no stages */
    plan.stages = 1;
    return (int)qk_min((budget - fixed) / (qk_shared_bytes(problem, packing, &plan) - fixed), QK_MAX_STAGES);
}

/* The same for every M and every card, so that K is always cut at the same places. */
static int invariant_split(const qk_problem *problem) {
    if (problem->backend == QK_BACKEND_MMA) return 1;
    const qk_packing packing = qk_packing_of(problem);
    return (int)qk_max(1, qk_min(qk_min(256 / packing.n_tiles, packing.k_tiles / 16), 4));
}

/* Appends the plan with each depth of ring that is valid and fills an SM. */
static int add_depths(const qk_problem *problem, const qk_target *target, int64_t m, qk_plan plan, qk_plan *plans,
                      int count) {
    const qk_packing packing = qk_packing_of(problem);
    const bool wgmma = qk_uses_wgmma(&plan.tiling);
    const int most_resident =
        wgmma ? qk_tiling_resident_blocks(problem, &packing, target, &plan.tiling) / plan.teams : 1;
    for (int resident = 1; resident <= most_resident; resident++) {
        const int stages = wgmma ? stages_for(problem, &packing, target, plan, resident) : plan.tiling.stages;
        if (stages == plan.stages) continue;
        plan.stages = stages;
        if (!qk_plan_fault(problem, target, &plan, m)) plans[count++] = plan;
    }
    return count;
}

/* After more, to split the last could save little, and the network, which has seen few such launches, expects much. */
enum { MOST_WHOLE_WAVES = 30 };

static bool suits_split(const qk_problem *problem, int sm_count, int64_t m, const qk_plan *plan,
                        int64_t enough_blocks) {
    if (problem->flags & QK_OP_BATCH_INVARIANT) return plan->split == invariant_split(problem);
    const int64_t tiles = qk_tile_count(problem, &plan->tiling, m), whole = qk_whole_places(problem, plan, sm_count, m);
    if (plan->split == 1) return true;
    return whole > 0 ? whole < tiles && whole <= (int64_t)MOST_WHOLE_WAVES * sm_count : tiles <= enough_blocks;
}

/* Appends the valid plans of one tiling. */
static int add_candidates(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m,
                          const qk_tiling *tiling, qk_plan *plans, int count) {
    const bool invariant = problem->flags & QK_OP_BATCH_INVARIANT;
    const int64_t enough_blocks = (int64_t)sm_count * (qk_tiling_is_persistent(problem, tiling) ? 2 : 4);
    const int64_t tiles = qk_tile_count(problem, tiling, m);
    for (int split = 1; split <= QK_MAX_SPLIT; split++) {
        if (!suits_split(problem, sm_count, m, &(qk_plan){*tiling, split, 0, 1}, enough_blocks)) continue;
        const bool with_teams =
            qk_tiling_has_teams(tiling) && !tiling->abreast && !invariant && tiles * split <= enough_blocks;
        for (int teams = 1; teams <= (with_teams ? MOST_TEAMS : 1); teams++)
            count = add_depths(problem, target, m, (qk_plan){*tiling, split, 0, teams}, plans, count);
    }
    return count;
}

/* Appends the plan that saves the busiest SMs half a tile, where that was seen to pay. Fewer teams cannot keep an SM
 * busy, and blocks of one team that fit beside a like launch gain more from their early start. */
static int add_abreast(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m,
                       const qk_tiling *tiling, qk_plan *plans, int count) {
    const qk_packing packing = qk_packing_of(problem);
    const int64_t tiles = qk_tile_count(problem, tiling, m), teams = qk_ceil_div(tiles, sm_count);
    const int resident = qk_tiling_resident_blocks(problem, &packing, target, tiling);
    if (teams < LEAST_ABREAST || teams > MOST_ABREAST || 2 * tiles <= (int64_t)resident * sm_count) return count;
    const qk_plan plan = {*tiling, 2, 0, (int)teams};
    if (qk_launched_blocks(problem, &plan, sm_count, m) > sm_count) return count;
    return add_depths(problem, target, m, plan, plans, count);
}

int qk_list_candidates(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m,
                       qk_plan plans[QK_MAX_CANDIDATES]) {
    qk_tiling_range tilings[QK_MAX_TILINGS];
    const int tiling_count = qk_list_tilings(problem, target, tilings);
    /* A plan must hold for its whole bucket. The last has no end, and offers any M the tilings of its top. */
    const int64_t top = qk_bucket_top(problem, qk_bucket_of(problem, m));
    int count = 0;
    for (int i = 0; i < tiling_count; i++) {
        const qk_tiling *tiling = &tilings[i].tiling;
        if (m < tilings[i].min_m || qk_min(m, top) > tilings[i].max_m) continue;
        if (tiling->abreast) count = add_abreast(problem, target, sm_count, qk_max(m, top), tiling, plans, count);
        else count = add_candidates(problem, target, sm_count, qk_max(m, top), tiling, plans, count);
    }
    return count;
}

/* The sweeps have hardly a launch that is longer, so the network's choices there would swing from fit to fit. */
enum { MOST_CORRECTED_MICROSECONDS = 1000 };

static qk_plan fastest(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m, int max_split,
                       const qk_plan *plans, int count) {
    double estimates[QK_MAX_CANDIDATES], lowest = INFINITY, best_time = INFINITY;
    int best = -1;
    for (int i = 0; i < count; i++) {
        const bool allowed = plans[i].split <= max_split || problem->flags & QK_OP_BATCH_INVARIANT;
        estimates[i] = allowed ? qk_estimate(problem, target, sm_count, &plans[i], m) : INFINITY;
        if (estimates[i] >= lowest) continue;
        best = i;
        lowest = estimates[i];
    }
    if (best < 0) return (qk_plan){0};
    if (problem->backend == QK_BACKEND_MMA || lowest > MOST_CORRECTED_MICROSECONDS) return plans[best];
    for (int i = 0; i < count; i++) {
        if (estimates[i] > qk_correction_reach * lowest) continue;
        const qk_demand demand = qk_demand_of(problem, target, sm_count, &plans[i], m);
        const double time = qk_corrected(&demand, estimates[i]);
        if (time >= best_time) continue;
        best = i;
        best_time = time;
    }
    return plans[best];
}

qk_plan qk_choose_plan(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m, int max_split) {
    qk_plan plans[QK_MAX_CANDIDATES];
    const int count = qk_list_candidates(problem, target, sm_count, m, plans);
    /* These are listed only where they win, and need no estimate. */
    for (int i = 0; i < count; i++)
        if (plans[i].tiling.abreast && plans[i].split <= max_split) return plans[i];
    return fastest(problem, target, sm_count, m, max_split, plans, count);
}

qk_plan qk_choose_for_tiling(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m, int max_split,
                             const qk_tiling *tiling) {
    qk_plan plans[MOST_OF_A_TILING];
    return fastest(problem, target, sm_count, m, max_split, plans,
                   add_candidates(problem, target, sm_count, m, tiling, plans, 0));
}
