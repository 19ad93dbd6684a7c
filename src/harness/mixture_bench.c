#include "harness/mixture_bench.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/floor.h"
#include "harness/tensors.h"
#include "harness/timing.h"

#include <math.h>
#include <stdlib.h>

static const qk_bank *bank_of(const qk_mixture *mixture, int index) {
    return index ? mixture->desc.second : mixture->desc.first;
}

static int64_t expert_count(const qk_mixture *mixture) { return qk_op_problem(mixture->desc.first->op)->experts; }

static int64_t rows_of(const qk_mixture *mixture, int64_t expert) {
    return mixture->offsets[expert + 1] - mixture->offsets[expert];
}

static bool is_free(const qk_mixture *mixture, const bool *taken) {
    for (int64_t expert = 0; expert < expert_count(mixture); expert++)
        if (taken[expert] && rows_of(mixture, expert)) return false;
    return true;
}

static qk_status choose_starts(qk_mixture_bench *bench) {
    const qk_mixture *mixture = bench->mixture;
    bool *taken = calloc((size_t)(bench->turns * expert_count(mixture)), sizeof *taken);
    bench->starts = calloc((size_t)bench->turns, sizeof *bench->starts);
    int64_t start = 0;
    for (int turn = 0; turn < bench->turns && taken && bench->starts; turn++) {
        while (!is_free(mixture, taken + start)) start++;
        for (int64_t expert = 0; expert < expert_count(mixture); expert++)
            taken[start + expert] |= rows_of(mixture, expert) > 0;
        bench->starts[turn] = start;
    }
    const bool failed = !taken || !bench->starts;
    free(taken);
    return failed ? QK_FAIL_MEMORY() : QK_OK;
}

static qk_status fill_with_experts(const qk_bank *bank, void *device, size_t bytes) {
    QK_TRY(qk_gpu_copy(bank->gpu, device, bank->packed.data, bytes < bank->packed.bytes ? bytes : bank->packed.bytes));
    return qk_gpu_repeat(bank->gpu, device, bank->packed.bytes, bytes);
}

qk_status qk_mixture_bench_create(const qk_mixture *mixture, qk_mixture_bench *bench) {
    *bench = (qk_mixture_bench){.mixture = mixture};
    for (int64_t expert = 0; expert < expert_count(mixture); expert++) bench->touched += rows_of(mixture, expert) > 0;
    for (int i = 0; i < 2; i++) {
        const qk_layer *layer = &bank_of(mixture, i)->layers[0];
        qk_source_sizes sizes;
        QK_TRY(qk_source_sizes_of(&layer->problem, layer->layout, &sizes));
        const size_t bytes = (size_t)bench->touched * qk_checkpoint_bytes(&layer->problem, &sizes);
        bench->touched_bytes += bytes;
        bench->turns = (int)qk_max(bench->turns, qk_rotation_copies(mixture->gpu, bytes));
    }
    QK_TRY(choose_starts(bench));
    const size_t length = (size_t)(bench->starts[bench->turns - 1] + expert_count(mixture));
    for (int i = 0; i < 2; i++) {
        const size_t bytes = length * qk_expert_stride(bank_of(mixture, i)->op);
        QK_TRY(qk_gpu_allocate(mixture->gpu, bytes, &bench->experts[i]));
        QK_TRY(fill_with_experts(bank_of(mixture, i), bench->experts[i], bytes));
    }
    return qk_gpu_wait(mixture->gpu);
}

void qk_mixture_bench_free(qk_mixture_bench *bench) {
    for (int i = 0; i < 2 && bench->mixture; i++) qk_gpu_free(bench->mixture->gpu, bench->experts[i]);
    free(bench->starts);
    *bench = (qk_mixture_bench){0};
}

typedef struct series {
    const qk_mixture_bench *bench;
    qk_stage stage; /* QK_STAGES for the whole layer */
    const qk_plan *plan;
} series;

static qk_status launch_ours(void *user, int index) {
    const series *of = user;
    const qk_mixture_bench *bench = of->bench;
    const size_t start = (size_t)bench->starts[index % bench->turns];
    qk_stand_ins with = {.plan = of->plan};
    for (int i = 0; i < 2; i++)
        with.weights[i] = (char *)bench->experts[i] + start * qk_expert_stride(bank_of(bench->mixture, i)->op);
    if (of->stage == QK_STAGES) return qk_mixture_launch(bench->mixture, &with);
    return qk_mixture_launch_stage(bench->mixture, of->stage, &with);
}

static qk_contender contender_for(series *of) {
    const qk_mixture *mixture = of->bench->mixture;
    const qk_rotation turns = {.copies = of->bench->turns};
    return (qk_contender){launch_ours, of, qk_rotation_launches(mixture->gpu, &turns, mixture->desc.tokens), NAN};
}

typedef struct baselines {
    const qk_mixture_bench *bench;
    CUfunction floor;
    qk_rotation floor_data;
    qk_dense dense[2];
} baselines;

static qk_status launch_floor(void *user, int index) {
    const baselines *of = user;
    const qk_mixture *mixture = of->bench->mixture;
    const bool overlap =
        !(mixture->desc.args_flags & QK_ARGS_NO_OVERLAP) && qk_op_target(mixture->desc.first->op)->has_overlap;
    return qk_floor_launch(mixture->gpu, of->floor, qk_rotation_at(&of->floor_data, index), of->bench->touched_bytes,
                           mixture->y.buffer.data, overlap);
}

static qk_status launch_cublas(void *user, int index) {
    const baselines *of = user;
    const qk_mixture *mixture = of->bench->mixture;
    int turn = index * (int)of->bench->touched;
    for (int64_t expert = 0; expert < expert_count(mixture); expert++) {
        const int64_t first = mixture->offsets[expert], rows = rows_of(mixture, expert);
        for (int i = 0; i < 2 && rows; i++) {
            const qk_problem *problem = qk_op_problem(bank_of(mixture, i)->op);
            const qk_dense *dense = &of->dense[i];
            QK_TRY(qk_cublas_multiply(dense->cublas, rows, problem->n, problem->k,
                                      (uint16_t *)dense->x + first * problem->k, qk_rotation_at(&dense->weights, turn),
                                      (uint16_t *)dense->y + first * problem->n));
        }
        turn += rows > 0;
    }
    return QK_OK;
}

static qk_status create_baselines(qk_context *context, const qk_cublas *cublas, baselines *made) {
    const qk_mixture *mixture = made->bench->mixture;
    const size_t bytes = made->bench->touched_bytes;
    qk_rotation *data = &made->floor_data;
    QK_TRY(qk_floor_load(context, &made->floor));
    QK_TRY(qk_rotation_create(mixture->gpu, bytes, bytes, data));
    QK_TRY(fill_with_experts(mixture->desc.first, data->data, data->pitch * (size_t)data->copies));
    for (int i = 0; i < 2; i++) {
        const qk_problem *problem = qk_op_problem(bank_of(mixture, i)->op);
        QK_TRY(qk_dense_create(mixture->gpu, cublas, mixture->rows.rows, problem->n, problem->k, &made->dense[i]));
    }
    return QK_OK;
}

static qk_status time_stages(const qk_mixture_bench *bench, qk_mixture_times *times) {
    series each[QK_STAGES];
    qk_contender contenders[QK_STAGES];
    for (qk_stage stage = 0; stage < QK_STAGES; stage++) {
        each[stage] = (series){bench, stage, NULL};
        contenders[stage] = contender_for(&each[stage]);
    }
    QK_TRY(qk_time_interleaved(bench->mixture->gpu, contenders, QK_STAGES));
    for (int stage = 0; stage < QK_STAGES; stage++) times->stages[stage] = contenders[stage].microseconds;
    return QK_OK;
}

/* Large products meet the power limit, and run faster after a rest. So the layer and cuBLAS each follow the floor. */
static qk_status time_layer(baselines *against, qk_mixture_times *times) {
    const qk_mixture_bench *bench = against->bench;
    const qk_gpu *gpu = bench->mixture->gpu;
    const int64_t dense_copies = qk_max(against->dense[0].weights.copies, against->dense[1].weights.copies);
    series whole = {bench, QK_STAGES, NULL};
    const qk_contender floor = {launch_floor, against, qk_rotation_launches(gpu, &against->floor_data, 1), NAN};
    const qk_contender cublas = {launch_cublas, against, (int)qk_max(4, qk_ceil_div(dense_copies, bench->touched)),
                                 NAN};
    qk_contender contenders[] = {floor, contender_for(&whole), floor, cublas};
    const int count = against->dense[0].cublas ? 4 : 2;
    QK_TRY(bench->mixture->desc.tokens >= 1024 ? qk_time_sustained(gpu, contenders, count)
                                               : qk_time_interleaved(gpu, contenders, count));
    times->layer = (qk_bench_times){contenders[1].microseconds, contenders[0].microseconds, contenders[3].microseconds};
    return QK_OK;
}

qk_status qk_mixture_bench_time(const qk_mixture_bench *bench, qk_context *context, const qk_cublas *cublas,
                                qk_mixture_times *times) {
    baselines against = {.bench = bench};
    qk_status status = create_baselines(context, cublas, &against);
    if (status == QK_OK) status = time_layer(&against, times);
    if (status == QK_OK) status = time_stages(bench, times);
    qk_rotation_free(bench->mixture->gpu, &against.floor_data);
    for (int i = 0; i < 2; i++) qk_dense_free(bench->mixture->gpu, &against.dense[i]);
    return status;
}

qk_status qk_mixture_bench_time_plans(const qk_mixture_bench *bench, qk_stage stage, const qk_plan *plans, int count,
                                      double *microseconds) {
    if (count == 0) return QK_OK;
    series *each = calloc((size_t)count, sizeof *each);
    qk_contender *contenders = calloc((size_t)count, sizeof *contenders);
    qk_status status = each && contenders ? QK_OK : QK_FAIL_MEMORY();
    for (int i = 0; i < count && status == QK_OK; i++) {
        each[i] = (series){bench, stage, &plans[i]};
        contenders[i] = contender_for(&each[i]);
    }
    if (status == QK_OK) status = qk_time_interleaved(bench->mixture->gpu, contenders, count);
    for (int i = 0; i < count && status == QK_OK; i++) microseconds[i] = contenders[i].microseconds;
    free(each);
    free(contenders);
    return status;
}
