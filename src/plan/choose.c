/* Picks a plan without timing anything, from a model of the hardware. */
#include "base/integers.h"
#include "plan/estimate.h"
#include "plan/geometry.h"
#include "problem/packed.h"

#include <math.h>

/* The deepest ring with which `resident` blocks share an SM. */
static int stages_for(const qk_problem *problem, const qk_target *target, qk_plan plan, int resident) {
    plan.stages = 0;
    const int budget = (target->shared_bytes + QK_BLOCK_RESERVED_BYTES) / resident - QK_BLOCK_RESERVED_BYTES;
    const int fixed = qk_shared_bytes(problem, &plan); /* with no stages */
    plan.stages = 1;
    return (int)qk_min((budget - fixed) / (qk_shared_bytes(problem, &plan) - fixed), QK_MAX_STAGES);
}

/* The same for every M and every card, so that K is always cut at the same places. */
static int invariant_split(const qk_problem *problem) {
    if (problem->backend == QK_BACKEND_MMA) return 1;
    const qk_packing packing = qk_packing_of(problem);
    return (int)qk_max(1, qk_min(qk_min(256 / packing.n_tiles, packing.k_tiles / 16), 4));
}

/* Appends the valid plans of one tiling. */
static int add_candidates(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m,
                          const qk_tiling *tiling, qk_plan *plans, int count) {
    const bool invariant = problem->flags & QK_OP_BATCH_INVARIANT;
    const bool wgmma = qk_uses_wgmma(tiling);
    const int most_resident = wgmma ? (int)qk_min(qk_tiling_resident_blocks(problem, target, tiling), 6) : 1;
    const int64_t enough_blocks = (int64_t)sm_count * (qk_tiling_is_persistent(problem, tiling) ? 2 : 4);
    for (int split = 1; split <= QK_MAX_SPLIT; split++) {
        qk_plan plan = {*tiling, split, 0};
        const bool pointless = split > 1 && qk_block_count(problem, &plan, m) / split > enough_blocks;
        if (invariant ? split != invariant_split(problem) : pointless) continue;
        for (int resident = 1; resident <= most_resident; resident++) {
            const int stages = wgmma ? stages_for(problem, target, plan, resident) : tiling->stages;
            if (stages == plan.stages) continue;
            plan.stages = stages;
            if (!qk_plan_fault(problem, target, &plan, m)) plans[count++] = plan;
        }
    }
    return count;
}

int qk_list_candidates(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m,
                       qk_plan plans[QK_MAX_CANDIDATES]) {
    qk_tiling_range tilings[QK_MAX_TILINGS];
    const int tiling_count = qk_list_tilings(problem, target, tilings);
    const int64_t top =
        qk_max(m, qk_bucket_top(problem, qk_bucket_of(problem, m))); /* a plan must hold for its whole bucket */
    int count = 0;
    for (int i = 0; i < tiling_count; i++)
        if (m >= tilings[i].min_m && m <= tilings[i].max_m)
            count = add_candidates(problem, target, sm_count, top, &tilings[i].tiling, plans, count);
    return count;
}

static qk_plan fastest(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m, int max_split,
                       const qk_plan *plans, int count) {
    qk_plan best = {0};
    double best_time = INFINITY;
    for (int i = 0; i < count; i++) {
        if (plans[i].split > max_split && !(problem->flags & QK_OP_BATCH_INVARIANT)) continue;
        const double time = qk_estimate(problem, target, sm_count, &plans[i], m);
        if (time >= best_time) continue;
        best = plans[i];
        best_time = time;
    }
    return best;
}

qk_plan qk_choose_plan(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m, int max_split) {
    qk_plan plans[QK_MAX_CANDIDATES];
    return fastest(problem, target, sm_count, m, max_split, plans,
                   qk_list_candidates(problem, target, sm_count, m, plans));
}

qk_plan qk_choose_for_tiling(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m, int max_split,
                             const qk_tiling *tiling) {
    qk_plan plans[QK_MAX_CANDIDATES / QK_MAX_TILINGS];
    return fastest(problem, target, sm_count, m, max_split, plans,
                   add_candidates(problem, target, sm_count, m, tiling, plans, 0));
}
