#include "plan/estimate.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "plan/geometry.h"
#include "problem/packed.h"

#include <math.h>

/* Microseconds, fitted to sweeps on an H100 so that they rank plans well. A step is 128 of K for a block's warps, and a
 * fragment 16 channels by 8 tokens. */
typedef struct costs {
    double start, block; /* for the launch, and for each later block in one place */
    double store;        /* for each fragment */
    double split, part;  /* more for the launch, and for each fragment, where blocks share K */
    /* What a step takes from its SM: for each strip, each strip and token, each token, and each KiB of weights. */
    double decode, tensor, x_load, weight_load;
    /* What it takes a warp alone: for the step, each of its strips, each strip and token, and a trip to memory. */
    double step, strip, strip_token, latency;
    double crowding, uneven; /* see load_of_busiest_sm */
} costs;

static const costs wgmma_costs = {.start = 1.6,
                                  .block = 2.4,
                                  .store = 0.0038,
                                  .split = 0.67,
                                  .part = 0.028,
                                  .decode = 0.032,
                                  .tensor = 0.00055,
                                  .x_load = 0.0016,
                                  .weight_load = 0.03,
                                  .step = 0.14,
                                  .strip = 0.056,
                                  .strip_token = 0.00017,
                                  .latency = 0.7,
                                  .crowding = 0.21,
                                  .uneven = 0.56};
static const costs mma_costs = {.start = 0.71,
                                .block = 0.65,
                                .store = 0.036,
                                .split = 1.6,
                                .part = 0.052,
                                .decode = 0.046,
                                .tensor = 0.00099,
                                .x_load = 0.0021,
                                .weight_load = 0.029,
                                .step = 0.062,
                                .strip = 0.051,
                                .strip_token = 0.00074,
                                .latency = 0.55,
                                .crowding = 0.17,
                                .uneven = 0.99};
static const double BYTES_A_MICROSECOND = 4.0e6, FINDING_AN_EXPERT = 1.7;
static const double A_STAGE = 0.044;
/* Blocks that start behind a gather are placed worse. */
static const double CROWDING_AFTER_A_GATHER = 2.2;
/* A cluster stays within one GPC, so those of more than two blocks leave some SMs, and some places, unused. */
static const double SMS_FOR_CLUSTERS = 0.88, PLACES_LOST_A_RANK = 1.2;

/* Two limits that are near each other cost more than either. */
static double slower(double a, double b) { return sqrt(sqrt(a * a * a * a + b * b * b * b)); }

/* Instructions for a strip's tile, against those of 4-bit integers in groups of 128. */
static double decoding_effort(const qk_problem *problem, const qk_packing *packing, const qk_tiling *tiling) {
    const int bits = qk_type_bits(packing->code), registers = 16 * packing->x_bytes;
    double each = bits == 8 ? 1.5 : 2.25;
    if (packing->x_bytes == 1) each = bits == 8 ? 0 : problem->activation == QK_E4M3 ? 8 : 3.5;
    else if (qk_type_is_table(packing->code)) each = bits == 8 ? 5 : bits == 4 ? 2 : 3;
    else if (packing->code == QK_E2M1) each = tiling->scale_on_sums ? 2.25 : 3.25;
    else if (qk_type_is_small_float(packing->code) && bits < 8) each = 5;
    if (packing->x_bytes == 2 && packing->tile_groups && !tiling->scale_on_sums) each += 1;
    const double for_sums = tiling->scale_on_sums ? (double)qk_max(packing->tile_groups, 1) * tiling->tokens / 2 : 0;
    const double for_scales = packing->group_bytes / 8.0 + (packing->scale_type == QK_LUT8 ? 50 : 0);
    return (30 + registers * each + for_sums + for_scales) / 138;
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

typedef struct step_times {
    double of_sm, alone;
} step_times;

static step_times time_step(const costs *cost, const qk_problem *problem, const qk_packing *packing,
                            const qk_plan *plan, double tile_tokens) {
    const qk_tiling *tiling = &plan->tiling;
    const double strips = tiling->strips * tiling->n_warps, tokens = tiling->tokens * packing->x_bytes / 2.0;
    const double effort = decoding_effort(problem, packing, tiling);
    const double computing = strips * slower(cost->decode * effort, cost->tensor * tokens);
    const double loading =
        cost->x_load * tile_tokens * packing->x_bytes / 2 + cost->weight_load * strips * packing->strip_bytes / 1024;
    const double in_turn = cost->step + tiling->strips * (cost->strip * effort + cost->strip_token * tokens);
    return (step_times){tiling->k_warps * plan->teams * slower(computing, loading),
                        slower(in_turn, cost->latency / (plan->stages - 1))};
}

/* In blocks. With dependent launch, blocks go to whichever SMs the previous kernel leaves first, and fill those up. So
 * a single wave that leaves places spare is more uneven than it need be. */
static double load_of_busiest_sm(const costs *cost, double mean, double places, double crowding) {
    const double most = ceil(mean), spare = fmax(fmin(places, 2 * most) - most, 0);
    return fmax(mean + cost->uneven * (most - mean), 1) + crowding * spare;
}

double qk_estimate(const qk_problem *problem, const qk_target *target, int sm_count, const qk_plan *plan, int64_t m) {
    const qk_tiling *tiling = &plan->tiling;
    const costs *cost = qk_uses_wgmma(tiling) ? &wgmma_costs : &mma_costs;
    const qk_packing packing = qk_packing_of(problem);
    const workload work = workload_of(problem, tiling, m);
    const step_times step = time_step(cost, problem, &packing, plan, work.tile_tokens);
    const double steps =
        (double)qk_ceil_div(qk_ceil_div(packing.k_tiles, plan->split), (int64_t)tiling->k_warps * plan->teams);
    const double fragments = tiling->strips * tiling->n_warps * tiling->tokens / 8.0;
    const double end =
        cost->store * fragments / plan->split + (plan->split > 1 ? cost->split + cost->part * fragments : 0);
    const bool persistent = plan->split == 1 && qk_tiling_is_persistent(problem, tiling);
    const double restart = end + (persistent ? 0 : cost->block + (problem->experts ? FINDING_AN_EXPERT : 0));

    const bool large_clusters = qk_uses_wgmma(tiling) && plan->split > 2;
    const double sms = sm_count * (large_clusters ? SMS_FOR_CLUSTERS : 1),
                 places = qk_wave_blocks(problem, target, plan, 1);
    const double wave = fmax(sms * places - (large_clusters ? PLACES_LOST_A_RANK * (plan->split - 1) : 0), 1);
    const double blocks = (double)qk_block_columns(problem, tiling) * work.row_tiles * plan->split;
    const double full_waves = ceil(blocks / wave) - 1;
    const double crowding = cost->crowding * (problem->flags & QK_OP_ACT_ORDER ? CROWDING_AFTER_A_GATHER : 1);
    const double load =
        load_of_busiest_sm(cost, (blocks - full_waves * wave) / sms, places, full_waves == 0 ? crowding : 0);
    const double busy = full_waves * slower(steps * step.alone + restart, steps * places * step.of_sm) +
                        steps * slower(step.alone, load * step.of_sm);

    /* The share of blocks that find room beside those of a like kernel, and fill their rings while it runs. */
    const double early = problem->experts || !target->has_overlap ? 0 : fmin(fmax(wave / blocks - 1, 0), 1);
    const double bytes = work.matrices * (double)packing.factors_at * (1 - early * fmin(plan->stages / steps, 1));
    return slower(busy, bytes / BYTES_A_MICROSECOND) + end + cost->start * (1 - early / 2) + A_STAGE * plan->stages;
}
