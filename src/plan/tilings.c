/* Which kernels an op has. */
#include "base/integers.h"
#include "plan/geometry.h"

#define ANY_M QK_MAX_EXTENT

static const qk_tiling_range wgmma_tilings[] = {
    {{.tokens = 8, .strips = 1, .n_warps = 8, .k_warps = 1, .scale_on_sums = true}, 1, 8},
    {{.tokens = 16, .strips = 1, .n_warps = 4, .k_warps = 1, .scale_on_sums = true}, 1, 16},
    {{.tokens = 16, .strips = 1, .n_warps = 8, .k_warps = 1, .scale_on_sums = true}, 9, 16},
    {{.tokens = 32, .strips = 1, .n_warps = 4, .k_warps = 1}, 17, 96},
    {{.tokens = 64, .strips = 1, .n_warps = 4, .k_warps = 1}, 33, 512},
    {{.tokens = 64, .strips = 1, .n_warps = 8, .k_warps = 1}, 33, 512},
    {{.tokens = 128, .strips = 1, .n_warps = 4, .k_warps = 1}, 65, 1024},
    {{.tokens = 128, .strips = 1, .n_warps = 8, .k_warps = 1}, 65, ANY_M},
    {{.tokens = 128, .strips = 2, .n_warps = 8, .k_warps = 1}, 65, ANY_M},
    {{.tokens = 256, .strips = 1, .n_warps = 8, .k_warps = 1}, 129, ANY_M},
};

/* `stages` is the most that helps; a target with less shared memory gets fewer. */
static const qk_tiling_range mma_tilings[] = {
    {{.tokens = 8, .strips = 2, .n_warps = 1, .k_warps = 8, .stages = 3, .scale_on_sums = true}, 1, 8},
    {{.tokens = 16, .strips = 2, .n_warps = 2, .k_warps = 4, .stages = 4, .scale_on_sums = true}, 9, 16},
    {{.tokens = 32, .strips = 2, .n_warps = 4, .k_warps = 2, .stages = 4}, 17, 96},
    {{.tokens = 64, .strips = 2, .n_warps = 4, .k_warps = 1, .stages = 4}, 33, ANY_M},
    {{.tokens = 64, .strips = 2, .n_warps = 8, .k_warps = 1, .stages = 3}, 33, ANY_M},
    {{.tokens = 128, .strips = 2, .n_warps = 8, .k_warps = 1, .stages = 3}, 65, ANY_M},
};

qk_status qk_choose_backend(qk_problem *problem, const qk_target *target) {
    const bool f16_sums = problem->flags & QK_OP_F16_ACCUMULATE;
    if (problem->backend == QK_BACKEND_DEFAULT && (!target->has_wgmma || f16_sums)) problem->backend = QK_BACKEND_MMA;
    if (problem->backend == QK_BACKEND_DEFAULT && problem->flags & QK_OP_BATCH_INVARIANT)
        problem->backend = QK_BACKEND_WGMMA;
    if (problem->backend == QK_BACKEND_WGMMA && !target->has_wgmma)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "backend wgmma needs sm_90a, and the target is %s: use mma", target->name);
    if (problem->backend == QK_BACKEND_WGMMA && f16_sums)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "backend wgmma has no fp16 accumulation: use mma");
    if (problem->activation == QK_E4M3 && target->capability < 89)
        return QK_FAIL(QK_ERR_UNSUPPORTED,
                       "activation e4m3 needs sm_89 or newer, and the target is %s: use f16 or int8", target->name);
    return QK_OK;
}

/* False if the tiling cannot be made to suit the problem and the target. */
static bool adapt(const qk_problem *problem, const qk_target *target, qk_tiling *tiling) {
    const bool invariant = problem->flags & QK_OP_BATCH_INVARIANT;
    tiling->scale_on_sums =
        qk_must_scale_sums(problem) || (tiling->scale_on_sums && !invariant && qk_may_scale_sums(problem));
    if (!qk_uses_wgmma(tiling)) {
        const int room = target->shared_bytes - qk_table_bytes(problem);
        if (invariant) tiling->k_warps = 1;
        while (tiling->k_warps > 1 && 3 * qk_stage_bytes(problem, tiling) > room) tiling->k_warps /= 2;
        /* The narrower of the tilings for any M is the last resort, so it shrinks until it fits. */
        if (tiling->n_warps == 4 &&
            (2 * qk_stage_bytes(problem, tiling) > room || !qk_tiling_fits_registers(problem, tiling)))
            tiling->strips = 1;
        tiling->stages = (int)qk_min(tiling->stages, room / qk_stage_bytes(problem, tiling));
    }
    const qk_plan simplest = {*tiling, 1, qk_uses_wgmma(tiling) ? 2 : tiling->stages};
    return qk_tiling_fits_registers(problem, tiling) && !qk_plan_fault(problem, target, &simplest, 1);
}

/* The busier experts get more than the mean, so a tile height is of use from half its range. */
static void spread_over_experts(int64_t experts, qk_tiling_range *range) {
    range->min_m = (range->min_m - 1) * experts / 2 + 1;
    range->max_m = qk_min(range->max_m * experts, ANY_M);
}

int qk_list_tilings(const qk_problem *problem, const qk_target *target, qk_tiling_range tilings[QK_MAX_TILINGS]) {
    _Static_assert(QK_COUNT_OF(wgmma_tilings) <= QK_MAX_TILINGS && QK_COUNT_OF(mma_tilings) <= QK_MAX_TILINGS, "room");
    const bool wgmma = problem->backend != QK_BACKEND_MMA;
    const qk_tiling_range *table = wgmma ? wgmma_tilings : mma_tilings;
    const size_t rows = wgmma ? QK_COUNT_OF(wgmma_tilings) : QK_COUNT_OF(mma_tilings);
    int count = 0;
    for (size_t i = 0; i < rows; i++) {
        tilings[count] = table[i];
        if (problem->experts) spread_over_experts(problem->experts, &tilings[count]);
        if (adapt(problem, target, &tilings[count].tiling)) count++;
    }
    return count;
}
