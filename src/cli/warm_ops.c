#include "cli/warm_ops.h"

#include "base/numbers.h"
#include "cli/arguments.h"
#include "model/file.h"
#include "runtime/record.h"

#include <stdlib.h>

#define SAME(field, type) &&one->field == other->field
static bool same_op(const qk_problem *one, const qk_problem *other) { return true QK_RECORDED_FIELDS(SAME); }

static qk_status add_op(qk_cli_ops *ops, const qk_op_desc *desc) {
    qk_problem problem;
    QK_TRY(qk_problem_from_desc(desc, &problem));
    for (size_t i = 0; i < ops->count; i++)
        if (same_op(&ops->items[i], &problem)) return QK_OK;
    qk_problem *items = realloc(ops->items, (ops->count + 1) * sizeof *items);
    if (!items) return QK_FAIL_MEMORY();
    ops->items = items;
    items[ops->count++] = problem;
    return QK_OK;
}

/* ---- A model's ---- */

typedef struct model_visit {
    const qk_cli *cli;
    qk_cli_ops *ops;
    bool failed; /* so the message is ours, and not the model library's */
} model_visit;

static qk_status add_model_op(void *user, const qk_op_desc *given, qk_role role, const char *layer) {
    model_visit *visit = user;
    qk_op_desc desc = *given;
    visit->failed = true;
    QK_TRY(qk_cli_model_op(visit->cli, role, &desc));
    const qk_status status = add_op(visit->ops, &desc);
    if (status != QK_OK) return QK_FAIL(status, "%s: %s: %s", visit->cli->operands[0], layer, qk_last_error());
    visit->failed = false;
    return QK_OK;
}

static qk_status announce(const qk_cli *cli, const qk_model *model) {
    qk_model_info info = qk_model_info_default();
    QK_TRY(qk_cli_model_status(qk_model_get_info(model, &info)));
    qk_cli_progress("%s: %lld layers by its %s, for %s activations", info.format, (long long)info.layer_count,
                    info.has_weights ? "weights' headers" : "config",
                    qk_cli_string(cli, "act", qk_type_name(info.activation)));
    return QK_OK;
}

static qk_status add_model(const qk_cli *cli, qk_cli_ops *ops) {
    model_visit visit = {cli, ops, false};
    int64_t tp = 1, ep = 1;
    qk_model *model = NULL;
    QK_TRY(qk_cli_integer(cli, "tp", 1, QK_MODEL_MAX_RANKS, &tp));
    QK_TRY(qk_cli_integer(cli, "ep", 1, QK_MODEL_MAX_RANKS, &ep));
    QK_TRY(qk_cli_open_model(cli, &model));
    qk_status status = qk_model_each_op(model, tp, ep, add_model_op, &visit);
    if (!visit.failed) qk_cli_model_status(status);
    if (status == QK_OK) status = announce(cli, model);
    qk_model_close(model);
    return status;
}

/* ---- A record's ---- */

static qk_status read_field(const json_t *line, const char *name, json_int_t *value) {
    const json_t *field = json_object_get(line, name);
    *value = json_integer_value(field);
    if (!field && strcmp(name, "experts") == 0) return QK_OK; /* the first records lack it */
    if (json_is_integer(field) && *value == (int32_t)*value) return QK_OK;
    return QK_FAIL(QK_ERR_MALFORMED, "%s must be a 32-bit integer", name);
}

#define READ(field, type)                                                                                              \
    QK_TRY(read_field(line, #field, &value));                                                                          \
    desc.field = (type)value;

static qk_status add_line(const json_t *line, qk_cli_ops *ops) {
    qk_op_desc desc = qk_op_desc_for(0, 0, QK_UINT4, QK_F16);
    json_int_t value = 0;
    QK_RECORDED_FIELDS(READ)
    return add_op(ops, &desc);
}

static qk_status add_lines(const qk_file *file, qk_cli_ops *ops) {
    size_t number = 0, count = 0;
    for (size_t at = 0, length = 0; at < file->size; at += length + 1) {
        const char *text = file->bytes + at, *end = memchr(text, '\n', file->size - at);
        length = end ? (size_t)(end - text) : file->size - at;
        number++;
        if (length == (*text == '\r')) continue;
        json_t *line = NULL;
        qk_status status = qk_cli_model_status(qk_json_parse("the line", text, length, 0, &line));
        if (status == QK_OK) status = add_line(line, ops);
        json_decref(line);
        if (status != QK_OK) return QK_FAIL(status, "%s:%zu: %s", file->path, number, qk_last_error());
        count++;
    }
    return count ? QK_OK : QK_FAIL(QK_ERR_MALFORMED, "%s: it records no op", file->path);
}

static qk_status add_record(const char *path, qk_cli_ops *ops) {
    qk_file file;
    qk_status status = qk_cli_model_status(qk_file_open(NULL, path, &file));
    if (status == QK_OK) status = add_lines(&file, ops);
    qk_file_close(&file);
    return status;
}

/* ---- Any ---- */

static qk_status refuse_options(const qk_cli *cli, const qk_cli_option *options, const char *reason) {
    for (; options->name; options++)
        if (qk_cli_has(cli, options->name)) return QK_CLI_USAGE("--%s %s", options->name, reason);
    return QK_OK;
}

qk_status qk_cli_list_ops(const qk_cli *cli, qk_cli_ops *ops) {
    static const qk_cli_option for_models[] = {{.name = "tp"}, {.name = "ep"}, {.name = "config-only"}, {0}};
    const char *record = qk_cli_string(cli, "ops", NULL);
    const bool has_model = cli->operand_count;
    if (!has_model) QK_TRY(refuse_options(cli, for_models, "needs a MODEL"));
    if (!has_model && !record) {
        qk_op_desc layer;
        if (!qk_cli_has(cli, "n") && !qk_cli_has(cli, "k"))
            return QK_CLI_USAGE("a MODEL, --ops or --n is required; see qkiln warm --help");
        QK_TRY(qk_cli_layer(cli, &layer));
        return add_op(ops, &layer);
    }
    QK_TRY(refuse_options(cli, qk_cli_weight_options, "cannot go with a MODEL or --ops, which give the layers"));
    if (!has_model)
        QK_TRY(refuse_options(cli, qk_cli_kernel_option_list, "cannot go with --ops, which are replayed as they are"));
    if (record) QK_TRY(add_record(record, ops));
    return has_model ? add_model(cli, ops) : QK_OK;
}
