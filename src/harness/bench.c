#include "harness/bench.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/floor.h"
#include "harness/timing.h"

#include <math.h>
#include <stdlib.h>

static qk_status count_checkpoint_bytes(const qk_problem *problem, size_t *bytes) {
    qk_source_sizes sizes;
    QK_TRY(qk_source_sizes_of(problem, QK_LAYOUT_GPTQ, &sizes));
    *bytes = sizes.codes + sizes.scales + sizes.zeros;
    return QK_OK;
}

qk_status qk_bench_create(const qk_gpu *gpu, qk_op *op, const qk_layer *layer, int64_t max_m, bool overlap,
                          qk_bench *bench) {
    *bench = (qk_bench){.overlap = overlap};
    const qk_trial_desc desc = {.inputs = {.seed = 1, .max_m = max_m}};
    QK_TRY(qk_trial_create(gpu, op, layer, &desc, &bench->trial));
    QK_TRY(count_checkpoint_bytes(&layer->problem, &bench->checkpoint_bytes));
    const int64_t packed = (int64_t)qk_packed_size(op), checkpoint = (int64_t)bench->checkpoint_bytes;
    QK_TRY(qk_rotation_create(gpu, (size_t)qk_max(packed, checkpoint), (size_t)qk_min(packed, checkpoint),
                              &bench->packed));
    QK_TRY(qk_gpu_copy(gpu, bench->packed.data, bench->trial.packed.data, (size_t)packed));
    QK_TRY(qk_rotation_spread(gpu, &bench->packed));
    return qk_gpu_wait(gpu);
}

void qk_bench_free(qk_bench *bench) {
    const qk_gpu *gpu = bench->trial.gpu;
    qk_rotation_free(gpu, &bench->packed);
    qk_rotation_free(gpu, &bench->dense);
    qk_gpu_free(gpu, bench->dense_x);
    qk_trial_free(&bench->trial);
    *bench = (qk_bench){0};
}

qk_status qk_bench_add_baselines(qk_bench *bench, qk_context *context, const qk_cublas *cublas) {
    QK_TRY(qk_floor_load(context, &bench->floor));
    bench->cublas = cublas;
    if (!cublas) return QK_OK;
    const qk_trial *trial = &bench->trial;
    const qk_gpu *gpu = trial->gpu;
    const int64_t n = qk_op_problem(trial->op)->n, k = qk_op_problem(trial->op)->k, rows = trial->desc.inputs.max_m;
    const size_t dense_bytes = (size_t)(n * k) * qk_type_bytes(QK_F16);
    QK_TRY(qk_rotation_create(gpu, dense_bytes, dense_bytes, &bench->dense));
    QK_TRY(qk_dequantize(trial->op, trial->packed.data, QK_F16, bench->dense.data, gpu->stream));
    QK_TRY(qk_rotation_spread(gpu, &bench->dense));
    QK_TRY(qk_gpu_allocate(gpu, (size_t)(rows * k) * qk_type_bytes(QK_F16), &bench->dense_x));
    return qk_upload_tokens(gpu, &trial->answers, QK_F16, rows, k, bench->dense_x);
}

static qk_args args_for(const qk_bench *bench, int64_t m, int launch) {
    qk_args args = qk_trial_args(&bench->trial, m);
    args.weights = qk_rotation_at(&bench->packed, launch);
    args.flags = bench->overlap ? 0 : QK_ARGS_NO_OVERLAP;
    return args;
}

/* On the last copy, which shows that the rotation holds the layer too. */
qk_status qk_bench_check(qk_bench *bench, int64_t m, const qk_plan *plan, qk_verdict *verdict) {
    const qk_args args = args_for(bench, m, bench->packed.copies - 1);
    return qk_trial_check(&bench->trial, plan, &args, verdict);
}

typedef struct series {
    const qk_bench *bench;
    int64_t m;
    const qk_plan *plan;
} series;

static qk_status launch_ours(void *user, int index) {
    const series *of = user;
    const qk_args args = args_for(of->bench, of->m, index);
    return qk_trial_launch(&of->bench->trial, of->plan, &args);
}

static qk_status launch_floor(void *user, int index) {
    const qk_bench *bench = ((const series *)user)->bench;
    const qk_trial *trial = &bench->trial;
    return qk_floor_launch(trial->gpu, bench->floor, qk_rotation_at(&bench->packed, index), bench->checkpoint_bytes,
                           qk_mirror_data(&trial->y), bench->overlap && qk_op_target(trial->op)->has_overlap);
}

static qk_status launch_cublas(void *user, int index) {
    const series *of = user;
    const qk_bench *bench = of->bench;
    const qk_problem *problem = qk_op_problem(bench->trial.op);
    return qk_cublas_multiply(bench->cublas, of->m, problem->n, problem->k, bench->dense_x,
                              qk_rotation_at(&bench->dense, index), qk_mirror_data(&bench->trial.y));
}

qk_status qk_bench_time(qk_bench *bench, int64_t m, qk_bench_times *times) {
    const qk_gpu *gpu = bench->trial.gpu;
    series all = {bench, m, NULL};
    qk_contender contenders[] = {
        {launch_ours, &all, qk_rotation_launches(gpu, &bench->packed, m), NAN},
        {launch_floor, &all, qk_rotation_launches(gpu, &bench->packed, 1), NAN},
        {launch_cublas, &all, bench->cublas ? qk_rotation_launches(gpu, &bench->dense, m) : 0, NAN}};
    QK_TRY(qk_time_interleaved(gpu, contenders, bench->cublas ? 3 : 2));
    *times = (qk_bench_times){contenders[0].microseconds, contenders[1].microseconds, contenders[2].microseconds};
    return QK_OK;
}

qk_status qk_bench_time_plans(qk_bench *bench, int64_t m, const qk_plan *plans, int count, double *microseconds) {
    if (count == 0) return QK_OK;
    const qk_gpu *gpu = bench->trial.gpu;
    series *each = calloc((size_t)count, sizeof *each);
    qk_contender *contenders = calloc((size_t)count, sizeof *contenders);
    qk_status status = each && contenders ? QK_OK : QK_FAIL_MEMORY();
    for (int i = 0; i < count && status == QK_OK; i++) {
        each[i] = (series){bench, m, &plans[i]};
        contenders[i] = (qk_contender){launch_ours, &each[i], qk_rotation_launches(gpu, &bench->packed, m), NAN};
    }
    if (status == QK_OK) status = qk_time_interleaved(gpu, contenders, count);
    for (int i = 0; i < count && status == QK_OK; i++) microseconds[i] = contenders[i].microseconds;
    free(each);
    free(contenders);
    return status;
}
