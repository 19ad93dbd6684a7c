#include "harness/answers.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/parallel.h"
#include "harness/random.h"
#include "reference/values.h"

#include <math.h>
#include <stdlib.h>

enum {
    WORK_LIMIT = 1 << 28,       /* products in the reference: a third of a second on one core */
    WORK_OF_A_THREAD = 1 << 19, /* less is not worth starting one */
    MANY_TOKENS = 307,
    FEW_TOKENS = 61,
    BRIEF_TOKENS = 13,
    LEAST_CHANNELS = 256,
    EDGE_CHANNELS = 48,
    X_BLOCK = 128,
    ONE_HOT_STEP = 1000003 /* a prime, so that the steps visit every k */
};

void qk_answers_free(qk_answers *answers) {
    free(answers->x);
    free(answers->x_scales);
    free(answers->bias);
    free(answers->residual);
    free(answers->channels);
    free(answers->expected);
    *answers = (qk_answers){0};
}

static bool is_exact(const qk_answers *answers) { return answers->layer->values == QK_VALUES_EXACT; }

static double largest_activation(qk_type type) {
    if (type == QK_INT8) return 128;
    return type == QK_E4M3 ? 448 : 1;
}

static float activation(const qk_answers *answers, const qk_inputs *inputs, qk_random *random) {
    const qk_type type = answers->layer->problem.activation;
    if (inputs->ones) return 1;
    if (is_exact(answers)) return (float)qk_random_sign(random);
    return (float)qk_round_to(type, largest_activation(type) * qk_random_real(random));
}

static void make_tokens(qk_answers *answers, const qk_inputs *inputs, qk_random *random) {
    const int64_t k = answers->layer->problem.k;
    int64_t hot = k - 1;
    for (int64_t token = 0; token < answers->tokens; token++) {
        float *row = answers->x + token * k;
        if (inputs->one_hot_every && (token + 1) % inputs->one_hot_every == 0) {
            row[hot] = activation(answers, inputs, random);
            hot = (hot + ONE_HOT_STEP) % k;
        } else {
            for (int64_t i = 0; i < k; i++) row[i] = activation(answers, inputs, random);
        }
    }
}

static qk_status make_x_scales(qk_answers *answers, const qk_inputs *inputs, qk_random *random) {
    const qk_problem *problem = &answers->layer->problem;
    answers->x_scale_count = problem->x_scales == QK_X_SCALES_BLOCK ? qk_ceil_div(problem->k, X_BLOCK) : 1;
    answers->x_scales = calloc((size_t)(answers->tokens * answers->x_scale_count), sizeof(float));
    if (!answers->x_scales) return QK_FAIL_MEMORY();
    for (int64_t i = 0; i < answers->tokens * answers->x_scale_count; i++) {
        double scale = is_exact(answers) ? ldexp(1, (int)qk_random_between(random, -2, -1))
                                         : (1 + qk_random_real(random) / 2) / largest_activation(problem->activation);
        if (i && problem->x_scales == QK_X_SCALES_TENSOR) scale = answers->x_scales[0];
        answers->x_scales[i] = inputs->ones ? 1 : (float)scale;
    }
    return QK_OK;
}

/* A bias or a residual. */
static double addend(const qk_answers *answers, qk_type type, qk_random *random) {
    if (is_exact(answers)) return (double)qk_random_between(random, -127, 127) * 0x1p-7;
    return qk_round_to(type, qk_random_real(random));
}

static qk_status make_epilogue(qk_answers *answers, const qk_inputs *inputs, qk_random *random) {
    const qk_problem *problem = &answers->layer->problem;
    const size_t biases = inputs->bias ? (size_t)problem->n : 0;
    const size_t residuals = inputs->residual ? (size_t)(answers->tokens * qk_output_width(problem)) : 0;
    if (biases) answers->bias = calloc(biases, qk_type_bytes(problem->bias_type));
    if (residuals) answers->residual = calloc(residuals, sizeof(float));
    if ((biases && !answers->bias) || (residuals && !answers->residual)) return QK_FAIL_MEMORY();
    for (size_t i = 0; i < biases; i++)
        qk_store_float(problem->bias_type, answers->bias, i, addend(answers, problem->bias_type, random));
    for (size_t i = 0; i < residuals; i++) answers->residual[i] = (float)addend(answers, problem->output, random);
    if (inputs->scalar) answers->scalar = is_exact(answers) ? -0.5 : (float)(qk_random_real(random) / 4 - 0.7);
    return QK_OK;
}

/* Both edges, and one channel from each of equal stretches between them. A count of N gives every channel. */
static void choose_channels(qk_answers *answers, qk_random *random) {
    const int64_t n = qk_output_width(&answers->layer->problem), count = answers->channel_count;
    const int64_t edge = qk_min(EDGE_CHANNELS, count / 2), stretches = count - 2 * edge, inner = n - 2 * edge;
    for (int64_t i = 0; i < edge; i++) {
        answers->channels[i] = i;
        answers->channels[count - 1 - i] = n - 1 - i;
    }
    for (int64_t i = 0; i < stretches; i++)
        answers->channels[edge + i] =
            edge + qk_random_between(random, i * inner / stretches, (i + 1) * inner / stretches - 1);
}

static int rows_a_channel(const qk_answers *answers) { return answers->layer->problem.gate ? 2 : 1; }

int64_t qk_answers_row_count(const qk_answers *answers) { return answers->channel_count * rows_a_channel(answers); }

int64_t qk_answers_row(const qk_answers *answers, int64_t index) {
    const qk_problem *problem = &answers->layer->problem;
    if (!problem->gate) return answers->channels[index];
    const int64_t channel = answers->channels[index / 2], up = index % 2;
    return problem->flags & QK_OP_GATE_INTERLEAVED ? 2 * channel + up : channel + up * (problem->n / 2);
}

typedef struct summing {
    const qk_answers *answers;
    double *x;         /* times its scales */
    qk_expected *sums; /* [rows,tokens] */
} summing;

static void apply_x_scales(const summing *work) {
    const qk_answers *answers = work->answers;
    const int64_t k = answers->layer->problem.k, count = answers->x_scale_count;
    for (int64_t token = 0; token < answers->tokens; token++) {
        for (int64_t i = 0; i < k; i++) {
            const double scale = count ? answers->x_scales[token * count + (count > 1 ? i / X_BLOCK : 0)] : 1;
            work->x[token * k + i] = scale * answers->x[token * k + i];
        }
    }
}

static qk_status sum_row(void *user, int64_t index) {
    const summing *work = user;
    const qk_answers *answers = work->answers;
    const qk_source source = qk_layer_source(answers->layer);
    return qk_reference_sums(&answers->layer->problem, &source, qk_answers_row(answers, index), work->x,
                             answers->tokens, work->sums + index * answers->tokens);
}

/* The limit for fp16 leaves room for the channels that were not sampled. */
static void restrain_scalar(qk_answers *answers, const qk_expected *sums) {
    const qk_problem *problem = &answers->layer->problem;
    if (!problem->gate && problem->output != QK_F16) return;
    double largest = 0;
    for (int64_t i = 0; i < qk_answers_row_count(answers) * answers->tokens; i++)
        if (isfinite(sums[i].value)) largest = fmax(largest, fabs(sums[i].value));
    while (largest * fabs(answers->scalar) > (problem->gate ? 8 : 4096)) answers->scalar /= 2;
}

static qk_expected answer(const qk_answers *answers, const qk_expected *sums, int64_t index, int64_t token) {
    const qk_problem *problem = &answers->layer->problem;
    const bool exact = qk_layer_sums_exactly(answers->layer);
    qk_epilogue epilogue = {.scalar = answers->scalar};
    for (int i = 0; i < rows_a_channel(answers); i++) {
        const int64_t row = index * rows_a_channel(answers) + i;
        epilogue.sums[i] = sums[row * answers->tokens + token];
        if (exact) epilogue.sums[i].bound = 0;
        if (answers->bias)
            epilogue.biases[i] = qk_load_float(problem->bias_type, answers->bias, (size_t)qk_answers_row(answers, row));
    }
    if (answers->residual)
        epilogue.residual = answers->residual[token * qk_output_width(problem) + answers->channels[index]];
    const qk_expected output = qk_reference_output(problem, &epilogue);
    return exact && !problem->gate ? qk_expect_exactly(problem->output, output.value) : output;
}

static qk_status work_out(qk_answers *answers) {
    const int64_t k = answers->layer->problem.k, rows = qk_answers_row_count(answers), tokens = answers->tokens;
    summing work = {answers, calloc((size_t)(tokens * k), sizeof(double)),
                    calloc((size_t)(rows * tokens), sizeof(qk_expected))};
    qk_status status = work.x && work.sums ? QK_OK : QK_FAIL_MEMORY();
    if (status == QK_OK) {
        apply_x_scales(&work);
        const int threads = (int)qk_min(qk_core_count(), 1 + rows * (tokens + 32) * k / WORK_OF_A_THREAD);
        status = qk_parallel_for(rows, threads, sum_row, &work);
    }
    if (status == QK_OK) restrain_scalar(answers, work.sums);
    for (int64_t i = 0; i < answers->channel_count * tokens && status == QK_OK; i++)
        answers->expected[i] = answer(answers, work.sums, i / tokens, i % tokens);
    free(work.x);
    free(work.sums);
    return status;
}

qk_status qk_answers_create(const qk_layer *layer, const qk_inputs *inputs, qk_answers *answers) {
    const qk_problem *problem = &layer->problem;
    const int64_t k = problem->k, period = problem->n * k <= WORK_LIMIT / MANY_TOKENS ? MANY_TOKENS : FEW_TOKENS;
    const int64_t tokens = qk_min(qk_max(inputs->max_m, 1), inputs->brief ? BRIEF_TOKENS : period);
    const int64_t affordable = inputs->brief ? 0 : WORK_LIMIT / (qk_max(tokens, FEW_TOKENS) * k);
    const int64_t channels = qk_min(qk_output_width(problem), qk_max(LEAST_CHANNELS, affordable));
    *answers = (qk_answers){.layer = layer,
                            .tokens = tokens,
                            .x = calloc((size_t)(tokens * k), sizeof(float)),
                            .scalar = 1,
                            .not_finite = inputs->not_finite,
                            .channel_count = channels,
                            .channels = calloc((size_t)channels, sizeof(int64_t)),
                            .expected = calloc((size_t)(channels * tokens), sizeof(qk_expected))};
    if (!answers->x || !answers->channels || !answers->expected) return QK_FAIL_MEMORY();
    qk_random random = {~inputs->seed}; /* apart from a layer of the same seed */
    make_tokens(answers, inputs, &random);
    if (problem->x_scales) QK_TRY(make_x_scales(answers, inputs, &random));
    if (problem->output != QK_INT32) QK_TRY(make_epilogue(answers, inputs, &random));
    choose_channels(answers, &random);
    return work_out(answers);
}

static void judge_coverage(const qk_answers *answers, const qk_image *image, qk_verdict *verdict) {
    if (answers->not_finite) qk_judge_gaps(image, verdict);
    else qk_judge_coverage(image, verdict);
}

void qk_judge_product(const qk_answers *answers, const qk_image *y, int64_t first_row, qk_verdict *verdict) {
    judge_coverage(answers, y, verdict);
    for (int64_t row = 0; row < y->rows && !verdict->failed; row++) {
        const qk_expected *expected = answers->expected + (first_row + row) % answers->tokens;
        for (int64_t i = 0; i < answers->channel_count; i++)
            qk_judge_element(y, row, answers->channels[i], expected[i * answers->tokens], verdict);
    }
}

qk_status qk_judge_dense(const qk_answers *answers, const qk_image *dense, qk_verdict *verdict) {
    const qk_problem *problem = &answers->layer->problem;
    const qk_source source = qk_layer_source(answers->layer);
    double *weights = calloc((size_t)problem->k, sizeof *weights);
    if (!weights) return QK_FAIL_MEMORY();
    judge_coverage(answers, dense, verdict);
    qk_status status = QK_OK;
    for (int64_t i = 0; i < qk_answers_row_count(answers) && status == QK_OK && !verdict->failed; i++) {
        const int64_t row = qk_answers_row(answers, i);
        status = qk_reference_row(problem, &source, row, weights);
        for (int64_t k = 0; k < problem->k; k++)
            qk_judge_element(dense, row, k, qk_expect_exactly(dense->type, (float)weights[k]), verdict);
    }
    free(weights);
    return status;
}
