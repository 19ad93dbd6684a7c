#include "cli/op_list.h"

#include "cli/checkpoint.h"
#include "model/file.h"
#include "runtime/record.h"

#include <stdlib.h>

#define SAME(field, type) &&one->field == other->field
static bool same_op(const qk_problem *one, const qk_problem *other) { return true QK_RECORDED_FIELDS(SAME); }

qk_status qk_cli_add_op(qk_cli_ops *ops, const qk_op_desc *desc) {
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
    return qk_cli_add_op(ops, &desc);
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

qk_status qk_cli_add_record(const char *path, qk_cli_ops *ops) {
    qk_file file;
    qk_status status = qk_cli_model_status(qk_file_open(NULL, path, &file));
    if (status == QK_OK) status = add_lines(&file, ops);
    qk_file_close(&file);
    return status;
}
