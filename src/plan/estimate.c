#include "plan/estimate.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "plan/geometry.h"
#include "problem/packed.h"

#include <math.h>

/* Microseconds on an H100. A step is 128 of K for a block's warps, and a fragment 16 channels by 8 tokens. */
typedef struct costs {
    double block, store; /* for each block, and each fragment that it stores */
    double split, part;  /* the same, more, where blocks share K */
    double finish;       /* a second launch that adds the parts */
    /* What a step takes from its SM: for each strip, each strip and token, each token, and each KiB of weights. */
    double decode, tensor, x_load, weight_load;
    /* What it takes a warp alone: for the step, each of its strips, and each strip and token. */
    double step, strip, strip_token;
    double memory_latency;
    double crowding; /* how far an SM's spare places fill up; see blocks_on_busiest_sm */
    double bytes;    /* from memory in a microsecond */
} costs;

static const costs wgmma_costs = {.block = 1.0,
                                  .store = 0.012,
                                  .split = 0.56,
                                  .part = 0.026,
                                  .decode = 0.036,
                                  .tensor = 0.00065,
                                  .x_load = 0.001,
                                  .weight_load = 0.007,
                                  .step = 0.11,
                                  .strip = 0.13,
                                  .strip_token = 0.00029,
                                  .memory_latency = 0.79,
                                  .crowding = 0.57,
                                  .bytes = 4.3e6};
static const costs mma_costs = {.block = 1.3,
                                .store = 0.018,
                                .part = 0.02,
                                .finish = 2.0,
                                .decode = 0.032,
                                .tensor = 0.0011,
                                .x_load = 0.004,
                                .weight_load = 0.016,
                                .step = 0.1,
                                .strip = 0.12,
                                .strip_token = 0.0022,
                                .memory_latency = 0.8,
                                .bytes = 3.5e6};

/* Two limits that are near each other cost more than either. */
static double slower(double a, double b) { return cbrt(a * a * a + b * b * b); }

/* Instructions for a strip's tile, against those of 4-bit integers in groups of 128. */
static double decoding_effort(const qk_problem *problem, const qk_packing *packing, const qk_tiling *tiling) {
    const int bits = qk_type_bits(packing->code), registers = 16 * packing->x_bytes;
    double each = bits == 8 ? 1.5 : 2.25;
    if (packing->x_bytes == 1) each = bits == 8 ? 0 : problem->activation == QK_E4M3 ? 8 : 3.5;
    else if (qk_type_is_table(packing->code)) each = bits == 8 ? 7 : 3;
    else if (qk_type_is_small_float(packing->code) && bits < 8) each = 5;
    if (packing->x_bytes == 2 && packing->tile_groups && !tiling->scale_on_sums) each += 1;
    const double for_sums = tiling->scale_on_sums ? (double)qk_max(packing->tile_groups, 1) * tiling->tokens / 2 : 0;
    return (30 + registers * each + for_sums + packing->group_bytes / 8.0) / 138;
}

/* With dependent launch, blocks go to whichever SMs the previous kernel leaves first, and fill those up. So a launch
 * that leaves places spare is uneven. */
static double blocks_on_busiest_sm(const costs *cost, int64_t blocks, int64_t sms, int64_t places) {
    const int64_t even = qk_ceil_div(blocks, sms);
    return (double)even + cost->crowding * (double)(qk_min(places, 3 * even) - even);
}

double qk_estimate(const qk_problem *problem, const qk_target *target, int sm_count, const qk_plan *plan, int64_t m) {
    const bool wgmma = qk_uses_wgmma(&plan->tiling);
    const costs *cost = wgmma ? &wgmma_costs : &mma_costs;
    const qk_tiling *tiling = &plan->tiling;
    const qk_packing packing = qk_packing_of(problem);
    const double strips = tiling->strips * tiling->n_warps, fragments = strips * tiling->tokens / 8;
    const double tokens = tiling->tokens * packing.x_bytes / 2.0, effort = decoding_effort(problem, &packing, tiling);

    const double computing = strips * slower(cost->decode * effort, cost->tensor * tokens);
    const double loading = cost->x_load * tokens + cost->weight_load * strips * packing.strip_bytes / 1024;
    const double shared_step = tiling->k_warps * slower(computing, loading);
    const double lone_step = slower(cost->step + tiling->strips * (cost->strip * effort + cost->strip_token * tokens),
                                    cost->memory_latency / (plan->stages - 1));
    const double steps = (double)qk_ceil_div(qk_ceil_div(packing.k_tiles, plan->split), tiling->k_warps);
    const double ends = cost->block + cost->store * fragments / plan->split +
                        (plan->split > 1 ? cost->split + cost->part * fragments : 0);

    /* A cluster stays within one GPC, so large ones leave some SMs over. */
    const int64_t sms = wgmma && plan->split > 2 ? qk_max(1, sm_count * 10 / 11) : sm_count;
    const int64_t places = qk_min(qk_tiling_resident_blocks(problem, target, tiling),
                                  (target->shared_bytes + QK_BLOCK_RESERVED_BYTES) /
                                      (qk_shared_bytes(problem, plan) + QK_BLOCK_RESERVED_BYTES));
    const int64_t blocks = qk_block_count(problem, plan, m), full_waves = (blocks - 1) / (sms * places);
    const double last = full_waves ? (double)qk_ceil_div(blocks - full_waves * sms * places, sms)
                                   : blocks_on_busiest_sm(cost, blocks, sms, places);
    const double waves = (double)full_waves * (steps * slower(lone_step, (double)places * shared_step) + ends) +
                         steps * slower(lone_step, last * shared_step) + ends;
    return slower(waves, (double)packing.bytes / cost->bytes) + (plan->split > 1 ? cost->finish : 0);
}
