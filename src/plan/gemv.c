#include "plan/gemv.h"

#include "base/integers.h"

/* Rough figures for an H100, in microseconds. They only rank plans. */
static const double SM_BYTES_A_MICROSECOND = 24000;
static const double STEP_LATENCY = 1.1;
static const double CLUSTER_LATENCY = 0.3, CLUSTER_LATENCY_A_BLOCK = 0.02;
/* Memory idles while the last blocks end. Blocks that share SMs are placed unevenly, so each step adds to that tail.
 * Blocks with an SM each keep together after their first few steps. */
static const double TAIL_A_STEP = 0.5, TAIL_A_STEP_ALONE = 0.03, STEPS_TO_SETTLE = 4;
/* Reading is at full speed in contiguous runs of FULL_RUN_BYTES, and each further piece of one costs PIECE_COST. */
static const double FULL_RUN_BYTES = 256, PIECE_COST = 0.06;

static int64_t ceil_shift(int64_t count, int log2) { return (count + (INT64_C(1) << log2) - 1) >> log2; }

int64_t qk_gemv_n_blocks(const qk_gemv_shape *shape, qk_gemv_plan plan) {
    return ceil_shift(qk_ceil_div(shape->n, QK_GEMV_TILE), QK_GEMV_MOST_K_LANES_LOG2 - plan.k_lanes_log2);
}

int64_t qk_gemv_blocks(const qk_gemv_shape *shape, qk_gemv_plan plan) {
    return (shape->batch * qk_gemv_n_blocks(shape, plan)) << plan.split_log2;
}

bool qk_gemv_is_paired(const qk_gemv_shape *shape, qk_gemv_plan plan, int sm_count) {
    return shape->picked && plan.split_log2 <= 1 && qk_ceil_div(qk_gemv_blocks(shape, plan), sm_count) == 2;
}

static double slowdown_of_short_runs(const qk_gemv_shape *shape, qk_gemv_plan plan) {
    const bool rows_are_k = shape->layout == QK_GEMV_KN;
    const int lanes = rows_are_k ? QK_GEMV_THREADS >> plan.k_lanes_log2 : 1 << plan.k_lanes_log2;
    if (lanes * QK_GEMV_TILE >= (rows_are_k ? shape->n : shape->k)) return 1;
    const double run_bytes = lanes * QK_GEMV_TILE * 2;
    return 1 + PIECE_COST * fmax(FULL_RUN_BYTES / run_bytes - 1, 0);
}

/* A launch takes as long as its bytes do, or as its steps do one after another; then come its tail and its sums. */
static double estimate(const qk_gemv_shape *shape, qk_gemv_plan plan, int sm_count) {
    const int64_t blocks = qk_gemv_blocks(shape, plan);
    const double steps = (double)ceil_shift(qk_ceil_div(shape->k, QK_GEMV_TILE), plan.k_lanes_log2 + plan.split_log2);
    const double waves = fmax((double)blocks / (sm_count * QK_GEMV_RESIDENT_BLOCKS), 1);
    const double bytes = 2 * (double)shape->batch * (double)shape->n * (double)shape->k;
    const double reading = bytes * slowdown_of_short_runs(shape, plan) / (SM_BYTES_A_MICROSECOND * sm_count);
    const double uneven_steps = qk_gemv_is_paired(shape, plan, sm_count) ? 0
                                : blocks > sm_count                      ? steps
                                                                         : fmin(steps, STEPS_TO_SETTLE);
    const double tail = uneven_steps * TAIL_A_STEP + (steps - uneven_steps) * TAIL_A_STEP_ALONE;
    const double joining = plan.split_log2 ? CLUSTER_LATENCY + CLUSTER_LATENCY_A_BLOCK * (1 << plan.split_log2) : 0;
    return fmax(reading, waves * steps * STEP_LATENCY) + tail + joining;
}

qk_gemv_pace qk_gemv_pace_for(const qk_gemv_shape *shape, qk_gemv_plan plan, int sm_count, bool starts_early) {
    const int steps = shape->layout == QK_GEMV_NK && qk_gemv_blocks(shape, plan) > sm_count ? 2 : 1;
    return (qk_gemv_pace){.early_blocks = starts_early ? sm_count : 0,
                          .early_steps = steps,
                          .closing_steps = steps,
                          .tail_steps = qk_gemv_is_paired(shape, plan, sm_count) ? 4 : 0};
}

qk_gemv_plan qk_gemv_choose(const qk_gemv_shape *shape, int sm_count, int max_split) {
    qk_gemv_plan best = {QK_GEMV_LEAST_K_LANES_LOG2, 0}, plan;
    double least = HUGE_VAL;
    for (plan.split_log2 = 0; 1 << plan.split_log2 <= qk_min(max_split, QK_GEMV_MAX_SPLIT); plan.split_log2++) {
        for (plan.k_lanes_log2 = QK_GEMV_LEAST_K_LANES_LOG2; plan.k_lanes_log2 <= QK_GEMV_MOST_K_LANES_LOG2;
             plan.k_lanes_log2++) {
            const double time = estimate(shape, plan, sm_count);
            if (time >= least) continue;
            least = time;
            best = plan;
        }
    }
    return best;
}
