/* Which kernels an op has. */
#include "base/integers.h"
#include "base/numbers.h"
#include "plan/geometry.h"
#include "problem/packed.h"

#define ANY_M QK_MAX_EXTENT

/* Kinds of op. Each kernel costs warm-up time, so each kind has only those that win somewhere. All but the last are
 * for Hopper. A wide layer has enough channels to fill the card without splitting K. One that is also vast has more
 * than three blocks of 64 for each SM, and runs long enough for their loads of x to count. One that is lumpy
 * has two to four of those and is bound by decoding, so half a block more on some SMs holds up the launch. */
enum { NARROW = 1, WIDE = 2, EXPERTS = 4, VAST = 8, LUMPY = 16, MMA_ONLY = 32, HOPPER = NARROW | WIDE | EXPERTS };
enum { WIDE_FROM = 8193, VAST_FROM = 3 * 8192 + 1, LEAST_VAST_K = 2048 };
enum { LUMPY_FROM = 2 * 8192 + 1, LUMPY_TO = 4 * 8192, LEAST_LUMPY_K = 2048 };

#define WGMMA(tokens_, strips_, n_warps_) .tokens = (tokens_), .strips = (strips_), .n_warps = (n_warps_), .k_warps = 1
/* `stages` is the most that helps; a target with less shared memory gets fewer. */
#define MMA(tokens_, n_warps_, k_warps_, stages_)                                                                      \
    .tokens = (tokens_), .strips = 2, .n_warps = (n_warps_), .k_warps = (k_warps_), .stages = (stages_)

/* By height. With few tokens the mma loop wins on Hopper too, as it starts sooner and splits K within a block.
 * The last of a height stands in for higher tiles, which one with teams abreast would do without bands. */
static const struct {
    qk_tiling_range range;
    int kinds;
} table[] = {
    {{{MMA(8, 1, 8, 3)}, 1, 8}, NARROW | MMA_ONLY},
    {{{MMA(8, 4, 1, 4)}, 1, 8}, EXPERTS},
    {{{WGMMA(8, 1, 4), .abreast = true}, 1, 8}, LUMPY},
    {{{WGMMA(8, 1, 4)}, 1, 8}, HOPPER},
    {{{MMA(16, 1, 8, 3)}, 1, 16}, MMA_ONLY},
    {{{MMA(16, 4, 1, 4)}, 1, 32}, EXPERTS | MMA_ONLY},
    {{{WGMMA(16, 1, 4), .abreast = true}, 9, 16}, LUMPY},
    {{{WGMMA(16, 1, 4)}, 1, 32}, HOPPER},
    {{{WGMMA(16, 1, 8)}, 1, 16}, VAST},
    {{{MMA(32, 4, 2, 4)}, 17, 128}, MMA_ONLY},
    {{{WGMMA(32, 1, 4), .abreast = true}, 17, 32}, LUMPY},
    {{{WGMMA(32, 1, 4)}, 17, 96}, NARROW | WIDE},
    {{{WGMMA(32, 1, 8)}, 17, 96}, WIDE | EXPERTS},
    {{{MMA(64, 4, 1, 3)}, 33, ANY_M}, MMA_ONLY},
    {{{MMA(64, 8, 1, 3)}, 33, ANY_M}, MMA_ONLY},
    {{{WGMMA(64, 1, 4)}, 33, 512}, HOPPER},
    {{{WGMMA(64, 2, 8)}, 33, 192}, WIDE},
    {{{WGMMA(96, 1, 4)}, 65, 1024}, NARROW},
    {{{MMA(128, 4, 1, 2)}, 65, ANY_M}, MMA_ONLY},
    {{{WGMMA(128, 1, 4)}, 65, 1024}, NARROW},
    {{{WGMMA(128, 1, 8)}, 65, ANY_M}, HOPPER},
    {{{WGMMA(192, 1, 8)}, 129, ANY_M}, HOPPER},
    {{{WGMMA(256, 1, 8)}, 129, ANY_M}, HOPPER},
};

/* The tall tiles of a thin layer are too few to fill the card. So these heights serve a narrow op beyond the table's M,
 * for as long as a launch has no more than this many tiles. With more they seldom win. */
static const struct { int tokens, most_tiles; } thin_limits[] = {{16, 16}, {32, 32}, {64, 256}};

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

/* A lane has 32 registers of weights in a tile to scale, or half the tokens for each group. e2m1 saves a multiply
 * more in fp16, and none in bf16. The wgmma loop would wait for each group's sums. */
static bool gains_from_scaling_sums(const qk_problem *problem, const qk_tiling *tiling) {
    const int groups = qk_packing_of(problem).tile_groups;
    const int saved = problem->weight != QK_E2M1 ? 32 : problem->activation == QK_F16 ? 64 : 0;
    return qk_may_scale_sums(problem) && groups * tiling->tokens <= saved && tiling->tokens * tiling->n_warps <= 128 &&
           (groups == 1 || !qk_uses_wgmma(tiling));
}

/* A large table leaves room for two blocks only if their rings are short, and else more warps must share it: as teams
 * where the op can have those. */
static void make_room_for_table(const qk_problem *problem, qk_tiling *tiling) {
    const qk_packing packing = qk_packing_of(problem);
    if (qk_table_bytes(problem, &packing) <= 16 << 10 || tiling->tokens > 16) return;
    const bool has_teams = !problem->experts && !(problem->flags & QK_OP_BATCH_INVARIANT);
    if (qk_uses_wgmma(tiling)) tiling->n_warps = has_teams ? tiling->n_warps : 8;
    else if (tiling->k_warps > 1 && tiling->tokens == 8) tiling->stages = 2;
}

static void shrink_mma_tiling(const qk_problem *problem, const qk_target *target, qk_tiling *tiling) {
    const qk_packing packing = qk_packing_of(problem);
    const int room = target->shared_bytes - qk_table_bytes(problem, &packing);
    if (problem->flags & QK_OP_BATCH_INVARIANT) tiling->k_warps = 1;
    /* Two blocks of four warps beat one of eight, but need Hopper's shared memory, and every last register. */
    if (tiling->tokens == 128 && (target->shared_bytes < 200 << 10 || problem->experts)) {
        tiling->tokens = 96;
        tiling->n_warps = 8;
    }
    while (tiling->k_warps > 1 && 3 * qk_stage_bytes(problem, &packing, tiling) > room) tiling->k_warps /= 2;
    /* The narrower of the tilings for any M is the last resort, so it shrinks until it fits. */
    if (tiling->n_warps == 4 && tiling->tokens <= 64 &&
        (2 * qk_stage_bytes(problem, &packing, tiling) > room || !qk_tiling_fits_registers(problem, target, tiling)))
        tiling->strips = 1;
    tiling->stages = (int)qk_max(1, qk_min(tiling->stages, room / qk_stage_bytes(problem, &packing, tiling)));
}

/* Beside the sums of several groups, two warpgroups have no room for 128 tokens' block scales, and two blocks of an
 * expert, or two strips that read their groups apart, none for 64. */
static void shrink_wgmma_tiling(const qk_problem *problem, qk_tiling *tiling) {
    const qk_packing packing = qk_packing_of(problem);
    const bool crowded = problem->x_scales == QK_X_SCALES_BLOCK && packing.tile_groups > 1;
    if (crowded && tiling->tokens == 128 && tiling->n_warps == 8) tiling->tokens = 96;
    if (crowded && tiling->tokens == 64 && (problem->experts || (packing.groups_apart && tiling->strips > 1)))
        tiling->tokens = 48;
}

/* False if the tiling cannot be made to suit the problem and the target. */
static bool adapt(const qk_problem *problem, const qk_target *target, qk_tiling *tiling) {
    const bool invariant = problem->flags & QK_OP_BATCH_INVARIANT;
    tiling->scale_on_sums = qk_must_scale_sums(problem) || (!invariant && gains_from_scaling_sums(problem, tiling));
    make_room_for_table(problem, tiling);
    if (qk_uses_wgmma(tiling)) shrink_wgmma_tiling(problem, tiling);
    else shrink_mma_tiling(problem, target, tiling);
    const qk_plan simplest = {*tiling, 1, qk_uses_wgmma(tiling) ? 2 : tiling->stages, 1};
    return qk_tiling_fits_registers(problem, target, tiling) && !qk_plan_fault(problem, target, &simplest, 1);
}

/* The busier experts get more than the mean, so a tile height is of use from half its range. */
static void spread_over_experts(int64_t experts, qk_tiling_range *range) {
    range->min_m = (range->min_m - 1) * experts / 2 + 1;
    range->max_m = qk_min(range->max_m * experts, ANY_M);
}

static void extend_for_thin_layer(const qk_problem *problem, qk_tiling_range *range) {
    const int64_t tokens = range->tiling.tokens, columns = qk_block_columns(problem, &range->tiling);
    for (size_t i = 0; i < QK_COUNT_OF(thin_limits); i++)
        if (thin_limits[i].tokens == tokens)
            range->max_m = qk_max(range->max_m, thin_limits[i].most_tiles / columns * tokens);
}

static int kind_of(const qk_problem *problem) {
    if (problem->backend == QK_BACKEND_MMA) return MMA_ONLY;
    if (problem->experts) return EXPERTS;
    if (problem->n < WIDE_FROM) return NARROW;
    if (problem->flags & QK_OP_BATCH_INVARIANT) return WIDE; /* where a vast layer's tiling is up to half slower */
    const bool narrow_codes = qk_has_narrow_codes(problem);
    /* Room for a gather would leave teams abreast too short a ring. */
    const bool lumpy = narrow_codes && !(problem->flags & QK_OP_ACT_ORDER) && problem->n >= LUMPY_FROM &&
                       problem->n <= LUMPY_TO && problem->k >= LEAST_LUMPY_K;
    /* Narrow codes in short groups are bound by decoding, not by x, and small blocks spread more evenly. */
    const bool vast =
        problem->n >= VAST_FROM && problem->k >= LEAST_VAST_K && !(narrow_codes && problem->group_size == 16);
    return WIDE | (vast ? VAST : 0) | (lumpy ? LUMPY : 0);
}

int qk_list_tilings(const qk_problem *problem, const qk_target *target, qk_tiling_range tilings[QK_MAX_TILINGS]) {
    int count = 0;
    for (size_t i = 0; i < QK_COUNT_OF(table) && count < QK_MAX_TILINGS; i++) {
        tilings[count] = table[i].range;
        if (problem->experts) spread_over_experts(problem->experts, &tilings[count]);
        if (kind_of(problem) == NARROW) extend_for_thin_layer(problem, &tilings[count]);
        if (!(table[i].kinds & kind_of(problem)) || !adapt(problem, target, &tilings[count].tiling)) continue;
        /* Adapting can make a tiling the same as the last. */
        if (count == 0 || !qk_tiling_equal(&tilings[count - 1].tiling, &tilings[count].tiling)) count++;
        else tilings[count - 1].max_m = qk_max(tilings[count - 1].max_m, tilings[count].max_m);
    }
    return count;
}
