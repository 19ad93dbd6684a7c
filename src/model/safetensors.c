/* A safetensors file: a 64-bit length, that many bytes of JSON, then the data. */
#include "model/tensors.h"

#include <ctype.h>
#include <inttypes.h>

enum { LENGTH_BYTES = 8 };

/* 0 for a type that we do not know. Such a tensor is never read, but may share a file with ours. */
static uint64_t element_bytes(const char *dtype) {
    static const struct {
        const char *dtype;
        uint64_t bytes;
    } types[] = {{"I32", 4}, {"F16", 2}, {"BF16", 2},    {"F32", 4},     {"F64", 8},
                 {"I64", 8}, {"U64", 8}, {"U32", 4},     {"I16", 2},     {"U16", 2},
                 {"I8", 1},  {"U8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"BOOL", 1}};
    for (size_t i = 0; i < QK_COUNT_OF(types); i++)
        if (strcmp(dtype, types[i].dtype) == 0) return types[i].bytes;
    return 0;
}

static bool is_word(const char *text) {
    while (isalnum((unsigned char)*text) || *text == '_') text++;
    return !*text;
}

/* False unless all are integers from 0 up. */
static bool read_counts(const json_t *array, int64_t *counts) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0) return false;
        counts[i] = json_integer_value(item);
    }
    return json_is_array(array);
}

static qk_status bad_field(const qk_tensor *tensor, const char *field) {
    return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: %s has no valid %s", tensor->path, tensor->name, field);
}

static qk_status check_size(const qk_tensor *tensor) {
    uint64_t bytes = element_bytes(tensor->dtype);
    if (!bytes) return QK_OK;
    for (int i = 0; i < tensor->rank; i++)
        if (__builtin_mul_overflow(bytes, (uint64_t)tensor->shape[i], &bytes))
            return QK_MODEL_FAIL(QK_ERR_OVERFLOW, "%s: %s is %s, which is too large to address", tensor->path,
                                 tensor->name, qk_tensor_describe(tensor).chars);
    if (bytes == tensor->bytes) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: %s is %s, or %" PRIu64 " bytes, but its data_offsets span %zu",
                         tensor->path, tensor->name, qk_tensor_describe(tensor).chars, bytes, tensor->bytes);
}

static qk_status read_entry(const json_t *entry, const qk_file *file, size_t data_start, qk_tensor *tensor) {
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    if (!dtype || strlen(dtype) >= sizeof tensor->dtype || !is_word(dtype)) return bad_field(tensor, "dtype");
    memcpy(tensor->dtype, dtype, strlen(dtype) + 1);

    const json_t *shape = json_object_get(entry, "shape");
    if (json_array_size(shape) > QK_MODEL_MAX_DIMENSIONS)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: %s has %zu dimensions, past the limit of %d", file->path,
                             tensor->name, json_array_size(shape), QK_MODEL_MAX_DIMENSIONS);
    if (!read_counts(shape, tensor->shape)) return bad_field(tensor, "shape");
    tensor->rank = (int)json_array_size(shape);

    const json_t *offsets = json_object_get(entry, "data_offsets");
    int64_t span[2] = {0};
    if (json_array_size(offsets) != 2 || !read_counts(offsets, span) || span[0] > span[1])
        return bad_field(tensor, "data_offsets");
    if ((uint64_t)span[1] > file->size - data_start)
        return qk_tensor_truncated(tensor, file, data_start + (uint64_t)span[1]);
    tensor->data = file->bytes + data_start + span[0];
    tensor->bytes = (size_t)(span[1] - span[0]);
    return check_size(tensor);
}

static qk_status add_entries(qk_tensors *tensors, const qk_file *file, json_t *header, size_t data_start) {
    json_object_del(header, "__metadata__");
    QK_TRY(qk_tensors_reserve(tensors, file->path, json_object_size(header)));
    const char *name = NULL;
    const json_t *entry = NULL;
    json_object_foreach(header, name, entry) {
        qk_tensor *tensor = &tensors->items[tensors->count++];
        *tensor = (qk_tensor){.name = strdup(name), .path = file->path};
        if (!tensor->name) return QK_MODEL_FAIL_MEMORY();
        QK_TRY(read_entry(entry, file, data_start, tensor));
    }
    return QK_OK;
}

static qk_status read_header_length(const qk_file *file, size_t *length) {
    if (qk_file_starts_with(file, "PK\3\4"))
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: a PyTorch pickle or another zip file, not safetensors",
                             file->path);
    if (file->size <= LENGTH_BYTES)
        return QK_MODEL_FAIL(QK_ERR_TRUNCATED, "%s: truncated: %zu bytes are too few for a safetensors file",
                             file->path, file->size);
    if (file->bytes[LENGTH_BYTES] != '{')
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: not a safetensors file: no JSON header starts at byte 8",
                             file->path);
    uint64_t stated = 0;
    memcpy(&stated, file->bytes, sizeof stated);
    if (stated > file->size - LENGTH_BYTES)
        return QK_MODEL_FAIL(QK_ERR_TRUNCATED, "%s: truncated: it has %zu bytes, but its header alone takes %" PRIu64,
                             file->path, file->size, stated);
    *length = (size_t)stated;
    return QK_OK;
}

qk_status qk_tensors_read_safetensors(qk_tensors *tensors, const qk_file *file) {
    size_t length = 0;
    json_t *header = NULL;
    QK_TRY(read_header_length(file, &length));
    QK_TRY(qk_json_parse(file->path, file->bytes + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &header));
    const qk_status status = add_entries(tensors, file, header, LENGTH_BYTES + length);
    json_decref(header);
    return status;
}

qk_status qk_tensors_add_safetensors(qk_tensors *tensors, const char *folder, const char *name) {
    const qk_file *file = NULL;
    QK_TRY(qk_tensors_map(tensors, folder, name, &file));
    return qk_tensors_read_safetensors(tensors, file);
}
