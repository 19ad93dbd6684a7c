/* Compares a grouped product with the reference, from the inputs that the device has. */
#include "harness/bank.h"

#include "base/integers.h"
#include "harness/parallel.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    WORK_LIMIT = 1 << 27,       /* products in the reference */
    WORK_OF_A_THREAD = 1 << 21, /* less is not worth starting one */
    WORK_OF_DECODING = 32,      /* a weight, as a number of products */
    LEAST_SAMPLE = 96,          /* rows, and channels */
    MOST_ROWS = 1024,
    X_BLOCK = 128
};

/* Rows are sorted by layer, so that each channel of a layer is decoded once. */
typedef struct judging {
    const qk_bank *bank;
    const qk_problem *problem;
    const qk_operands *operands;
    const int32_t *row_experts;
    int64_t row_count, channel_count;
    int parts; /* rows of the weight for a channel */
    int64_t *rows;
    int64_t starts[QK_BANK_LAYERS + 1]; /* of each layer's rows, and then of those without an expert */
    double *x;                          /* [row_count,K], times its scales */
    qk_expected *sums;                  /* [channel_count,parts,row_count] */
    double *bias, *residual, *scales;   /* one row of each */
} judging;

static int64_t channel_at(const judging *work, int64_t index) {
    return qk_sample(index, work->channel_count, qk_output_width(work->problem));
}

/* `index` counts through [channel_count,parts]. */
static int64_t weight_row(const judging *work, int64_t index) {
    const int64_t channel = channel_at(work, index / work->parts), up = index % work->parts;
    return work->problem->flags & QK_OP_GATE_INTERLEAVED ? 2 * channel + up : channel + up * (work->problem->n / 2);
}

static void sort_rows(judging *work) {
    const int layers = work->bank->layer_count;
    int64_t count = 0;
    for (int layer = 0; layer <= layers; layer++) {
        work->starts[layer] = count;
        for (int64_t i = 0; i < work->row_count; i++) {
            const int64_t row = qk_sample(i, work->row_count, work->operands->y->rows), expert = work->row_experts[row];
            if ((expert < 0 ? layers : qk_bank_layer_of(work->bank, expert)) == layer) work->rows[count++] = row;
        }
    }
}

static qk_status read_x(const judging *work, int64_t index) {
    const qk_matrix *scales = work->operands->x_scales;
    const int64_t row = work->rows[index];
    double *x = work->x + index * work->problem->k;
    work->scales[0] = 1;
    QK_TRY(qk_matrix_read_row(work->bank->gpu, work->operands->x, row, x));
    QK_TRY(qk_matrix_read_row(work->bank->gpu, scales, scales->rows == 1 ? 0 : row, work->scales));
    for (int64_t k = 0; k < work->problem->k; k++) x[k] *= work->scales[scales->columns > 1 ? k / X_BLOCK : 0];
    return QK_OK;
}

static qk_status sum_weight_row(void *user, int64_t index) {
    const judging *work = user;
    for (int layer = 0; layer < work->bank->layer_count; layer++) {
        const qk_source source = qk_layer_source(&work->bank->layers[layer]);
        const int64_t first = work->starts[layer], count = work->starts[layer + 1] - first;
        if (count)
            QK_TRY(qk_reference_sums(work->problem, &source, weight_row(work, index),
                                     work->x + first * work->problem->k, count,
                                     work->sums + index * work->row_count + first));
    }
    return QK_OK;
}

static qk_status judge_values(const judging *work, int64_t index, const qk_image *y, qk_verdict *verdict) {
    const int64_t row = work->rows[index];
    QK_TRY(qk_matrix_read_row(work->bank->gpu, &work->bank->bias, work->row_experts[row], work->bias));
    QK_TRY(qk_matrix_read_row(work->bank->gpu, work->operands->residual, row, work->residual));
    qk_judge_coverage(y, verdict);
    for (int64_t i = 0; i < work->channel_count; i++) {
        qk_epilogue epilogue = {.scalar = work->operands->scalar, .residual = work->residual[channel_at(work, i)]};
        for (int part = 0; part < work->parts; part++) {
            epilogue.sums[part] = work->sums[(i * work->parts + part) * work->row_count + index];
            epilogue.biases[part] = work->bias[weight_row(work, i * work->parts + part)];
        }
        qk_judge_element(y, 0, channel_at(work, i), qk_reference_output(work->problem, &epilogue), verdict);
    }
    return QK_OK;
}

static qk_status judge_row(const judging *work, int64_t index, qk_verdict *verdict) {
    const int64_t row = work->rows[index];
    const int expert = work->row_experts[row];
    qk_verdict own = {.worst_share = verdict->worst_share};
    qk_image y;
    qk_status status = qk_matrix_fetch_row(work->bank->gpu, work->operands->y, row, &y);
    if (status == QK_OK && expert >= 0) status = judge_values(work, index, &y, &own);
    if (status == QK_OK && expert == QK_ROW_UNSPECIFIED) qk_judge_gaps(&y, &own);
    if (status == QK_OK && expert == QK_ROW_UNTOUCHED && qk_poison_length(y.bytes, y.size) < y.size)
        qk_verdict_fail(&own, "it was written");
    if (own.failed) qk_verdict_fail(verdict, "row %" PRId64 ", of expert %d: %s", row, expert, own.why);
    verdict->worst_share = own.worst_share;
    free(y.bytes);
    return status;
}

static qk_status judge_sample(judging *work, qk_verdict *verdict) {
    const int64_t weight_rows = work->channel_count * work->parts;
    const int64_t products = weight_rows * work->problem->k * (work->row_count + WORK_OF_DECODING);
    sort_rows(work);
    for (int64_t i = 0; i < work->starts[work->bank->layer_count]; i++) QK_TRY(read_x(work, i));
    QK_TRY(qk_parallel_for(weight_rows, (int)qk_min(qk_core_count(), 1 + products / WORK_OF_A_THREAD), sum_weight_row,
                           work));
    for (int64_t i = 0; i < work->row_count && !verdict->failed; i++) QK_TRY(judge_row(work, i, verdict));
    return qk_judge_guards(work->bank->gpu, &work->operands->y->buffer, "y", verdict);
}

qk_status qk_bank_judge(const qk_bank *bank, const qk_operands *operands, const int32_t *row_experts,
                        qk_verdict *verdict) {
    const qk_problem *problem = qk_op_problem(bank->op);
    const int64_t k = problem->k, affordable_rows = qk_min(WORK_LIMIT / (problem->n * k), MOST_ROWS);
    const int64_t rows = qk_min(operands->y->rows, qk_max(LEAST_SAMPLE, affordable_rows));
    if (rows == 0) return QK_OK;
    const int64_t affordable_channels = WORK_LIMIT / (k * (rows + (int64_t)bank->layer_count * WORK_OF_DECODING));
    const int64_t channels = qk_min(qk_output_width(problem), qk_max(LEAST_SAMPLE, affordable_channels));
    judging work = {bank, problem, operands, row_experts, rows, channels, .parts = problem->gate ? 2 : 1};
    work.rows = calloc((size_t)rows, sizeof *work.rows);
    work.sums = calloc((size_t)(channels * work.parts * rows), sizeof *work.sums);
    work.x = calloc((size_t)(rows * k + 2 * problem->n + k), sizeof *work.x);
    qk_status status = work.rows && work.sums && work.x ? QK_OK : QK_FAIL_MEMORY();
    if (status == QK_OK) {
        work.bias = work.x + rows * k;
        work.residual = work.bias + problem->n;
        work.scales = work.residual + problem->n;
        status = judge_sample(&work, verdict);
    }
    free(work.rows);
    free(work.sums);
    free(work.x);
    return status;
}
