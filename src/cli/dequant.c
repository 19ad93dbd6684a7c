#include "cli/checkpoint.h"
#include "cli/matrix_file.h"
#include "reference/reference.h"

#include <inttypes.h>
#include <stdlib.h>

/* A global scale multiplies last and in fp32, as in the quantisers' own code. */
static qk_status expand_rows(const qk_problem *problem, const qk_source *source, double *row, qk_factors *factors,
                             float *values) {
    for (int64_t n = 0; n < problem->n; n++) {
        QK_TRY(qk_reference_factors(problem, source, n, row, factors));
        for (const qk_factors *each = factors; each < factors + problem->k; each++)
            *values++ = (float)(each->value * each->scale + each->offset) * (float)each->global;
    }
    return QK_OK;
}

static qk_status expand(const qk_cli_model_layer *layer, qk_cli_matrix *weight) {
    qk_problem problem;
    QK_TRY(qk_cli_layer_problem(layer, &problem));
    *weight = (qk_cli_matrix){"weight", QK_F32, problem.n, problem.k, NULL};
    QK_TRY(qk_cli_matrix_allocate(weight));
    double *row = malloc((size_t)problem.k * sizeof *row);
    qk_factors *factors = malloc((size_t)problem.k * sizeof *factors);
    const qk_status status =
        row && factors ? expand_rows(&problem, &layer->source, row, factors, weight->data) : QK_FAIL_MEMORY();
    free(row);
    free(factors);
    return status;
}

static qk_status report(const qk_cli *cli, const qk_cli_model_layer *layer, const char *output) {
    if (cli->json)
        return qk_cli_print_json(json_pack("{so sI sI so}", "layer", qk_cli_json_string(layer->name), "n",
                                           (json_int_t)layer->desc.n, "k", (json_int_t)layer->desc.k, "output",
                                           qk_cli_json_string(output)));
    qk_cli_progress("wrote weight, f32 [%" PRId64 ", %" PRId64 "], to %s", layer->desc.n, layer->desc.k, output);
    return QK_OK;
}

static qk_status dequant(qk_cli *cli) {
    const char *output = NULL;
    QK_TRY(qk_cli_required(cli, "output", &output));
    qk_cli_model_layer layer;
    qk_cli_matrix weight = {0};
    qk_status status = qk_cli_open_layer(cli, &layer);
    if (status == QK_OK) status = expand(&layer, &weight);
    if (status == QK_OK) status = qk_cli_matrix_write(&weight, output);
    if (status == QK_OK) status = report(cli, &layer, output);
    free(weight.data);
    qk_cli_close_layer(&layer);
    return status;
}

static const qk_cli_option options[] = {
    QK_CLI_MODEL_LAYER_OPTIONS, {"output", 'o', "FILE", "the safetensors file to write"}, {0}};

const qk_cli_command qk_cli_dequant = {
    .name = "dequant",
    .summary = "expand a checkpoint's layer to fp32, on the CPU",
    .usage = "MODEL [--layer NAME] [--tp N --rank R] [--fuse] -o FILE",
    .description = "Writes one tensor, `weight` [N,K]. It needs no GPU.",
    .examples = "qkiln dequant ./model --layer model.layers.0.mlp.down_proj -o weight.safetensors",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = dequant,
};
