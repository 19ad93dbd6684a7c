#include "cli/checkpoint.h"

#include <inttypes.h>

qk_status qk_cli_open_model(const qk_cli *cli, qk_model **model) {
    const char *path = cli->operands[0];
    return qk_cli_model_status(qk_cli_has(cli, "config-only") ? qk_model_open_config(path, model)
                                                              : qk_model_open(path, model));
}

qk_status qk_cli_model_op(const qk_cli *cli, qk_role role, qk_op_desc *desc) {
    const qk_type bias_type = desc->bias_type;
    QK_TRY(qk_cli_kernel_options(cli, desc));
    if (bias_type) desc->bias_type = bias_type;
    if (role != QK_ROLE_GATE_UP && role != QK_ROLE_GATE_UP_INTERLEAVED) desc->gate = QK_GATE_NONE;
    desc->flags &= ~(uint64_t)QK_OP_GATE_INTERLEAVED;
    if (desc->gate && role == QK_ROLE_GATE_UP_INTERLEAVED) desc->flags |= QK_OP_GATE_INTERLEAVED;
    return QK_OK;
}

static qk_status choose_layer(const qk_cli *cli, qk_cli_model_layer *layer, int64_t *index) {
    const char *name = qk_cli_string(cli, "layer", NULL);
    qk_model_info info = qk_model_info_default();
    QK_TRY(qk_cli_model_status(qk_model_get_info(layer->model, &info)));
    layer->desc.activation = info.activation;
    if (name) return qk_cli_model_status(qk_model_find_layer(layer->model, name, index));
    if (info.layer_count == 1 || !info.has_weights) return QK_OK; /* reading it will say what is missing */
    return QK_CLI_USAGE("--layer is required, as %s has %" PRId64 " layers; qkiln inspect lists them", cli->operands[0],
                        info.layer_count);
}

/* The message is the model library's. */
static qk_status read_fused(int64_t index, const qk_rank *rank, qk_cli_model_layer *layer) {
    int64_t indices[QK_MAX_SIBLINGS];
    qk_weights *parts[QK_MAX_SIBLINGS] = {0};
    int count = 0;
    QK_TRY(qk_model_siblings(layer->model, index, indices, &count));
    if (count == 1) return qk_model_read_layer(layer->model, index, rank, &layer->weights);
    qk_status status = QK_OK;
    for (int i = 0; i < count && status == QK_OK; i++)
        status = qk_model_read_layer(layer->model, indices[i], rank, &parts[i]);
    if (status == QK_OK) status = qk_weights_fuse((const qk_weights *const *)parts, count, &layer->weights);
    for (int i = 0; i < count; i++) qk_weights_free(parts[i]);
    if (layer->role == QK_ROLE_GATE || layer->role == QK_ROLE_UP) layer->role = QK_ROLE_GATE_UP;
    return status;
}

qk_status qk_cli_open_layer(const qk_cli *cli, qk_cli_model_layer *layer) {
    *layer = (qk_cli_model_layer){.desc = qk_op_desc_for(0, 0, QK_UINT4, QK_F16),
                                  .source = qk_source_for(QK_LAYOUT_PLAIN, NULL, NULL, NULL),
                                  .info = qk_weights_info_default()};
    qk_layer_info info = qk_layer_info_default();
    qk_rank rank = qk_rank_for(0, 1);
    int64_t index = 0;
    QK_TRY(qk_cli_integer(cli, "tp", 1, QK_MODEL_MAX_RANKS, &rank.tp_size));
    QK_TRY(qk_cli_integer(cli, "rank", 0, rank.tp_size - 1, &rank.tp_rank));
    QK_TRY(qk_cli_open_model(cli, &layer->model));
    QK_TRY(choose_layer(cli, layer, &index));
    QK_TRY(qk_cli_model_status(qk_model_layer_info(layer->model, index, &info)));
    layer->name = info.name;
    layer->role = info.role;
    QK_TRY(qk_cli_model_status(qk_cli_has(cli, "fuse")
                                   ? read_fused(index, &rank, layer)
                                   : qk_model_read_layer(layer->model, index, &rank, &layer->weights)));
    if (!layer->weights) return QK_FAIL(QK_ERR_SIZE, "rank %" PRId64 " has no share of %s", rank.tp_rank, layer->name);
    return qk_cli_model_status(qk_weights_describe(layer->weights, &layer->desc, &layer->source, &layer->info));
}

void qk_cli_close_layer(qk_cli_model_layer *layer) {
    qk_weights_free(layer->weights);
    qk_model_close(layer->model);
}

qk_status qk_cli_layer_problem(const qk_cli_model_layer *layer, qk_problem *problem) {
    const qk_status status = qk_problem_from_desc(&layer->desc, problem);
    if (status != QK_OK) qk_set_error("%s: %s", layer->name, qk_last_error());
    return status;
}
