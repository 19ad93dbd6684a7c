#include "base/numbers.h"
#include "cli/checkpoint.h"

#include <inttypes.h>

static qk_status print_json(const qk_model *model) {
    json_t *layers = json_array();
    size_t bytes = 0;
    qk_status status = QK_OK;
    for (int64_t i = 0; i < qk_model_layer_count(model) && status == QK_OK; i++) {
        qk_layer_info info = qk_layer_info_default();
        status = qk_cli_model_status(qk_model_layer_info(model, i, &info));
        json_t *layer =
            json_pack("{so sI sI ss sI ss sI}", "name", qk_cli_json_string(info.name), "n", (json_int_t)info.n, "k",
                      (json_int_t)info.k, "weight", qk_type_name(info.weight), "group", (json_int_t)info.group_size,
                      "scale", qk_type_name(info.scale_type), "bytes", (json_int_t)info.stored_bytes);
        if (json_array_append_new(layers, layer) != 0 && status == QK_OK) status = QK_FAIL_MEMORY();
        bytes += info.stored_bytes;
    }
    if (status == QK_OK)
        status = qk_cli_print_json(
            json_pack("{ss sI sO}", "format", qk_model_format(model), "bytes", (json_int_t)bytes, "layers", layers));
    json_decref(layers);
    return status;
}

static qk_status print_table(const qk_model *model) {
    const int64_t count = qk_model_layer_count(model);
    size_t bytes = 0;
    printf("%7s %7s  %-6s %5s  %-5s %11s  %s\n", "N", "K", "weight", "group", "scale", "bytes", "layer");
    for (int64_t i = 0; i < count; i++) {
        qk_layer_info info = qk_layer_info_default();
        QK_TRY(qk_cli_model_status(qk_model_layer_info(model, i, &info)));
        printf("%7" PRId64 " %7" PRId64 "  %-6s %5" PRId64 "  %-5s %11zu  ", info.n, info.k, qk_type_name(info.weight),
               info.group_size, qk_type_name(info.scale_type), info.stored_bytes);
        qk_cli_print_name(stdout, info.name);
        putchar('\n');
        bytes += info.stored_bytes;
    }
    printf("%s: %" PRId64 " quantised layer%s, %.2f MiB\n", qk_model_format(model), count, count == 1 ? "" : "s",
           (double)bytes / (1 << 20));
    return QK_OK;
}

static qk_status inspect(qk_cli *cli) {
    qk_model *model = NULL;
    QK_TRY(qk_cli_model_status(qk_model_open(cli->operands[0], &model)));
    const qk_status status = cli->json ? print_json(model) : print_table(model);
    qk_model_close(model);
    return status;
}

const qk_cli_command qk_cli_inspect = {
    .name = "inspect",
    .summary = "list a checkpoint's quantised layers",
    .usage = "MODEL",
    .description = "MODEL is a checkpoint's folder, its config.json or a .safetensors file. Only headers are read.",
    .examples = "qkiln inspect ./model\nqkiln inspect ./model --json",
    .min_operands = 1,
    .max_operands = 1,
    .run = inspect,
};
