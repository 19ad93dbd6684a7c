#include "harness/answers.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/parallel.h"
#include "harness/random.h"

#include <stdlib.h>

enum {
    WORK_LIMIT = 1 << 28,       /* products in the reference: a third of a second on one core */
    WORK_OF_A_THREAD = 1 << 19, /* less is not worth starting one */
    MANY_TOKENS = 307,
    FEW_TOKENS = 61,
    LEAST_CHANNELS = 256,
    EDGE_CHANNELS = 48,
    ONE_HOT_STEP = 1000003 /* a prime, so that the steps visit every k */
};

void qk_answers_free(qk_answers *answers) {
    free(answers->x);
    free(answers->bias);
    free(answers->channels);
    free(answers->expected);
    *answers = (qk_answers){0};
}

static float activation(const qk_layer *layer, qk_random *random) {
    if (layer->values == QK_VALUES_EXACT) return (float)qk_random_sign(random);
    return (float)qk_expect_exactly(layer->problem.activation, qk_random_real(random)).value;
}

static void make_tokens(qk_answers *answers, int one_hot_every, qk_random *random) {
    const int64_t k = answers->layer->problem.k;
    int64_t hot = k - 1;
    for (int64_t token = 0; token < answers->tokens; token++) {
        float *row = answers->x + token * k;
        if (one_hot_every && (token + 1) % one_hot_every == 0) {
            row[hot] = activation(answers->layer, random);
            hot = (hot + ONE_HOT_STEP) % k;
        } else {
            for (int64_t i = 0; i < k; i++) row[i] = activation(answers->layer, random);
        }
    }
}

static qk_status make_bias(qk_answers *answers, qk_random *random) {
    const qk_problem *problem = &answers->layer->problem;
    answers->bias = calloc((size_t)problem->n, qk_type_bytes(problem->bias_type));
    if (!answers->bias) return QK_FAIL_MEMORY();
    const bool exact = answers->layer->values == QK_VALUES_EXACT;
    for (size_t channel = 0; channel < (size_t)problem->n; channel++)
        qk_store_float(problem->bias_type, answers->bias, channel,
                       exact ? (double)qk_random_between(random, -127, 127) * 0x1p-7 : qk_random_real(random));
    return QK_OK;
}

/* Both edges, and one channel from each of equal stretches between them. A count of N gives every channel. */
static void choose_channels(qk_answers *answers, qk_random *random) {
    const int64_t n = answers->layer->problem.n, count = answers->channel_count;
    const int64_t edge = qk_min(EDGE_CHANNELS, count / 2), stretches = count - 2 * edge, inner = n - 2 * edge;
    for (int64_t i = 0; i < edge; i++) {
        answers->channels[i] = i;
        answers->channels[count - 1 - i] = n - 1 - i;
    }
    for (int64_t i = 0; i < stretches; i++)
        answers->channels[edge + i] =
            edge + qk_random_between(random, i * inner / stretches, (i + 1) * inner / stretches - 1);
}

static qk_status answer_channel(void *user, int64_t index) {
    const qk_answers *answers = user;
    const qk_problem *problem = &answers->layer->problem;
    const qk_source source = qk_layer_source(answers->layer);
    const int64_t channel = answers->channels[index];
    const double bias = answers->bias ? qk_load_float(problem->bias_type, answers->bias, (size_t)channel) : 0;
    qk_expected *column = answers->expected + index * answers->tokens;
    QK_TRY(qk_reference_column(problem, &source, channel, answers->x, answers->tokens, bias, column));
    if (answers->layer->values != QK_VALUES_EXACT) return QK_OK;
    for (int64_t token = 0; token < answers->tokens; token++)
        column[token] = qk_expect_exactly(problem->output, column[token].value);
    return QK_OK;
}

qk_status qk_answers_create(const qk_layer *layer, const qk_inputs *inputs, qk_answers *answers) {
    const int64_t n = layer->problem.n, k = layer->problem.k;
    const int64_t tokens =
        qk_min(qk_max(inputs->max_m, 1), n * k <= WORK_LIMIT / MANY_TOKENS ? MANY_TOKENS : FEW_TOKENS);
    const int64_t channels = qk_min(n, qk_max(LEAST_CHANNELS, WORK_LIMIT / (qk_max(tokens, FEW_TOKENS) * k)));
    *answers = (qk_answers){.layer = layer,
                            .tokens = tokens,
                            .x = calloc((size_t)(tokens * k), sizeof(float)),
                            .channel_count = channels,
                            .channels = calloc((size_t)channels, sizeof(int64_t)),
                            .expected = calloc((size_t)(channels * tokens), sizeof(qk_expected))};
    if (!answers->x || !answers->channels || !answers->expected) return QK_FAIL_MEMORY();
    qk_random random = {~inputs->seed}; /* apart from a layer of the same seed */
    make_tokens(answers, inputs->one_hot_every, &random);
    if (inputs->bias) QK_TRY(make_bias(answers, &random));
    choose_channels(answers, &random);
    const int threads = (int)qk_min(qk_core_count(), 1 + channels * tokens * k / WORK_OF_A_THREAD);
    return qk_parallel_for(channels, threads, answer_channel, answers);
}

void qk_judge_product(const qk_answers *answers, const qk_image *y, int64_t first_row, qk_verdict *verdict) {
    qk_judge_coverage(y, verdict);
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
    qk_judge_coverage(dense, verdict);
    qk_status status = QK_OK;
    for (int64_t i = 0; i < answers->channel_count && status == QK_OK && !verdict->failed; i++) {
        status = qk_reference_row(problem, &source, answers->channels[i], weights);
        for (int64_t k = 0; k < problem->k; k++)
            qk_judge_element(dense, answers->channels[i], k, qk_expect_exactly(dense->type, weights[k]), verdict);
    }
    free(weights);
    return status;
}
