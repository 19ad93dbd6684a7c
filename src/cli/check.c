/* qkiln check: the device against the CPU reference. */
#include "cli/check_session.h"

#include <inttypes.h>
#include <math.h>

typedef struct checking {
    const qk_cli *cli;
    qk_session session;
    qk_op *op;
    qk_cli_tokens tokens;
    int64_t seed, cases;
    double worst_share;
    json_t *failures;
} checking;

static qk_status record(checking *run, const char *what, qk_values values, const qk_verdict *verdict) {
    const char *inputs = values == QK_VALUES_EXACT ? "exact" : "random";
    run->cases++;
    run->worst_share = fmax(run->worst_share, verdict->worst_share);
    if (!verdict->failed) return QK_OK;
    if (!run->cli->json) printf("FAILED %s, %s inputs: %s\n", what, inputs, verdict->why);
    json_t *failure = json_pack("{s:s, s:s, s:s}", "case", what, "inputs", inputs, "why", verdict->why);
    return json_array_append_new(run->failures, failure) == 0 ? QK_OK : QK_FAIL_MEMORY();
}

static qk_status check_products(checking *run, qk_trial *trial, qk_values values) {
    for (int64_t i = 0; i < qk_cli_tokens_count(&run->tokens); i++) {
        const qk_args args = qk_trial_args(trial, qk_cli_tokens_at(&run->tokens, i));
        qk_verdict verdict = {0};
        QK_TRY(qk_trial_check(trial, NULL, &args, &verdict));
        char what[32];
        snprintf(what, sizeof what, "M = %" PRId64, args.m);
        QK_TRY(record(run, what, values, &verdict));
    }
    return QK_OK;
}

static qk_status check_expansion(checking *run, qk_trial *trial) {
    qk_verdict verdict = {0};
    QK_TRY(qk_trial_check_dequantize(trial, qk_op_problem(run->op)->activation, &verdict));
    /* Its bound is 0 whatever the inputs are. */
    return record(run, "qk_dequantize", QK_VALUES_RANDOM, &verdict);
}

/* The two rounds also differ in all that is no part of the layer: layout, bias, strides and alignment. */
static qk_status check_round(checking *run, qk_values values) {
    const bool exact = values == QK_VALUES_EXACT;
    const qk_inputs inputs = {(uint64_t)run->seed, qk_cli_tokens_max(&run->tokens), .one_hot_every = 4, .bias = exact};
    const qk_trial_desc desc = {inputs, .x_gap = exact ? 8 : 0, .y_gap = exact ? 3 : 0, .y_offset = exact};
    qk_layer layer;
    qk_trial trial = {0};
    qk_status status =
        qk_layer_random(qk_op_problem(run->op), exact ? QK_LAYOUT_AWQ : QK_LAYOUT_GPTQ, values, inputs.seed, &layer);
    if (status == QK_OK) status = qk_trial_create(&run->session.gpu, run->op, &layer, &desc, &trial);
    if (status == QK_OK) status = check_products(run, &trial, values);
    if (status == QK_OK && !exact) status = check_expansion(run, &trial);
    qk_trial_free(&trial);
    qk_layer_free(&layer);
    return status;
}

static qk_status report(const checking *run) {
    const int64_t failed = (int64_t)json_array_size(run->failures);
    if (!run->cli->json) {
        printf("%" PRId64 " cases, %" PRId64 " failed; the largest error within its bound used %.0f%% of it\n",
               run->cases, failed, floor(100 * run->worst_share));
        return QK_OK;
    }
    json_t *result = qk_session_json(&run->session);
    json_object_update_new(result, json_pack("{s:I, s:I, s:f, s:O}", "cases", (json_int_t)run->cases, "failed",
                                             (json_int_t)failed, "worst_share_of_bound", run->worst_share, "failures",
                                             run->failures));
    return qk_cli_print_json(result);
}

static qk_status check_layer(checking *run) {
    if (!run->failures) return QK_FAIL_MEMORY();
    qk_op_desc desc;
    qk_problem problem;
    QK_TRY(qk_cli_layer(run->cli, &desc));
    QK_TRY(qk_problem_from_desc(&desc, &problem));
    QK_TRY(qk_cli_read_tokens(run->cli, "1,7,16,33,70,300", &run->tokens));
    QK_TRY(qk_cli_integer(run->cli, "seed", 0, INT64_MAX, &run->seed));
    QK_TRY(qk_session_open(run->cli, &run->session));
    QK_TRY(qk_op_create(run->session.context, &desc, &run->op));
    if (!run->cli->json) qk_session_print_card(&run->session);
    QK_TRY(check_round(run, QK_VALUES_RANDOM));
    QK_TRY(check_round(run, QK_VALUES_EXACT));
    return report(run);
}

static qk_status run_check(qk_cli *cli) {
    checking run = {.cli = cli, .seed = 1, .failures = json_array()};
    const qk_status status = check_layer(&run);
    cli->failed = json_array_size(run.failures) > 0;
    json_decref(run.failures);
    qk_op_destroy(run.op);
    qk_session_close(&run.session);
    return status;
}

static const qk_cli_option options[] = {{"seed", 0, "NUMBER", "of the weights and activations (default 1)"}, {0}};

const qk_cli_command qk_cli_check = {
    .name = "check",
    .summary = "compare the GPU's results with the CPU reference",
    .usage = "--n N --k K [OPTIONS]",
    .description = "Multiplies a made-up layer at each M (default 1,7,16,33,70,300), once with random inputs, which\n"
                   "must fall within the bound of docs/accuracy.md, and once with inputs whose result is exact.\n"
                   "It also checks qk_dequantize, and that nothing was written outside a buffer.",
    .examples = "qkiln check --n 4096 --k 4096 --m 1..300\n"
                "qkiln check --n 200 --k 328 --group 32 --zeros int --act bf16 --backend mma",
    .options = options,
    .shared = QK_CLI_LAYER,
    .run = run_check};
