#include "harness/gemv_trial.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/random.h"
#include "reference/gemv.h"

#include <stdlib.h>

enum { LARGEST_INTEGER = 4 };

static qk_pattern_desc rows_of(const qk_gemv_case *of, qk_type type, int64_t rows, int64_t columns, int64_t stride,
                               uint64_t seed) {
    const double real_magnitude = of->magnitude != 0 ? of->magnitude : 1;
    return (qk_pattern_desc){.type = type,
                             .planes = 1,
                             .rows = rows,
                             .columns = columns,
                             .row_stride = stride,
                             .magnitude = of->exact ? LARGEST_INTEGER : real_magnitude,
                             .integers = of->exact,
                             .seed = seed};
}

static int64_t matrix_count(const qk_gemv_case *of) { return of->matrices ? of->matrices : of->batch; }

static qk_status create_factors(qk_gemv_trial *trial) {
    const qk_gemv_case *of = &trial->of;
    const qk_type type = trial->gemv->desc.type;
    const int64_t rows = of->layout == QK_GEMV_KN ? of->k : of->n, columns = of->layout == QK_GEMV_KN ? of->n : of->k;
    const int64_t pitch = columns + of->row_gap;
    qk_pattern_desc matrix = rows_of(of, type, rows, columns, of->interleaved ? pitch * matrix_count(of) : pitch, 1);
    matrix.planes = matrix_count(of);
    if (!of->shared_matrix) matrix.plane_stride = of->interleaved ? pitch : rows * pitch;
    matrix.offset = of->matrix_offset;
    qk_pattern_desc x = rows_of(of, type, of->batch, of->k, of->shared_x ? 0 : of->k + of->x_gap, 2);
    x.offset = of->x_offset;
    QK_TRY(qk_pattern_create(trial->gpu, &matrix, &trial->matrix));
    return qk_pattern_create(trial->gpu, &x, &trial->x);
}

/* Each has a stride of its own, so that none can be mistaken for another's. */
static qk_status create_terms(qk_gemv_trial *trial) {
    const qk_gemv_case *of = &trial->of;
    const qk_gemv_desc *desc = &trial->gemv->desc;
    const int64_t stride = of->shared_terms ? 0 : of->n, gap = of->shared_terms ? 0 : of->y_gap;
    const qk_pattern_desc bias = rows_of(of, desc->bias_type, matrix_count(of), of->n, stride + 2 * gap, 3);
    const qk_pattern_desc residual = rows_of(of, desc->output, of->batch, of->n, stride + 3 * gap, 4);
    qk_pattern_desc mask = rows_of(of, desc->mask_type, of->batch, of->n, stride + 4 * gap, 5);
    mask.half_infinite = true;
    if (of->bias) QK_TRY(qk_pattern_create(trial->gpu, &bias, &trial->bias));
    if (of->residual) QK_TRY(qk_pattern_create(trial->gpu, &residual, &trial->residual));
    return of->mask ? qk_pattern_create(trial->gpu, &mask, &trial->mask) : QK_OK;
}

static qk_gemv_args args_of(const qk_gemv_trial *trial) {
    const qk_gemv_case *of = &trial->of;
    qk_gemv_args args = qk_gemv_args_for(of->n, of->k, qk_pattern_data(&trial->matrix), qk_pattern_data(&trial->x),
                                         qk_mirror_data(&trial->y));
    args.batch = of->batch;
    args.row_stride = trial->matrix.desc.row_stride;
    args.matrix_stride = trial->matrix.desc.plane_stride;
    args.x_stride = trial->x.desc.row_stride;
    args.y_stride = trial->y.image.stride;
    args.indices = trial->indices;
    args.matrix_count = of->matrices;
    args.bias = qk_pattern_data(&trial->bias);
    args.bias_stride = trial->bias.desc.row_stride;
    args.residual = of->residual && of->in_place ? args.y : qk_pattern_data(&trial->residual);
    args.residual_stride = of->in_place ? QK_AUTO : trial->residual.desc.row_stride;
    args.mask = qk_pattern_data(&trial->mask);
    args.mask_stride = trial->mask.desc.row_stride;
    if (of->scalar != 0) args.scalar = of->scalar;
    if (of->lower_clamp != 0) args.lower_clamp = of->lower_clamp;
    return args;
}

qk_status qk_gemv_trial_create(const qk_gpu *gpu, qk_context *context, const qk_gemv_case *of, qk_gemv_trial *trial) {
    *trial = (qk_gemv_trial){.gpu = gpu, .of = *of};
    qk_gemv_desc desc = qk_gemv_desc_for(of->type ? of->type : QK_F16, of->layout);
    desc.output = of->output;
    desc.bias_type = of->bias_type;
    desc.mask_type = of->mask_type;
    desc.flags = of->invariant ? QK_GEMV_BATCH_INVARIANT : 0;
    QK_TRY(qk_gemv_create(context, &desc, &trial->gemv));
    QK_TRY(create_factors(trial));
    QK_TRY(create_terms(trial));
    if (of->matrices) QK_TRY(qk_gpu_allocate(gpu, (size_t)of->batch * sizeof *of->indices, &trial->indices));
    const qk_image y = {
        .type = trial->gemv->desc.output, .rows = of->batch, .columns = of->n, .stride = of->n + of->y_gap};
    QK_TRY(qk_mirror_create(gpu, &y, of->y_gap, &trial->y));
    trial->args = args_of(trial);
    return QK_OK;
}

void qk_gemv_trial_free(qk_gemv_trial *trial) {
    qk_pattern *const patterns[] = {&trial->matrix, &trial->x, &trial->bias, &trial->residual, &trial->mask};
    for (size_t i = 0; i < QK_COUNT_OF(patterns); i++) qk_pattern_free(trial->gpu, patterns[i]);
    qk_gpu_free(trial->gpu, trial->indices);
    qk_mirror_free(trial->gpu, &trial->y);
    qk_gemv_destroy(trial->gemv);
    *trial = (qk_gemv_trial){0};
}

qk_status qk_gemv_trial_reset(qk_gemv_trial *trial) {
    const qk_gemv_args *args = &trial->args;
    const int64_t element = (int64_t)qk_type_bytes(trial->y.image.type);
    const char *residual = qk_pattern_data(&trial->residual);
    trial->y.image.columns = args->n;
    QK_TRY(qk_mirror_reset(trial->gpu, &trial->y, args->batch));
    for (int64_t entry = 0; entry < args->batch && args->residual == args->y; entry++)
        QK_TRY(qk_gpu_copy(trial->gpu, (char *)args->y + entry * args->y_stride * element,
                           residual + entry * trial->residual.desc.row_stride * element, (size_t)(args->n * element)));
    if (!trial->indices) return QK_OK;
    return qk_gpu_upload(trial->gpu, trial->indices, trial->of.indices, (size_t)args->batch * sizeof(int32_t));
}

/* `scratch` has room for 2 K numbers. */
static qk_expected expected_at(const qk_gemv_trial *trial, int64_t entry, int64_t n, double *scratch) {
    const qk_gemv_case *of = &trial->of;
    const int64_t matrix = of->matrices ? of->indices[entry] : entry;
    const bool exists = matrix >= 0 && matrix < matrix_count(of);
    const int64_t k = exists ? trial->args.k : 0;
    for (int64_t i = 0; i < k; i++) {
        scratch[i] = of->layout == QK_GEMV_KN ? qk_pattern_at(&trial->matrix, matrix, i, n)
                                              : qk_pattern_at(&trial->matrix, matrix, n, i);
        scratch[k + i] = qk_pattern_at(&trial->x, 0, entry, i);
    }
    const qk_gemv_terms terms = {.scalar = trial->args.scalar,
                                 .bias = of->bias && exists ? qk_pattern_at(&trial->bias, 0, matrix, n) : 0,
                                 .residual = of->residual ? qk_pattern_at(&trial->residual, 0, entry, n) : 0,
                                 .lower_clamp = trial->args.lower_clamp,
                                 .mask = of->mask ? qk_pattern_at(&trial->mask, 0, entry, n) : INFINITY};
    const qk_expected expected = qk_reference_gemv(scratch, scratch + k, k, &terms, trial->y.image.type);
    return of->exact ? qk_expect_exactly(trial->y.image.type, expected.value) : expected;
}

qk_status qk_gemv_trial_judge(qk_gemv_trial *trial, int64_t products, qk_verdict *verdict) {
    const int64_t n = trial->args.n, k = qk_max(trial->args.k, 1), outputs = trial->args.batch * n;
    const int64_t samples = qk_min(outputs, qk_max(products / k, 2));
    QK_TRY(qk_mirror_fetch(trial->gpu, &trial->y));
    qk_judge_coverage(&trial->y.image, verdict);
    double *scratch = calloc(2 * (size_t)k, sizeof *scratch);
    if (!scratch) return QK_FAIL_MEMORY();
    qk_random random = {(uint64_t)n};
    for (int64_t i = 0; i < samples && !verdict->failed; i++) {
        /* One from each of equal spans, and always the last. */
        const int64_t at = i == samples - 1
                               ? outputs - 1
                               : qk_random_between(&random, i * outputs / samples, (i + 1) * outputs / samples - 1);
        qk_judge_element(&trial->y.image, at / n, at % n, expected_at(trial, at / n, at % n, scratch), verdict);
    }
    free(scratch);
    return QK_OK;
}

qk_status qk_gemv_trial_check(qk_gemv_trial *trial, const qk_gemv_plan *plan, int64_t products, qk_verdict *verdict) {
    QK_TRY(qk_gemv_trial_reset(trial));
    QK_TRY(qk_gemv_run_with_plan(trial->gemv, plan, &trial->args, trial->gpu->stream));
    return qk_gemv_trial_judge(trial, products, verdict);
}
