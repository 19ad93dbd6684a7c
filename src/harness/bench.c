#include "harness/bench.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/floor.h"
#include "harness/random.h"
#include "harness/tensors.h"
#include "harness/timing.h"

#include <math.h>
#include <stdlib.h>

/* Integers from -8 to 7 times a scale, or real numbers from -1 to 1. The period is a prime. */
static qk_status fill_f16(const qk_gpu *gpu, void *device, int64_t count, bool weights) {
    const size_t period = (size_t)qk_min(count, 262139);
    uint16_t *host = calloc(period, sizeof *host);
    if (!host) return QK_FAIL_MEMORY();
    qk_random random = {1};
    double scale = 0;
    for (size_t i = 0; i < period; i++) {
        if (i % 128 == 0) scale = 0.007 + 0.005 * qk_random_real(&random);
        qk_store_float(QK_F16, host, i,
                       weights ? scale * (double)qk_random_between(&random, -8, 7) : qk_random_real(&random));
    }
    const qk_status status = qk_gpu_upload(gpu, device, host, period * sizeof *host);
    free(host);
    return status == QK_OK ? qk_gpu_repeat(gpu, device, 2 * period, 2 * (size_t)count) : status;
}

qk_status qk_dense_create(const qk_gpu *gpu, const qk_cublas *cublas, int64_t max_m, int64_t n, int64_t k,
                          qk_dense *dense) {
    *dense = (qk_dense){.cublas = cublas};
    if (!cublas) return QK_OK;
    const size_t element = qk_type_bytes(QK_F16), bytes = (size_t)(n * k) * element;
    QK_TRY(qk_rotation_create(gpu, bytes, bytes, &dense->weights));
    QK_TRY(fill_f16(gpu, dense->weights.data, n * k, true));
    QK_TRY(qk_rotation_spread(gpu, &dense->weights));
    QK_TRY(qk_gpu_allocate(gpu, (size_t)(max_m * n) * element, &dense->y));
    QK_TRY(qk_gpu_allocate(gpu, (size_t)(max_m * k) * element, &dense->x));
    return fill_f16(gpu, dense->x, max_m * k, false);
}

void qk_dense_free(const qk_gpu *gpu, qk_dense *dense) {
    qk_rotation_free(gpu, &dense->weights);
    qk_gpu_free(gpu, dense->x);
    qk_gpu_free(gpu, dense->y);
    *dense = (qk_dense){0};
}

qk_status qk_bench_create(const qk_gpu *gpu, qk_op *op, const qk_layer *layer, qk_inputs inputs, bool overlap,
                          qk_bench *bench) {
    *bench = (qk_bench){.overlap = overlap};
    const qk_trial_desc desc = {.inputs = inputs};
    QK_TRY(qk_trial_create(gpu, op, layer, &desc, &bench->trial));
    qk_source_sizes sizes;
    QK_TRY(qk_source_sizes_of(&layer->problem, layer->layout, &sizes));
    bench->checkpoint_bytes = qk_checkpoint_bytes(&layer->problem, &sizes);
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
    qk_trial_free(&bench->trial);
    *bench = (qk_bench){0};
}

qk_status qk_bench_add_baselines(qk_bench *bench, qk_context *context, const qk_dense *dense) {
    bench->dense = dense;
    return qk_floor_load(context, &bench->floor);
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
    int first_copy;
} series;

static qk_status launch_ours(void *user, int index) {
    const series *of = user;
    const qk_args args = args_for(of->bench, of->m, of->first_copy + index);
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
    return qk_cublas_multiply(bench->dense->cublas, of->m, problem->n, problem->k, bench->dense->x,
                              qk_rotation_at(&bench->dense->weights, index), bench->dense->y);
}

qk_status qk_bench_time(qk_bench *bench, int64_t m, qk_bench_times *times) {
    const qk_gpu *gpu = bench->trial.gpu;
    series all = {bench, m, NULL, 0};
    qk_contender contenders[] = {
        {launch_ours, &all, qk_rotation_launches(gpu, &bench->packed, m), NAN},
        {launch_floor, &all, qk_rotation_launches(gpu, &bench->packed, 1), NAN},
        {launch_cublas, &all, bench->dense->cublas ? qk_rotation_launches(gpu, &bench->dense->weights, m) : 0, NAN}};
    QK_TRY(qk_time_interleaved(gpu, contenders, bench->dense->cublas ? 3 : 2));
    *times = (qk_bench_times){contenders[0].microseconds, contenders[1].microseconds, contenders[2].microseconds};
    return QK_OK;
}

qk_status qk_bench_measure(qk_bench *bench, int64_t m, qk_verdict *verdict, qk_bench_times *times,
                           qk_bench_times *sum) {
    *times = (qk_bench_times){NAN, NAN, NAN};
    QK_TRY(qk_bench_check(bench, m, NULL, verdict));
    if (!verdict->failed) QK_TRY(qk_bench_time(bench, m, times));
    sum->ours += times->ours;
    sum->floor += times->floor;
    sum->cublas += times->cublas;
    return QK_OK;
}

qk_status qk_bench_time_plans(qk_bench *bench, int64_t m, const qk_plan *plans, int count, bool briefly,
                              double *microseconds) {
    if (count == 0) return QK_OK;
    const qk_gpu *gpu = bench->trial.gpu;
    series *each = calloc((size_t)count, sizeof *each);
    qk_contender *contenders = calloc((size_t)count, sizeof *contenders);
    qk_status status = each && contenders ? QK_OK : QK_FAIL_MEMORY();
    for (int i = 0; i < count && status == QK_OK; i++) {
        const int first = briefly ? qk_rotation_launches_before(gpu, &bench->packed, m, i, count) : 0;
        const int end = briefly ? qk_rotation_launches_before(gpu, &bench->packed, m, i + 1, count)
                                : qk_rotation_launches(gpu, &bench->packed, m);
        each[i] = (series){bench, m, &plans[i], first};
        contenders[i] = (qk_contender){launch_ours, &each[i], end - first, NAN};
    }
    if (status == QK_OK) status = qk_time_interleaved(gpu, contenders, count);
    for (int i = 0; i < count && status == QK_OK; i++) microseconds[i] = contenders[i].microseconds;
    free(each);
    free(contenders);
    return status;
}
