/* A GGUF file: counts, typed metadata, a list of tensors, then their data. */
#include "model/gguf.h"

#include <inttypes.h>
#include <stdio.h>

enum { FIRST_LAYOUT = 64, USUAL_ALIGNMENT = 32, MAX_ARRAY_DEPTH = 8, LEAST_TENSOR_BYTES = 24 };
enum { VALUE_FLOAT = 6, VALUE_STRING = 8, VALUE_ARRAY = 9, VALUE_DOUBLE = 12 };

/* By ggml's number. The sizes of types that no kernel takes only serve to notice a file that is cut short. */
static const qk_gguf_type types[] = {
    [0] = {"F32", 1, 4, false},         [1] = {"F16", 1, 2, false},        [2] = {"Q4_0", 32, 18, true},
    [3] = {"Q4_1", 32, 20, true},       [6] = {"Q5_0", 32, 22, true},      [7] = {"Q5_1", 32, 24, true},
    [8] = {"Q8_0", 32, 34, true},       [10] = {"Q2_K", 256, 84, true},    [11] = {"Q3_K", 256, 110, true},
    [12] = {"Q4_K", 256, 144, true},    [13] = {"Q5_K", 256, 176, true},   [14] = {"Q6_K", 256, 210, true},
    [16] = {"IQ2_XXS", 256, 66, false}, [17] = {"IQ2_XS", 256, 74, false}, [18] = {"IQ3_XXS", 256, 98, false},
    [19] = {"IQ1_S", 256, 50, false},   [20] = {"IQ4_NL", 32, 18, true},   [21] = {"IQ3_S", 256, 110, false},
    [22] = {"IQ2_S", 256, 82, false},   [23] = {"IQ4_XS", 256, 136, true}, [29] = {"IQ1_M", 256, 56, false},
    [30] = {"BF16", 1, 2, false},       [34] = {"TQ1_0", 256, 54, false},  [35] = {"TQ2_0", 256, 66, false},
    [39] = {"MXFP4", 32, 17, true}};

const qk_gguf_type *qk_gguf_type_of(qk_layout layout) { return &types[layout - FIRST_LAYOUT]; }

typedef struct reader {
    const qk_file *file;
    size_t at;
    int64_t alignment;
} reader;

static qk_status skip(reader *in, uint64_t count, uint64_t each) {
    if (count > (in->file->size - in->at) / each)
        return QK_MODEL_FAIL(QK_ERR_TRUNCATED, "%s: truncated: its %zu bytes end inside its header", in->file->path,
                             in->file->size);
    in->at += count * each;
    if (in->at <= QK_MODEL_MAX_GGUF_HEADER_BYTES) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: its header is longer than the limit of %d bytes", in->file->path,
                         QK_MODEL_MAX_GGUF_HEADER_BYTES);
}

static qk_status read_integer(reader *in, size_t bytes, uint64_t *value) {
    QK_TRY(skip(in, 1, bytes));
    *value = 0;
    memcpy(value, in->file->bytes + in->at - bytes, bytes);
    return QK_OK;
}

static qk_status read_string(reader *in, const char **text, uint64_t *length) {
    QK_TRY(read_integer(in, 8, length));
    *text = in->file->bytes + in->at;
    return skip(in, *length, 1);
}

/* 0 for a string, an array or an unknown type. */
static size_t value_bytes(uint64_t type) {
    static const uint8_t bytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    return type < QK_COUNT_OF(bytes) ? bytes[type] : 0;
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded
static qk_status skip_values(reader *in, uint64_t type, uint64_t count, int depth) {
    if (value_bytes(type)) return skip(in, count, value_bytes(type));
    if (type != VALUE_STRING && type != VALUE_ARRAY)
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: a value has the unknown type %" PRIu64, in->file->path, type);
    if (depth > MAX_ARRAY_DEPTH)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: arrays nested deeper than the limit of %d", in->file->path,
                             MAX_ARRAY_DEPTH);
    for (; count; count--) {
        uint64_t item_type = 0, items = 0; /* a string is an array of type 0 */
        if (type == VALUE_ARRAY) QK_TRY(read_integer(in, 4, &item_type));
        QK_TRY(read_integer(in, 8, &items));
        QK_TRY(skip_values(in, item_type, items, depth + 1));
    }
    return QK_OK;
}

static qk_status read_key(reader *in, qk_gguf *gguf) {
    const char *text = NULL;
    uint64_t length = 0, type = 0, value = 0;
    QK_TRY(read_string(in, &text, &length));
    QK_TRY(read_integer(in, 4, &type));
    char key[128] = "";
    if (length < sizeof key) memcpy(key, text, length);
    int64_t *kept = NULL;
    if (strcmp(key, "general.alignment") == 0) kept = &in->alignment;
    else if (strcmp(key, "split.count") == 0) kept = &gguf->parts;
    else if (qk_ends_with(key, ".attention.head_count")) kept = &gguf->heads;
    else if (qk_ends_with(key, ".attention.head_count_kv")) kept = &gguf->kv_heads;
    else if (qk_ends_with(key, ".expert_used_count")) kept = &gguf->top_k;
    gguf->is_gpt_oss |= strcmp(key, "gpt-oss.expert_count") == 0;
    if (!kept) return skip_values(in, type, 1, 0);
    /* A count for each layer, say, leaves us not knowing. */
    *kept = -1;
    if (!value_bytes(type) || type == VALUE_FLOAT || type == VALUE_DOUBLE) return skip_values(in, type, 1, 0);
    QK_TRY(read_integer(in, value_bytes(type), &value));
    if (value <= 1 << 30) *kept = (int64_t)value;
    return QK_OK;
}

static qk_status set_type(qk_tensor *tensor, uint64_t number) {
    const qk_gguf_type *type = number < QK_COUNT_OF(types) && types[number].name ? &types[number] : NULL;
    if (type) snprintf(tensor->dtype, sizeof tensor->dtype, "%s", type->name);
    else snprintf(tensor->dtype, sizeof tensor->dtype, "type %" PRIu32, (uint32_t)number);
    if (!type) return QK_OK;
    if (type->has_layout) tensor->blocks = (qk_layout)(FIRST_LAYOUT + number);
    const int64_t row = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    if (row % type->block_weights)
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: %s is %s, but a row must be whole blocks of %d", tensor->path,
                             tensor->name, qk_tensor_describe(tensor).chars, type->block_weights);
    int64_t bytes = 0;
    bool overflows = __builtin_mul_overflow(row / type->block_weights, type->block_bytes, &bytes);
    for (int i = 0; i + 1 < tensor->rank; i++) overflows |= __builtin_mul_overflow(bytes, tensor->shape[i], &bytes);
    tensor->bytes = (size_t)bytes;
    if (!overflows) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_OVERFLOW, "%s: %s is %s, which is too large to address", tensor->path, tensor->name,
                         qk_tensor_describe(tensor).chars);
}

/* Leaves `data` at the tensor's offset in the header, since the data's start is not yet known. */
static qk_status read_tensor(reader *in, qk_tensor *tensor) {
    const char *name = NULL;
    uint64_t length = 0, rank = 0, number = 0;
    *tensor = (qk_tensor){.path = in->file->path};
    QK_TRY(read_string(in, &name, &length));
    tensor->name = strndup(name, length);
    if (!tensor->name) return QK_MODEL_FAIL_MEMORY();
    QK_TRY(read_integer(in, 4, &rank));
    if (rank > QK_MODEL_MAX_DIMENSIONS)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: %s has %" PRIu64 " dimensions, past the limit of %d",
                             tensor->path, tensor->name, rank, QK_MODEL_MAX_DIMENSIONS);
    tensor->rank = (int)rank;
    while (rank--) {
        QK_TRY(read_integer(in, 8, &number));
        if (number > INT64_MAX)
            return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: %s has no valid shape", tensor->path, tensor->name);
        tensor->shape[rank] = (int64_t)number;
    }
    QK_TRY(read_integer(in, 4, &number));
    QK_TRY(set_type(tensor, number));
    tensor->data = in->file->bytes + in->at;
    return skip(in, 1, sizeof(uint64_t));
}

static qk_status place_tensor(const reader *in, qk_tensor *tensor) {
    const uint64_t alignment = (uint64_t)in->alignment, start = (in->at + alignment - 1) / alignment * alignment;
    uint64_t offset = 0, end = 0;
    memcpy(&offset, tensor->data, sizeof offset);
    if (__builtin_add_overflow(start + tensor->bytes, offset, &end)) end = UINT64_MAX;
    if (end > in->file->size) return qk_tensor_truncated(tensor, in->file, end);
    tensor->data = in->file->bytes + start + offset;
    return QK_OK;
}

static qk_status read_counts(reader *in, uint64_t *tensor_count, uint64_t *key_count) {
    const char *path = in->file->path;
    uint64_t version = 0;
    QK_TRY(skip(in, 1, 4));
    if (!qk_file_starts_with(in->file, "GGUF"))
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: not a GGUF file: it does not start with those letters", path);
    QK_TRY(read_integer(in, 4, &version));
    if (version != 2 && version != 3)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED,
                             "%s: its version is %" PRIu64 ", but only little-endian 2 and 3 are supported", path,
                             version);
    QK_TRY(read_integer(in, 8, tensor_count));
    QK_TRY(read_integer(in, 8, key_count));
    if (*key_count <= QK_MODEL_MAX_GGUF_KEYS) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: its %" PRIu64 " keys are past the limit of %d", path, *key_count,
                         QK_MODEL_MAX_GGUF_KEYS);
}

qk_status qk_gguf_read(const qk_file *file, qk_tensors *tensors, qk_gguf *gguf) {
    reader in = {file, 0, USUAL_ALIGNMENT};
    uint64_t tensor_count = 0, key_count = 0;
    QK_TRY(read_counts(&in, &tensor_count, &key_count));
    for (; key_count; key_count--) QK_TRY(read_key(&in, gguf));
    if (in.alignment < 1)
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: general.alignment must be an integer from 1 to 2^30", file->path);
    reader ahead = in; /* so that a short file cannot ask for much memory */
    if (tensor_count <= QK_MODEL_MAX_TENSORS) QK_TRY(skip(&ahead, tensor_count, LEAST_TENSOR_BYTES));
    QK_TRY(qk_tensors_reserve(tensors, file->path, tensor_count));
    const size_t first = tensors->count;
    for (; tensor_count; tensor_count--) QK_TRY(read_tensor(&in, &tensors->items[tensors->count++]));
    for (size_t i = first; i < tensors->count; i++) QK_TRY(place_tensor(&in, &tensors->items[i]));
    return QK_OK;
}
