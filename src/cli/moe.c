#include "cli/moe.h"

#include "base/integers.h"
#include "harness/batch.h"

#include <inttypes.h>
#include <stdlib.h>

static const struct model {
    const char *name, *weight;
    int64_t experts, top_k, hidden, width;
    qk_type activation;
    qk_gate gate;
    bool gpt_oss; /* with biases, and gate and up rows that alternate */
} models[QK_MOE_MODELS] = {{"mixtral-8x7b", "uint4", 8, 2, 4096, 14336, QK_F16, QK_GATE_SILU, false},
                           {"qwen3-30b-a3b", "uint4", 128, 8, 2048, 768, QK_F16, QK_GATE_SILU, false},
                           {"gpt-oss-20b", "mxfp4", 32, 4, 2880, 2880, QK_BF16, QK_GATE_CLAMPED, true}};

static bool is_in_suite(const qk_cli *cli, const struct model *model) {
    const char *suite = qk_cli_string(cli, "suite", "");
    return strcmp(suite, "moe") == 0 || strcmp(suite, model->name) == 0;
}

bool qk_moe_is_wanted(const qk_cli *cli) {
    for (int i = 0; i < QK_MOE_MODELS; i++)
        if (is_in_suite(cli, &models[i])) return true;
    return qk_cli_has(cli, "experts");
}

/* Down goes back from gate_up's channels to its K. */
static qk_status add_down(const qk_cli *cli, qk_layout usual, qk_moe_layer *layer) {
    qk_op_desc *gate_up = &layer->descs[0], *down = &layer->descs[1];
    if (!gate_up->gate && !qk_cli_has(cli, "gate")) gate_up->gate = QK_GATE_SILU;
    *down = *gate_up;
    down->n = gate_up->k;
    down->k = qk_output_width(gate_up);
    down->gate = QK_GATE_NONE;
    down->flags &= ~(uint64_t)QK_OP_GATE_INTERLEAVED;
    qk_problem problem;
    QK_TRY(qk_problem_from_desc(gate_up, &problem));
    QK_TRY(qk_cli_integer(cli, "top-k", 1, QK_MAX_EXPERTS, &layer->top_k));
    return qk_read_layout(cli, down, usual, &layer->layout);
}

/* --weight replaces the model's format, and with it the activation type that goes with that. */
static qk_status read_model(const qk_cli *cli, const struct model *model, qk_moe_layer *layer) {
    const qk_format *own = qk_cli_has(cli, "weight") ? NULL : qk_find_format(qk_named_formats, model->weight);
    qk_op_desc *desc = &layer->descs[0];
    *layer = (qk_moe_layer){.name = model->name, .top_k = model->top_k, .bias = model->gpt_oss};
    if (own) {
        *desc = qk_format_desc(own, 2 * model->width, model->hidden);
        desc->activation = model->activation;
        QK_TRY(qk_cli_kernel_options(cli, desc));
    } else {
        QK_TRY(qk_cli_layer_of_shape(cli, 2 * model->width, model->hidden, desc));
    }
    desc->experts = model->experts;
    if (!qk_cli_has(cli, "gate")) desc->gate = model->gate;
    if (desc->gate && model->gpt_oss) desc->flags |= QK_OP_GATE_INTERLEAVED;
    return add_down(cli, own ? own->layout : QK_LAYOUT_GPTQ, layer);
}

qk_status qk_moe_read(const qk_cli *cli, qk_moe_workload *workload) {
    *workload = (qk_moe_workload){0};
    QK_TRY(qk_read_timed_tokens(cli, "1,16,64,4096", &workload->tokens));
    if (!qk_cli_has(cli, "suite")) {
        qk_moe_layer *layer = &workload->layers[workload->layer_count++];
        *layer = (qk_moe_layer){.name = "layer", .top_k = 2};
        QK_TRY(qk_cli_layer(cli, &layer->descs[0]));
        return add_down(cli, QK_LAYOUT_GPTQ, layer);
    }
    if (qk_cli_has(cli, "n") || qk_cli_has(cli, "k") || qk_cli_has(cli, "experts"))
        return QK_CLI_USAGE("--suite %s brings its own shapes: leave out --n, --k and --experts",
                            qk_cli_string(cli, "suite", ""));
    for (int i = 0; i < QK_MOE_MODELS; i++)
        if (is_in_suite(cli, &models[i]))
            QK_TRY(read_model(cli, &models[i], &workload->layers[workload->layer_count++]));
    return QK_OK;
}

typedef struct walk {
    qk_cli *cli;
    const qk_session *session;
    const qk_moe_workload *workload;
    qk_moe_visitor visit;
    void *user;
    qk_op *ops[QK_MOE_MODELS][2];
} walk;

static void add_kernels(const qk_op *op, int64_t m, bool every_plan, qk_batch *batch) {
    qk_plan plans[QK_MAX_CANDIDATES] = {qk_op_plan(op, m)};
    const int count = every_plan ? qk_op_candidates(op, m, plans) : 1;
    for (int i = 0; i < count; i++) qk_batch_add_plan(batch, op, &plans[i]);
}

/* All at once, so that every core has a kernel to compile. */
static qk_status create_ops(walk *run, bool every_plan, qk_batch *batch) {
    const qk_moe_workload *workload = run->workload;
    for (int i = 0; i < 2 * workload->layer_count; i++) {
        const qk_moe_layer *layer = &workload->layers[i / 2];
        qk_op **op = &run->ops[i / 2][i % 2];
        QK_TRY(qk_op_create(run->session->context, &layer->descs[i % 2], op));
        for (int64_t t = 0; t < qk_cli_tokens_count(&workload->tokens); t++)
            add_kernels(*op, qk_min(qk_cli_tokens_at(&workload->tokens, t) * layer->top_k, QK_MAX_EXTENT), every_plan,
                        batch);
        qk_batch_add_packing(batch, *op, false);
        qk_batch_add_routing(batch, *op);
        if (i % 2 && !qk_expert_layer_workspace_size(run->ops[i / 2][0], *op, qk_cli_tokens_max(&workload->tokens),
                                                     layer->top_k))
            return QK_ERR_UNSUPPORTED;
    }
    qk_batch_compile(batch);
    return QK_OK;
}

static qk_status visit_tokens(const walk *run, const qk_moe_layer *layer, const qk_bank *banks, int64_t tokens) {
    const qk_mixture_desc desc = {.first = &banks[0],
                                  .second = &banks[1],
                                  .tokens = tokens,
                                  .top_k = layer->top_k,
                                  .args_flags = qk_cli_has(run->cli, "no-overlap") ? QK_ARGS_NO_OVERLAP : 0,
                                  .weight_type = QK_F32,
                                  .seed = 1};
    qk_mixture mixture;
    qk_mixture_bench bench = {0};
    qk_verdict verdict = {0};
    qk_status status = qk_mixture_create(&desc, &mixture);
    if (status == QK_OK) status = qk_mixture_check(&mixture, NULL, &verdict);
    if (verdict.failed)
        qk_cli_progress("FAILED %s at %" PRId64 " tokens, so not timed: %s", layer->name, tokens, verdict.why);
    run->cli->failed |= verdict.failed;
    if (status == QK_OK && !verdict.failed) status = qk_mixture_bench_create(&mixture, &bench);
    if (status == QK_OK) status = run->visit(run->user, layer, tokens, verdict.failed ? NULL : &bench);
    qk_mixture_bench_free(&bench);
    qk_mixture_free(&mixture);
    return status;
}

static qk_status visit_layer(const walk *run, int index) {
    const qk_moe_layer *layer = &run->workload->layers[index];
    const qk_cli_tokens *tokens = &run->workload->tokens;
    qk_bank banks[2] = {0};
    qk_status status = QK_OK;
    for (int i = 0; i < 2 && status == QK_OK; i++)
        status = qk_bank_create(&run->session->gpu, run->ops[index][i], layer->layout, layer->bias, 1 + (uint64_t)i,
                                &banks[i]);
    for (int64_t i = 0; i < qk_cli_tokens_count(tokens) && status == QK_OK; i++)
        status = visit_tokens(run, layer, banks, qk_cli_tokens_at(tokens, i));
    for (int i = 0; i < 2; i++) qk_bank_free(&banks[i]);
    return status;
}

qk_status qk_moe_each(qk_cli *cli, const qk_session *session, const qk_moe_workload *workload, bool every_plan,
                      qk_moe_visitor visit, void *user) {
    walk run = {cli, session, workload, visit, user, {{0}}};
    qk_batch *batch = calloc(1, sizeof *batch);
    qk_status status = batch ? create_ops(&run, every_plan, batch) : QK_FAIL_MEMORY();
    free(batch);
    for (int i = 0; i < workload->layer_count && status == QK_OK; i++) status = visit_layer(&run, i);
    for (int i = 0; i < 2 * QK_MOE_MODELS; i++) qk_op_destroy(run.ops[i / 2][i % 2]);
    return status;
}
