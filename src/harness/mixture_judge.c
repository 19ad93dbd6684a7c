/* Judges each stage of a mixture by the inputs that the device gave it. */
#include "harness/mixture.h"

#include "base/integers.h"
#include "reference/routing.h"

#include <inttypes.h>
#include <stdlib.h>

enum { ELEMENT_LIMIT = 1 << 21, LEAST_ROWS = 32 };

static int64_t affordable(int64_t rows, int64_t elements_each) {
    return qk_min(rows, qk_max(LEAST_ROWS, ELEMENT_LIMIT / qk_max(elements_each, 512)));
}

static qk_status judge_list(const qk_gpu *gpu, const qk_matrix *list, const int32_t *wanted, const char *name,
                            qk_verdict *verdict) {
    qk_image image;
    const qk_status status = qk_matrix_fetch_row(gpu, list, 0, &image);
    const int32_t *got = (const int32_t *)image.bytes;
    for (int64_t i = 0; i < list->columns && status == QK_OK; i++)
        if (got[i] != wanted[i]) qk_verdict_fail(verdict, "%s[%" PRId64 "] is %d, not %d", name, i, got[i], wanted[i]);
    free(image.bytes);
    return status == QK_OK ? qk_judge_guards(gpu, &list->buffer, name, verdict) : status;
}

/* Each row of `to` that a choice has must be its row of `from`, times the router's weight if `weighted`. */
static qk_status judge_copies(const qk_mixture *mixture, const qk_matrix *from, const qk_matrix *to, bool weighted,
                              qk_verdict *verdict) {
    const int64_t choices = to->rows, count = affordable(choices, to->columns);
    double *values = calloc((size_t)from->columns, sizeof *values);
    qk_status status = values ? QK_OK : QK_FAIL_MEMORY();
    for (int64_t i = 0; i < count && status == QK_OK && !verdict->failed; i++) {
        const int64_t choice = qk_sample(i, count, choices), place = mixture->places[choice];
        const double weight = weighted ? qk_reference_weight(&mixture->host, choice, true) : 1;
        qk_image row = {0};
        if (place < 0) continue;
        status = qk_matrix_read_row(mixture->gpu, from, choice / (choices / from->rows), values);
        if (status == QK_OK) status = qk_matrix_fetch_row(mixture->gpu, to, place, &row);
        qk_verdict own = {0};
        for (int64_t k = 0; k < to->columns && status == QK_OK; k++)
            qk_judge_element(&row, 0, k, qk_expect_exactly(to->type, (float)(values[k] * weight)), &own);
        if (status == QK_OK) qk_judge_gaps(&row, &own);
        if (own.failed) qk_verdict_fail(verdict, "the copy for choice %" PRId64 ": %s", choice, own.why);
        free(row.bytes);
    }
    free(values);
    return status == QK_OK ? qk_judge_guards(mixture->gpu, &to->buffer, "the copies", verdict) : status;
}

static qk_status judge_grouping(const qk_mixture *mixture, qk_verdict *verdict) {
    const qk_problem *problem = qk_op_problem(mixture->desc.first->op);
    QK_TRY(judge_list(mixture->gpu, &mixture->found_offsets, mixture->offsets, "offsets", verdict));
    QK_TRY(judge_list(mixture->gpu, &mixture->found_places, mixture->places, "places", verdict));
    QK_TRY(judge_copies(mixture, qk_mixture_input(mixture), &mixture->rows, !qk_has_8_bit_x(problem), verdict));
    if (problem->x_scales < QK_X_SCALES_TOKEN) return QK_OK;
    return judge_copies(mixture, &mixture->x_scales, &mixture->row_scales, true, verdict);
}

/* `sums` and `values` have room for a row. */
static qk_status judge_sum(const qk_mixture *mixture, int64_t token, qk_expected *sums, double *values,
                           qk_verdict *verdict) {
    const qk_routing routing = qk_mixture_summing(mixture, &mixture->host);
    const int64_t width = mixture->y.columns;
    memset(sums, 0, (size_t)width * sizeof *sums);
    for (int64_t choice = token * routing.top_k; choice < (token + 1) * routing.top_k; choice++) {
        if (mixture->places[choice] < 0) continue;
        const double weight = qk_reference_weight(&routing, choice, false);
        QK_TRY(qk_matrix_read_row(mixture->gpu, &mixture->results, mixture->places[choice], values));
        for (int64_t i = 0; i < width; i++) sums[i] = qk_reference_add_choice(sums[i], weight, values[i]);
    }
    memset(values, 0, (size_t)width * sizeof *values);
    QK_TRY(qk_matrix_read_row(mixture->gpu, &mixture->residual, token, values));
    qk_image y;
    qk_verdict own = {.worst_share = verdict->worst_share};
    const qk_status status = qk_matrix_fetch_row(mixture->gpu, &mixture->staged_y, token, &y);
    if (status == QK_OK) qk_judge_coverage(&y, &own);
    for (int64_t i = 0; i < width && status == QK_OK; i++)
        qk_judge_element(&y, 0, i, qk_reference_finish_sum(sums[i], mixture->sum_scalar, values[i], y.type), &own);
    if (own.failed) qk_verdict_fail(verdict, "row %" PRId64 ": %s", token, own.why);
    verdict->worst_share = own.worst_share;
    free(y.bytes);
    return status;
}

static qk_status judge_combining(const qk_mixture *mixture, qk_verdict *verdict) {
    const qk_matrix *y = &mixture->staged_y;
    const int64_t count = affordable(y->rows, y->columns * (mixture->results.rows / y->rows));
    qk_expected *sums = calloc((size_t)y->columns, sizeof *sums);
    double *values = calloc((size_t)y->columns, sizeof *values);
    qk_status status = sums && values ? QK_OK : QK_FAIL_MEMORY();
    for (int64_t i = 0; i < count && status == QK_OK && !verdict->failed; i++)
        status = judge_sum(mixture, qk_sample(i, count, y->rows), sums, values, verdict);
    free(sums);
    free(values);
    return status == QK_OK ? qk_judge_guards(mixture->gpu, &y->buffer, "y", verdict) : status;
}

static qk_status poison_outputs(const qk_mixture *mixture, qk_stage stage) {
    const qk_matrix *const of_grouping[] = {&mixture->found_offsets, &mixture->found_places, &mixture->rows,
                                            &mixture->row_scales};
    QK_TRY(qk_gpu_fill(mixture->gpu, mixture->workspace.data, QK_POISON, mixture->workspace.bytes));
    if (stage == QK_STAGE_COMBINE) return qk_matrix_poison(mixture->gpu, &mixture->staged_y);
    if (stage != QK_STAGE_GROUP) return qk_matrix_poison(mixture->gpu, qk_mixture_operands(mixture, stage).y);
    for (size_t i = 0; i < QK_COUNT_OF(of_grouping); i++) QK_TRY(qk_matrix_poison(mixture->gpu, of_grouping[i]));
    return QK_OK;
}

static qk_status judge_stage(const qk_mixture *mixture, qk_stage stage, qk_verdict *verdict) {
    if (stage == QK_STAGE_GROUP) return judge_grouping(mixture, verdict);
    if (stage == QK_STAGE_COMBINE) return judge_combining(mixture, verdict);
    const qk_operands operands = qk_mixture_operands(mixture, stage);
    return qk_bank_judge(stage == QK_STAGE_FIRST ? mixture->desc.first : mixture->desc.second, &operands,
                         mixture->row_experts, verdict);
}

qk_status qk_mixture_check_stage(const qk_mixture *mixture, qk_stage stage, const qk_plan *plan, qk_verdict *verdict) {
    static const char *const names[QK_STAGES] = {"grouping", "the first product", "the second product", "combining"};
    if (stage == QK_STAGE_SECOND && !mixture->desc.second) return QK_OK;
    qk_verdict own = {.worst_share = verdict->worst_share};
    QK_TRY(poison_outputs(mixture, stage));
    QK_TRY(qk_mixture_launch_stage(mixture, stage, &(qk_stand_ins){.plan = plan}));
    QK_TRY(judge_stage(mixture, stage, &own));
    if (own.failed) qk_verdict_fail(verdict, "%s: %s", names[stage], own.why);
    verdict->worst_share = own.worst_share;
    return QK_OK;
}

qk_status qk_mixture_check(const qk_mixture *mixture, CUgraphExec graph, qk_verdict *verdict) {
    const qk_gpu *gpu = mixture->gpu;
    for (qk_stage stage = 0; stage < QK_STAGES && mixture->desc.tokens && !verdict->failed; stage++)
        QK_TRY(qk_mixture_check_stage(mixture, stage, NULL, verdict));
    if (verdict->failed) return QK_OK;
    QK_TRY(qk_gpu_fill(gpu, mixture->workspace.data, QK_POISON, mixture->workspace.bytes));
    QK_TRY(qk_matrix_poison(gpu, &mixture->y));
    QK_TRY(graph ? QK_CUDA(gpu->driver, GraphLaunch, graph, gpu->stream)
                 : qk_mixture_launch(mixture, &(qk_stand_ins){0}));
    QK_TRY(qk_judge_same(gpu, &mixture->y, &mixture->staged_y, "the whole call differs from its stages", verdict));
    QK_TRY(qk_judge_guards(gpu, &mixture->y.buffer, "y", verdict));
    return qk_judge_guards(gpu, &mixture->workspace, "the workspace", verdict);
}
