/* qkiln check: the device against the CPU reference. */
#include "cli/check_session.h"

#include "harness/mixture.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct checking {
    const qk_cli *cli;
    qk_session session;
    qk_op *op;
    qk_cli_tokens tokens;
    qk_plan plan;
    bool has_plan;
    int64_t seed, top_k, cases;
    double worst_share;
    json_t *failures;
} checking;

/* Rounds also differ in all that is no part of the layer: layout, epilogue, strides and alignment. */
typedef struct check_round {
    const char *name;
    qk_values values;
    qk_layout layout;
    qk_trial_desc desc;
} check_round;

static const check_round rounds[] = {
    {"random inputs", QK_VALUES_RANDOM, QK_LAYOUT_GPTQ, {.inputs = {0}}},
    {"exact inputs with a bias, a scalar and a residual",
     QK_VALUES_EXACT,
     QK_LAYOUT_AWQ,
     {.inputs = {.bias = true, .scalar = true, .residual = QK_RESIDUAL_APART}, .x_gap = 8, .y_gap = 3, .y_offset = 1}},
    {"random inputs with a bias, a scalar and y as the residual",
     QK_VALUES_RANDOM,
     QK_LAYOUT_PLAIN,
     {.inputs = {.bias = true, .scalar = true, .residual = QK_RESIDUAL_IN_PLACE}}}};

static const check_round expert_rounds[] = {
    {"random inputs", QK_VALUES_RANDOM, QK_LAYOUT_GPTQ, {.inputs = {0}}},
    {"random inputs with biases and a residual", QK_VALUES_RANDOM, QK_LAYOUT_PLAIN, {.inputs = {.bias = true}}}};

static qk_status record(checking *run, const char *what, const check_round *round, const qk_verdict *verdict) {
    run->cases++;
    run->worst_share = fmax(run->worst_share, verdict->worst_share);
    if (!verdict->failed) return QK_OK;
    if (!run->cli->json) printf("FAILED %s, %s: %s\n", what, round->name, verdict->why);
    json_t *failure = json_pack("{s:s, s:s, s:s}", "case", what, "inputs", round->name, "why", verdict->why);
    return json_array_append_new(run->failures, failure) == 0 ? QK_OK : QK_FAIL_MEMORY();
}

static qk_status check_products(checking *run, qk_trial *trial, const check_round *round) {
    for (int64_t i = 0; i < qk_cli_tokens_count(&run->tokens); i++) {
        const qk_args args = qk_trial_args(trial, qk_cli_tokens_at(&run->tokens, i));
        qk_verdict verdict = {0};
        QK_TRY(qk_trial_check(trial, run->has_plan ? &run->plan : NULL, &args, &verdict));
        char what[32];
        snprintf(what, sizeof what, "M = %" PRId64, args.m);
        QK_TRY(record(run, what, round, &verdict));
    }
    return QK_OK;
}

static qk_status check_packing(checking *run, qk_trial *trial, const check_round *round) {
    qk_verdict unpacked = {0}, expanded = {0};
    QK_TRY(qk_trial_check_unpack(trial, &unpacked));
    QK_TRY(record(run, "qk_unpack", round, &unpacked));
    for (qk_type type = QK_F32; type >= QK_F16; type--) QK_TRY(qk_trial_check_dequantize(trial, type, &expanded));
    return record(run, "qk_dequantize", round, &expanded);
}

static qk_status run_round(checking *run, const check_round *round) {
    qk_trial_desc desc = round->desc;
    desc.inputs.seed = (uint64_t)run->seed + (uint64_t)(round - rounds);
    desc.inputs.max_m = qk_cli_tokens_max(&run->tokens);
    desc.inputs.one_hot_every = 4;
    qk_layout layout = QK_LAYOUT_PLAIN;
    qk_layer layer = {0};
    qk_trial trial = {0};
    qk_status status = qk_read_layout(run->cli, qk_op_problem(run->op), round->layout, &layout);
    if (status == QK_OK)
        status = qk_layer_random(qk_op_problem(run->op), layout, round->values, desc.inputs.seed, &layer);
    if (status == QK_OK) status = qk_trial_create(&run->session.gpu, run->op, &layer, &desc, &trial);
    if (status == QK_OK && round == rounds) status = check_packing(run, &trial, round);
    if (status == QK_OK) status = check_products(run, &trial, round);
    qk_trial_free(&trial);
    qk_layer_free(&layer);
    return status;
}

/* Rows for the mixture's routing: as offsets, or as a batch that is padded to its busiest expert. */
static qk_status check_bounds(checking *run, const qk_mixture *mixture, bool batched, qk_verdict *verdict) {
    const int64_t experts = qk_op_problem(run->op)->experts;
    qk_bank_case call = {mixture->rows.rows, mixture->offsets, batched, mixture->desc.awkward,
                         run->has_plan ? &run->plan : NULL};
    if (!batched) return qk_bank_check(mixture->desc.first, &call, verdict);
    int32_t *counts = calloc((size_t)experts, sizeof *counts);
    if (!counts) return QK_FAIL_MEMORY();
    call.m = 0;
    call.bounds = counts;
    for (int64_t expert = 0; expert < experts; expert++) {
        counts[expert] = mixture->offsets[expert + 1] - mixture->offsets[expert];
        if (counts[expert] * experts > call.m) call.m = counts[expert] * experts;
    }
    const qk_status status = qk_bank_check(mixture->desc.first, &call, verdict);
    free(counts);
    return status;
}

static qk_status check_routing(checking *run, const qk_bank *bank, int64_t tokens, const check_round *round) {
    static const char *const ways[] = {"offsets", "a padded batch", "top-k ids"};
    const qk_mixture_desc desc = {.first = bank,
                                  .tokens = tokens,
                                  .top_k = run->top_k,
                                  .weight_type = QK_F32,
                                  .awkward = round->desc.inputs.bias,
                                  .seed = (uint64_t)(run->seed + tokens)};
    const int way_count = run->has_plan ? 1 : qk_op_problem(run->op)->output == QK_INT32 ? 2 : 3;
    qk_mixture mixture;
    qk_status status = qk_mixture_create(&desc, &mixture);
    for (int way = 0; way < way_count && status == QK_OK; way++) {
        qk_verdict verdict = {0};
        char what[64];
        snprintf(what, sizeof what, "%" PRId64 " tokens by %s", tokens, ways[way]);
        status = way < 2 ? check_bounds(run, &mixture, way, &verdict) : qk_mixture_check(&mixture, NULL, &verdict);
        if (status == QK_OK) status = record(run, what, round, &verdict);
    }
    qk_mixture_free(&mixture);
    return status;
}

static qk_status run_expert_round(checking *run, const check_round *round) {
    const qk_problem *problem = qk_op_problem(run->op);
    qk_layout layout = QK_LAYOUT_PLAIN;
    qk_verdict expanded = {0};
    qk_bank bank;
    QK_TRY(qk_read_layout(run->cli, problem, round->layout, &layout));
    qk_status status = qk_bank_create(&run->session.gpu, run->op, layout, round->desc.inputs.bias,
                                      (uint64_t)run->seed + (uint64_t)(round - expert_rounds), &bank);
    if (status == QK_OK) status = qk_bank_check_dequantize(&bank, problem->experts - 1, &expanded);
    if (status == QK_OK) status = record(run, "qk_dequantize_expert", round, &expanded);
    for (int64_t i = 0; i < qk_cli_tokens_count(&run->tokens) && status == QK_OK; i++)
        status = check_routing(run, &bank, qk_cli_tokens_at(&run->tokens, i), round);
    qk_bank_free(&bank);
    return status;
}

static qk_status read_plan(checking *run) {
    const char *text = qk_cli_string(run->cli, "plan", NULL);
    run->has_plan = text != NULL;
    if (text && !qk_plan_from_text(text, &run->plan))
        return QK_CLI_USAGE("--plan is '%s', but must be a plan as bench and tune print them", text);
    return QK_OK;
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
    qk_layout layout = QK_LAYOUT_PLAIN;
    QK_TRY(qk_cli_layer(run->cli, &desc));
    QK_TRY(qk_read_layout(run->cli, &desc, layout, &layout)); /* so that it is refused where there is no GPU too */
    QK_TRY(read_plan(run));
    QK_TRY(qk_cli_read_tokens(run->cli, "1,7,16,33,70,300", &run->tokens));
    QK_TRY(qk_cli_integer(run->cli, "seed", 0, INT64_MAX, &run->seed));
    QK_TRY(qk_cli_integer(run->cli, "top-k", 1, QK_MAX_EXPERTS, &run->top_k));
    QK_TRY(qk_session_open(run->cli, &run->session));
    QK_TRY(qk_op_create(run->session.context, &desc, &run->op));
    if (!run->cli->json) qk_session_print_card(&run->session);
    for (size_t i = 0; i < QK_COUNT_OF(rounds) && !desc.experts; i++) QK_TRY(run_round(run, &rounds[i]));
    for (size_t i = 0; i < QK_COUNT_OF(expert_rounds) && desc.experts; i++)
        QK_TRY(run_expert_round(run, &expert_rounds[i]));
    return report(run);
}

static qk_status run_check(qk_cli *cli) {
    checking run = {.cli = cli, .seed = 1, .top_k = 2, .failures = json_array()};
    const qk_status status = check_layer(&run);
    cli->failed = json_array_size(run.failures) > 0;
    json_decref(run.failures);
    qk_op_destroy(run.op);
    qk_session_close(&run.session);
    return status;
}

static const qk_cli_option options[] = {{"seed", 0, "NUMBER", "of the weights and activations (default 1)"},
                                        QK_LAYOUT_OPTION,
                                        {"plan", 0, "PLAN", "use this plan, as bench prints it, at every M"},
                                        {0}};

const qk_cli_command qk_cli_check = {
    .name = "check",
    .summary = "compare the GPU's results with the CPU reference",
    .usage = "--n N --k K [OPTIONS]",
    .description = "Multiplies a made-up layer at each M (default 1,7,16,33,70,300): with random inputs, which must\n"
                   "fall within the bound of docs/accuracy.md, and with inputs whose result is exact; without a bias,\n"
                   "a scalar and a residual, and with them. It also checks qk_dequantize and qk_unpack, and that\n"
                   "nothing was written outside a buffer. With --experts each token chooses --top-k (default 2) at\n"
                   "random, and the rows are given as offsets, as a padded batch and as ids.",
    .examples = "qkiln check --n 4096 --k 4096 --m 1..300\n"
                "qkiln check --n 1536 --k 2048 --gate silu --experts 128 --top-k 8\n"
                "qkiln check --n 200 --k 328 --group 32 --zeros int --act bf16 --backend mma\n"
                "qkiln check --n 256 --k 512 --weight fp8-block --act e4m3 --x-scales block --gate silu",
    .options = options,
    .shared = QK_CLI_LAYER,
    .run = run_check};
