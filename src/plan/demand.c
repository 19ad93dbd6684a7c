#include "plan/demand.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "plan/geometry.h"
#include "problem/packed.h"

#include <math.h>

/* By the count of instructions. */
static double decoding_effort(const qk_problem *problem, const qk_packing *packing, const qk_tiling *tiling) {
    const int bits = qk_type_bits(packing->code), registers = 16 * packing->x_bytes;
    double each = bits == 8 ? 1.5 : 2.25;
    if (packing->x_bytes == 1) each = bits == 8 ? 0 : problem->activation == QK_E4M3 ? 7 : 3.5;
    else if (qk_type_is_table(packing->code)) each = bits == 8 ? 5 : bits == 4 ? 2 : bits == 3 ? 3 : 2.25;
    else if (packing->code == QK_E2M1) each = tiling->scale_on_sums ? 2.25 : 3.25;
    else if (qk_type_is_small_float(packing->code) && bits < 8) each = 5;
    if (packing->x_bytes == 2 && packing->tile_groups && !tiling->scale_on_sums) each += 1;
    const double for_sums = tiling->scale_on_sums ? (double)qk_max(packing->tile_groups, 1) * tiling->tokens / 2 : 0;
    const double for_scales = packing->group_bytes / 8.0 + (packing->scale_type == QK_LUT8 ? 50 : 0);
    const double for_the_ring = qk_step_tiles(problem, packing, tiling) > 1 ? 16 : 30;
    return (for_the_ring + registers * each + for_sums + for_scales) / 138;
}

/* What a launch is likely to hold, if every expert is as likely to be chosen. */
typedef struct workload {
    double matrices, row_tiles, tile_tokens;
} workload;

static workload workload_of(const qk_problem *problem, const qk_tiling *tiling, int64_t m) {
    if (!problem->experts)
        return (workload){1, (double)qk_block_rows(problem, tiling, m), qk_box_tokens(problem, tiling, m)};
    const double experts = (double)problem->experts, mean = (double)m / experts, spread = sqrt(2 * mean);
    const double touched = 1 - exp(-mean);
    const int64_t surely = (int64_t)(fmax(mean - 3 * spread, 0) / tiling->tokens);
    double tiles = touched + (double)surely;
    for (int64_t full = (surely + 1) * tiling->tokens; (double)full < mean + 3 * spread; full += tiling->tokens)
        tiles += erfc(((double)full + 0.5 - mean) / spread) / 2;
    return (workload){ceil(touched * experts - 0.1), fmin(ceil(tiles * experts - 0.1), (double)m), tiling->tokens};
}

/* Most of an expert's last tiles are multiplied at a lower height. */
static double mean_height(const qk_problem *problem, const qk_tiling *tiling, double row_tiles, int64_t m) {
    const double lowest = qk_lowest_height(problem, tiling);
    return fmin(fmax((double)m / row_tiles + lowest / 2, lowest), tiling->tokens);
}

/* A cluster stays within one GPC. Those of more than two blocks see an H100's 132 SMs as 124, in GPCs of 18, 18, 16,
 * ... 16 and 8. */
static int blocks_that_fit(int sm_count, int places, int cluster) {
    if (cluster <= 2) return sm_count * places;
    int clusters = 0;
    for (int left = sm_count - sm_count / 16, gpc = 0, size = 0; left > 0; left -= size, gpc++) {
        size = (int)qk_min(left, gpc < 2 ? 18 : 16);
        clusters += size * places / cluster;
    }
    return (int)qk_max(clusters, 1) * cluster;
}

static void spread_blocks(int sm_count, int places, int cluster, qk_demand *demand) {
    const double wave = blocks_that_fit(sm_count, places, cluster);
    demand->places = places;
    demand->wave = wave;
    demand->large_clusters = cluster > 2;
    demand->full_waves = ceil(demand->blocks / wave) - 1;
    const double last = demand->blocks - demand->full_waves * wave;
    int most = 1;
    while (blocks_that_fit(sm_count, most, cluster) < last) most++;
    demand->most = most;
    demand->mean = last * most / blocks_that_fit(sm_count, most, cluster);
    demand->room = fmin(fmax(wave / demand->blocks - 1, 0), 1);
}

static qk_loop loop_of(const qk_tiling *tiling) {
    if (!qk_uses_wgmma(tiling)) return tiling->k_warps > 2 ? QK_LOOP_MMA_TEAMS : QK_LOOP_MMA;
    if (tiling->tokens <= 16) return QK_LOOP_LOWEST_WGMMA;
    if (tiling->tokens <= 32) return QK_LOOP_LOW_WGMMA;
    return tiling->n_warps == 4 ? QK_LOOP_HIGH_WGMMA : QK_LOOP_WIDE_WGMMA;
}

qk_demand qk_demand_of(const qk_problem *problem, const qk_target *target, int sm_count, const qk_plan *plan,
                       int64_t m) {
    const qk_tiling *tiling = &plan->tiling;
    const qk_packing packing = qk_packing_of(problem);
    const workload work = workload_of(problem, tiling, m);
    const int strips = qk_tiling_strips(tiling), teams = tiling->k_warps * plan->teams;
    const int step_tiles = qk_step_tiles(problem, &packing, tiling);
    const int64_t steps = qk_ceil_div(qk_ceil_div(packing.k_tiles / step_tiles, plan->split), teams);
    qk_demand demand = {.loop = loop_of(tiling),
                        .sms = sm_count,
                        .blocks = (double)qk_block_columns(problem, tiling) * work.row_tiles * plan->split,
                        .columns = (double)qk_block_columns(problem, tiling),
                        .split = plan->split,
                        .teams = teams,
                        .stages = (plan->stages - 1) * step_tiles + 1,
                        .steps = (double)(steps * step_tiles),
                        .strips = strips,
                        .warp_strips = tiling->strips,
                        .effort = decoding_effort(problem, &packing, tiling),
                        .tokens = mean_height(problem, tiling, work.row_tiles, m) * packing.x_bytes / 2,
                        .x_kib = work.tile_tokens * QK_TILE_K * packing.x_bytes / 1024,
                        .weight_kib = strips * packing.strip_bytes / 1024.0,
                        .fragments = strips * tiling->tokens / 8.0,
                        .megabytes = work.matrices * (double)packing.factors_at / 1e6,
                        .x_megabytes = (double)m * (double)problem->k * packing.x_bytes / 1e6,
                        .persistent = qk_blocks_persist(problem, plan, sm_count, m),
                        .halves = qk_halves_last_wave(problem, plan, sm_count, m),
                        .experts = problem->experts > 0,
                        .gathered = problem->flags & QK_OP_ACT_ORDER,
                        .double_steps = step_tiles > 1,
                        .scales_sums = tiling->scale_on_sums,
                        .narrow_x = packing.x_bytes == 1};
    if (tiling->abreast) { /* for sweeps, which time the plans whose estimates are near the lowest */
        demand.blocks = (double)qk_launched_blocks(problem, plan, sm_count, m);
        demand.steps = packing.k_tiles * (teams - 1 + 1.0 / plan->split) / teams;
    }
    spread_blocks(sm_count, qk_sm_places(problem, &packing, target, plan), qk_uses_wgmma(tiling) ? plan->split : 1,
                  &demand);
    demand.early = target->has_overlap && !problem->experts ? demand.room : 0;
    const int64_t left = target->shared_bytes - qk_shared_bytes(problem, &packing, plan) - QK_BLOCK_RESERVED_BYTES;
    demand.shuts_out_gather = demand.gathered && demand.places == 1 && left < qk_gather_shared_bytes(problem);
    return demand;
}
