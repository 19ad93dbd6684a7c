#include "plan/gemv.h"

#include "base/integers.h"
#include "kernel_src/gemv/arguments.h"

/* Rough figures for an H100, in microseconds. They only rank plans. */
static const double SM_BYTES_A_MICROSECOND = 24000;
static const double LOAD_LATENCY = 0.8;
static const double STEP_DRIFT = 0.04; /* blocks drift apart as they run, so long ones end raggedly */
static const double BLOCK_COST = 0.03; /* to its SM */
static const double CLUSTER_LATENCY = 0.4, CLUSTERED_BLOCK_COST = 0.08;
/* A run of contiguous bytes is read as if it were longer by RUN_COST / its length, so short ones waste the most. */
static const double RUN_COST = 320;

static int64_t ceil_shift(int64_t count, int log2) { return (count + (INT64_C(1) << log2) - 1) >> log2; }

int64_t qk_gemv_n_blocks(const qk_gemv_shape *shape, qk_gemv_plan plan) {
    return ceil_shift(qk_ceil_div(shape->n, QK_GEMV_TILE), QK_GEMV_MOST_K_LANES_LOG2 - plan.k_lanes_log2);
}

int64_t qk_gemv_blocks(const qk_gemv_shape *shape, qk_gemv_plan plan) {
    return (shape->batch * qk_gemv_n_blocks(shape, plan)) << plan.split_log2;
}

static double slowdown_of_short_runs(const qk_gemv_shape *shape, qk_gemv_plan plan) {
    const bool rows_are_k = shape->layout == QK_GEMV_KN;
    const int lanes = rows_are_k ? QK_GEMV_THREADS >> plan.k_lanes_log2 : 1 << plan.k_lanes_log2;
    if (lanes * QK_GEMV_TILE >= (rows_are_k ? shape->n : shape->k)) return 1;
    const double run_bytes = lanes * QK_GEMV_TILE * 2;
    return 1 + RUN_COST / (run_bytes * run_bytes);
}

/* Blocks run in waves. A wave takes as long as its bytes do, or as a block's loads do one after another. */
static double estimate(const qk_gemv_shape *shape, qk_gemv_plan plan, int sm_count, int64_t wave) {
    const int64_t blocks = qk_gemv_blocks(shape, plan);
    const int64_t whole_waves = blocks / wave, rest = blocks % wave;
    const double steps = (double)ceil_shift(qk_ceil_div(shape->k, QK_GEMV_TILE), plan.k_lanes_log2 + plan.split_log2);
    const double bytes = 2 * (double)shape->batch * (double)shape->n * (double)shape->k;
    const double reading = bytes * slowdown_of_short_runs(shape, plan) / SM_BYTES_A_MICROSECOND / (double)blocks;
    const double each = (reading + (plan.split_log2 ? CLUSTERED_BLOCK_COST : BLOCK_COST)) / sm_count;
    const double alone = steps * LOAD_LATENCY;
    return (double)whole_waves * fmax((double)wave * each, alone) + (rest ? fmax((double)rest * each, alone) : 0) +
           steps * STEP_DRIFT + (plan.split_log2 ? CLUSTER_LATENCY : 0);
}

qk_gemv_plan qk_gemv_choose(const qk_gemv_shape *shape, const qk_target *target, int sm_count, int max_split) {
    const int64_t wave = sm_count * qk_min(QK_GEMV_RESIDENT_BLOCKS, target->shared_bytes / QK_GEMV_SHARED_BYTES);
    qk_gemv_plan best = {QK_GEMV_LEAST_K_LANES_LOG2, 0}, plan;
    double least = HUGE_VAL;
    for (plan.split_log2 = 0; 1 << plan.split_log2 <= qk_min(max_split, QK_GEMV_MAX_SPLIT); plan.split_log2++) {
        for (plan.k_lanes_log2 = QK_GEMV_LEAST_K_LANES_LOG2; plan.k_lanes_log2 <= QK_GEMV_MOST_K_LANES_LOG2;
             plan.k_lanes_log2++) {
            const double time = estimate(shape, plan, sm_count, wave);
            if (time >= least) continue;
            least = time;
            best = plan;
        }
    }
    return best;
}
