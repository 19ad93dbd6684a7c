#include "cli/checkpoint.h"

#include <inttypes.h>

static qk_status choose_layer(const qk_cli *cli, const qk_model *model, int64_t *index) {
    const char *name = qk_cli_string(cli, "layer", NULL);
    if (name) return qk_cli_model_status(qk_model_find_layer(model, name, index));
    *index = 0;
    if (qk_model_layer_count(model) == 1) return QK_OK;
    return QK_CLI_USAGE("--layer is required, as %s has %" PRId64 " layers; qkiln inspect lists them", cli->operands[0],
                        qk_model_layer_count(model));
}

qk_status qk_cli_open_layer(const qk_cli *cli, qk_cli_model_layer *layer) {
    *layer = (qk_cli_model_layer){.desc = qk_op_desc_for(0, 0, QK_UINT4, QK_F16),
                                  .source = qk_source_for(QK_LAYOUT_PLAIN, NULL, NULL, NULL),
                                  .data = qk_layer_data_default()};
    qk_layer_info info = qk_layer_info_default();
    int64_t index = 0;
    QK_TRY(qk_cli_model_status(qk_model_open(cli->operands[0], &layer->model)));
    QK_TRY(choose_layer(cli, layer->model, &index));
    QK_TRY(qk_cli_model_status(qk_model_layer_info(layer->model, index, &info)));
    layer->name = info.name;
    return qk_cli_model_status(qk_model_read_layer(layer->model, index, &layer->desc, &layer->source, &layer->data));
}

qk_status qk_cli_layer_problem(const qk_cli_model_layer *layer, qk_problem *problem) {
    const qk_status status = qk_problem_from_desc(&layer->desc, problem);
    if (status != QK_OK) qk_set_error("%s: %s", layer->name, qk_last_error());
    return status;
}
