#include "cli/checkpoint.h"
#include "cli/matrix_file.h"
#include "reference/reference.h"

#include <inttypes.h>
#include <stdlib.h>

static qk_status expand(const qk_cli_model_layer *layer, qk_cli_matrix *weight) {
    qk_problem problem;
    QK_TRY(qk_cli_layer_problem(layer, &problem));
    *weight = (qk_cli_matrix){"weight", QK_F32, problem.n, problem.k, NULL};
    QK_TRY(qk_cli_matrix_allocate(weight));
    double *row = malloc((size_t)problem.k * sizeof *row);
    if (!row) return QK_FAIL_MEMORY();
    float *values = weight->data;
    qk_status status = QK_OK;
    for (int64_t n = 0; n < problem.n && status == QK_OK; n++) {
        status = qk_reference_row(&problem, &layer->source, n, row);
        for (int64_t k = 0; k < problem.k && status == QK_OK; k++) *values++ = (float)row[k];
    }
    free(row);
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
    qk_model_close(layer.model);
    return status;
}

static const qk_cli_option options[] = {
    QK_CLI_LAYER_NAME_OPTION, {"output", 'o', "FILE", "the safetensors file to write"}, {0}};

const qk_cli_command qk_cli_dequant = {
    .name = "dequant",
    .summary = "expand a checkpoint's layer to fp32, on the CPU",
    .usage = "MODEL [--layer NAME] -o FILE",
    .description = "Writes one tensor, `weight` [N,K], with each value rounded once. It needs no GPU.",
    .examples = "qkiln dequant ./model --layer model.layers.0.mlp.down_proj -o weight.safetensors",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = dequant,
};
