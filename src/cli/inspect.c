#include "base/numbers.h"
#include "base/text.h"
#include "cli/checkpoint.h"
#include "harness/formats.h"

#include <inttypes.h>
#include <stdlib.h>

static qk_status layer_json(const qk_model *model, int64_t index, json_t **layer) {
    qk_layer_info info = qk_layer_info_default();
    QK_TRY(qk_cli_model_status(qk_model_layer_info(model, index, &info)));
    *layer = json_pack("{so ss sI sI ss sI ss sI}", "name", qk_cli_json_string(info.name), "format", info.format, "n",
                       (json_int_t)info.n, "k", (json_int_t)info.k, "weight", qk_type_name(info.weight), "group",
                       (json_int_t)info.group_size, "scale", qk_type_name(info.scale_type), "bytes",
                       (json_int_t)info.stored_bytes);
    return QK_OK;
}

static qk_status skipped_json(const qk_model *model, int64_t index, json_t **skipped) {
    const char *name = NULL, *reason = NULL;
    QK_TRY(qk_cli_model_status(qk_model_skipped(model, index, &name, &reason)));
    *skipped = json_pack("{so so}", "name", qk_cli_json_string(name), "reason", qk_cli_json_string(reason));
    return QK_OK;
}

static qk_status expert_layer_json(const qk_model *model, int64_t index, json_t **layer) {
    qk_expert_layer_info info = qk_expert_layer_info_default();
    QK_TRY(qk_cli_model_status(qk_model_expert_layer_info(model, index, &info)));
    *layer = json_pack("{so sI so sI sI ss}", "name", qk_cli_json_string(info.name), "experts",
                       (json_int_t)info.experts, "top_k", info.top_k ? json_integer(info.top_k) : json_null(), "hidden",
                       (json_int_t)info.hidden, "width", (json_int_t)info.width, "gate", qk_gate_names[info.gate]);
    return QK_OK;
}

static qk_status fill_list(const qk_model *model, int64_t count,
                           qk_status (*make)(const qk_model *, int64_t, json_t **), json_t *list) {
    for (int64_t i = 0; i < count; i++) {
        json_t *item = NULL;
        QK_TRY(make(model, i, &item));
        if (json_array_append_new(list, item) != 0) return QK_FAIL_MEMORY();
    }
    return QK_OK;
}

static qk_status print_json(const qk_model *model, const qk_model_info *info, size_t bytes) {
    json_t *layers = json_array(), *skipped = json_array(), *expert_layers = json_array();
    qk_status status = fill_list(model, info->layer_count, layer_json, layers);
    if (status == QK_OK) status = fill_list(model, info->skipped_count, skipped_json, skipped);
    if (status == QK_OK) status = fill_list(model, info->expert_layer_count, expert_layer_json, expert_layers);
    if (status == QK_OK)
        status = qk_cli_print_json(json_pack("{ss sb ss sI sO sO sO}", "format", info->format, "has_weights",
                                             info->has_weights, "act", qk_type_name(info->activation), "bytes",
                                             (json_int_t)bytes, "layers", layers, "expert_layers", expert_layers,
                                             "skipped", skipped));
    json_decref(layers);
    json_decref(skipped);
    json_decref(expert_layers);
    return status;
}

/* Lines that differ only in the numbers in a name are counted as one, unless all are wanted. */
typedef struct table {
    json_t *lines; /* each with [count, bytes, the length of the text before its name, its first name] */
    bool all;
} table;

static qk_status add_line(const table *to, const char *start, const char *name, size_t bytes) {
    qk_text text = {0};
    char *key = NULL;
    qk_text_printf(&text, "%s", start);
    for (const char *part = name; *part;) {
        const size_t length = strcspn(part, ".");
        if (!to->all && length && strspn(part, "0123456789") == length) qk_text_append(&text, "*", 1);
        else qk_text_append(&text, part, length);
        part += length;
        if (*part) qk_text_append(&text, part++, 1);
    }
    QK_TRY(qk_text_finish(&text, &key));
    json_t *line = json_object_get(to->lines, key);
    if (!line) {
        line = json_pack("[i i i o]", 0, 0, (int)strlen(start), json_string_nocheck(name));
        if (json_object_set_new_nocheck(to->lines, key, line) != 0) line = NULL;
    }
    free(key);
    if (!line) return QK_FAIL_MEMORY();
    const json_int_t more[] = {1, (json_int_t)bytes};
    for (size_t i = 0; i < QK_COUNT_OF(more); i++)
        json_integer_set(json_array_get(line, i), json_integer_value(json_array_get(line, i)) + more[i]);
    return QK_OK;
}

static void print_lines(const table *from) {
    const char *key = NULL;
    const json_t *line = NULL;
    json_object_foreach(from->lines, key, line) {
        const json_int_t count = json_integer_value(json_array_get(line, 0)),
                         bytes = json_integer_value(json_array_get(line, 1));
        const int start = (int)json_integer_value(json_array_get(line, 2));
        printf("%6lld %.*s", count, start, key);
        if (bytes) printf("%10.2f  ", (double)bytes / (1 << 20));
        qk_cli_print_name(stdout, count == 1 ? json_string_value(json_array_get(line, 3)) : key + start);
        putchar('\n');
    }
    json_object_clear(from->lines);
}

static qk_status print_expert_layers(const qk_model *model, const qk_model_info *about, const table *lines) {
    for (int64_t i = 0; i < about->expert_layer_count; i++) {
        qk_expert_layer_info info = qk_expert_layer_info_default();
        char start[256], top_k[24] = "?";
        QK_TRY(qk_cli_model_status(qk_model_expert_layer_info(model, i, &info)));
        if (info.top_k) snprintf(top_k, sizeof top_k, "%" PRId64, info.top_k);
        snprintf(start, sizeof start, "%7" PRId64 " %7s %7" PRId64 " %7" PRId64 "  %-10s ", info.experts, top_k,
                 info.hidden, info.width, qk_gate_names[info.gate]);
        QK_TRY(add_line(lines, start, info.name, 0));
    }
    if (about->expert_layer_count)
        printf("%6s %7s %7s %7s %7s  %-10s %s\n", "count", "experts", "top-k", "hidden", "width", "gate",
               "expert layer");
    print_lines(lines);
    return QK_OK;
}

static qk_status print_tables(const qk_model *model, const qk_model_info *about, const table *lines) {
    char start[256];
    for (int64_t i = 0; i < about->layer_count; i++) {
        qk_layer_info info = qk_layer_info_default();
        QK_TRY(qk_cli_model_status(qk_model_layer_info(model, i, &info)));
        snprintf(start, sizeof start, "%7" PRId64 " %7" PRId64 "  %-13s %-7s %5" PRId64 "  %-5s", info.n, info.k,
                 info.format, qk_type_name(info.weight), info.group_size, qk_type_name(info.scale_type));
        QK_TRY(add_line(lines, start, info.name, info.stored_bytes));
    }
    printf("%6s %7s %7s  %-13s %-7s %5s  %-5s%10s  %s\n", "count", "N", "K", "format", "weight", "group", "scale",
           "MiB", "layer");
    print_lines(lines);
    QK_TRY(print_expert_layers(model, about, lines));
    for (int64_t i = 0; i < about->skipped_count; i++) {
        const char *name = NULL, *reason = NULL;
        QK_TRY(qk_cli_model_status(qk_model_skipped(model, i, &name, &reason)));
        snprintf(start, sizeof start, " %s: ", reason);
        QK_TRY(add_line(lines, start, name, 0));
    }
    if (about->skipped_count) printf("Skipped:\n");
    print_lines(lines);
    return QK_OK;
}

static qk_status report(const qk_cli *cli, const qk_model *model) {
    qk_model_info about = qk_model_info_default();
    size_t bytes = 0;
    QK_TRY(qk_cli_model_status(qk_model_get_info(model, &about)));
    for (int64_t i = 0; i < about.layer_count; i++) {
        qk_layer_info info = qk_layer_info_default();
        QK_TRY(qk_cli_model_status(qk_model_layer_info(model, i, &info)));
        bytes += info.stored_bytes;
    }
    if (cli->json) return print_json(model, &about, bytes);
    const table lines = {json_object(), qk_cli_has(cli, "all")};
    const qk_status status = print_tables(model, &about, &lines);
    json_decref(lines.lines);
    QK_TRY(status);
    printf("%s: %" PRId64 " quantised layer%s, %.2f MiB%s\n", about.format, about.layer_count,
           about.layer_count == 1 ? "" : "s", (double)bytes / (1 << 20),
           about.has_weights ? "" : ", by the config alone");
    return QK_OK;
}

static qk_status inspect(qk_cli *cli) {
    qk_model *model = NULL;
    QK_TRY(qk_cli_open_model(cli, &model));
    const qk_status status = report(cli, model);
    qk_model_close(model);
    return status;
}

static const qk_cli_option options[] = {
    {"all", 0, NULL, "give each layer its own line"}, QK_CLI_CONFIG_ONLY_OPTION, {0}};

const qk_cli_command qk_cli_inspect = {
    .name = "inspect",
    .summary = "list a checkpoint's quantised layers, and what is skipped",
    .usage = "MODEL [--all]",
    .description =
        "MODEL is a checkpoint's folder, its config.json, or a .safetensors or .gguf file. Only headers are\n"
        "read. With no weights, the layers are those that the config implies.",
    .examples = "qkiln inspect ./model\nqkiln inspect model.gguf --json",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = inspect,
};
