#include "model/file.h"

#include <stdlib.h>

static size_t match(const char *text, const char *end, const char *word) {
    const size_t length = strlen(word);
    return (size_t)(end - text) >= length && memcmp(text, word, length) == 0 ? length : 0;
}

/* Bytes of the non-finite number, as Python writes it, that starts here; or 0. */
static size_t non_finite_length(const char *text, const char *end) {
    switch (*text) {
    case 'N': return match(text, end, "NaN");
    case 'I': return match(text, end, "Infinity");
    case '-': return match(text, end, "-Infinity");
    default: return 0;
    }
}

/* Bytes of the string that starts here, with its quotes. */
static size_t string_length(const char *text, const char *end) {
    const size_t most = (size_t)(end - text);
    size_t at = 1;
    while (at < most && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
    return at < most ? at + 1 : most;
}

/* Copies the text as standard JSON. The limits are checked here, before the parser allocates anything. */
static qk_status standardise(const char *path, const char *text, const char *end, char *copy, size_t *size) {
    static const char null[4] = {'n', 'u', 'l', 'l'};
    int depth = 0, values = 0;
    *size = 0;
    for (text += match(text, end, "\xEF\xBB\xBF"); text < end;) {
        const bool opens = *text == '{' || *text == '[';
        depth += opens - (*text == '}' || *text == ']');
        values += opens || *text == ',';
        if (depth > QK_MODEL_MAX_JSON_DEPTH)
            return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: JSON nested deeper than the limit of %d", path,
                                 QK_MODEL_MAX_JSON_DEPTH);
        if (values > QK_MODEL_MAX_JSON_VALUES)
            return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: more JSON values than the limit of %d", path,
                                 QK_MODEL_MAX_JSON_VALUES);
        const size_t replaced = non_finite_length(text, end);
        const size_t length = replaced ? sizeof null : *text == '"' ? string_length(text, end) : 1;
        memcpy(copy + *size, replaced ? null : text, length);
        *size += length;
        text += replaced ? replaced : length;
    }
    return QK_OK;
}

static qk_status parse_object(const char *path, const char *text, size_t size, size_t flags, json_t **object) {
    json_error_t error;
    json_t *parsed = json_loadb(text, size, flags, &error);
    if (!parsed && json_error_code(&error) == json_error_out_of_memory) return QK_MODEL_FAIL_MEMORY();
    if (!parsed)
        return QK_MODEL_FAIL(json_error_code(&error) == json_error_premature_end_of_input ? QK_ERR_TRUNCATED
                                                                                          : QK_ERR_MALFORMED,
                             "%s: bad JSON at line %d, column %d: %s", path, error.line, error.column, error.text);
    if (!json_is_object(parsed)) {
        json_decref(parsed);
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: the JSON is not an object", path);
    }
    *object = parsed;
    return QK_OK;
}

qk_status qk_json_parse(const char *path, const char *text, size_t size, size_t flags, json_t **object) {
    *object = NULL;
    if (size == 0) return QK_MODEL_FAIL(QK_ERR_TRUNCATED, "%s: empty where JSON should be", path);
    if (size > QK_MODEL_MAX_JSON_BYTES)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: %zu bytes of JSON are past the limit of %d", path, size,
                             QK_MODEL_MAX_JSON_BYTES);
    if (match(text, text + size, "\xFF\xFE") || match(text, text + size, "\xFE\xFF"))
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: it is in UTF-16; save it as UTF-8", path);
    char *copy = malloc(size + size / 3); /* "NaN" grows by a byte */
    if (!copy) return QK_MODEL_FAIL_MEMORY();
    qk_status status = standardise(path, text, text + size, copy, &size);
    if (status == QK_OK) status = parse_object(path, copy, size, flags, object);
    free(copy);
    return status;
}

qk_status qk_json_load(const char *folder, const char *name, json_t **object) {
    qk_file file;
    qk_status status = qk_file_open(folder, name, &file);
    if (status == QK_OK) status = qk_json_parse(file.path, file.bytes, file.size, JSON_DECODE_INT_AS_REAL, object);
    qk_file_close(&file);
    return status;
}
