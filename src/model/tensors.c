#include "model/tensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

qk_status qk_tensors_map(qk_tensors *tensors, const char *folder, const char *name, const qk_file **file) {
    qk_file *files = realloc(tensors->files, (tensors->file_count + 1) * sizeof *files);
    if (!files) return QK_MODEL_FAIL_MEMORY();
    tensors->files = files;
    *file = &files[tensors->file_count];
    return qk_file_open(folder, name, &files[tensors->file_count++]);
}

qk_status qk_tensors_reserve(qk_tensors *tensors, const char *path, uint64_t more) {
    if (more > QK_MODEL_MAX_TENSORS - tensors->count)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: its %" PRIu64 " tensors take the model past the limit of %d",
                             path, more, QK_MODEL_MAX_TENSORS);
    qk_tensor *items = realloc(tensors->items, (tensors->count + more + 1) * sizeof *items);
    if (!items) return QK_MODEL_FAIL_MEMORY();
    tensors->items = items;
    return QK_OK;
}

qk_status qk_tensor_truncated(const qk_tensor *tensor, const qk_file *file, uint64_t end) {
    return QK_MODEL_FAIL(QK_ERR_TRUNCATED,
                         "%s: truncated: it has %zu bytes, but %s ends at byte %" PRIu64
                         "; was the download cut short?",
                         file->path, file->size, tensor->name, end);
}

static int compare_tensors(const void *left, const void *right) {
    return strcmp(((const qk_tensor *)left)->name, ((const qk_tensor *)right)->name);
}

qk_status qk_tensors_finish(qk_tensors *tensors) {
    if (tensors->count) qsort(tensors->items, tensors->count, sizeof *tensors->items, compare_tensors);
    for (size_t i = 1; i < tensors->count; i++) {
        const qk_tensor *tensor = &tensors->items[i], *previous = tensor - 1;
        if (compare_tensors(previous, tensor) == 0)
            return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: %s is also in %s", tensor->path, tensor->name, previous->path);
    }
    return QK_OK;
}

void qk_tensors_free(qk_tensors *tensors) {
    for (size_t i = 0; i < tensors->count; i++) free(tensors->items[i].name);
    for (size_t i = 0; i < tensors->file_count; i++) qk_file_close(&tensors->files[i]);
    free(tensors->items);
    free(tensors->files);
    *tensors = (qk_tensors){0};
}

typedef struct split_name {
    const char *prefix, *suffix;
} split_name;

static int compare_split_name(const void *key, const void *item) {
    const split_name *wanted = key;
    const char *name = ((const qk_tensor *)item)->name;
    const size_t length = strlen(wanted->prefix);
    const int order = strncmp(wanted->prefix, name, length);
    return order ? order : strcmp(wanted->suffix, name + length);
}

qk_tensor *qk_tensors_find(const qk_tensors *tensors, const char *prefix, const char *suffix) {
    const split_name wanted = {prefix, suffix};
    if (!tensors->count) return NULL;
    return bsearch(&wanted, tensors->items, tensors->count, sizeof *tensors->items, compare_split_name);
}

qk_type qk_tensor_float_type(const qk_tensor *tensor) {
    if (strcmp(tensor->dtype, "F16") == 0) return QK_F16;
    if (strcmp(tensor->dtype, "BF16") == 0) return QK_BF16;
    return strcmp(tensor->dtype, "F32") == 0 ? QK_F32 : QK_TYPE_DEFAULT;
}

qk_tensor_text qk_tensor_describe(const qk_tensor *tensor) {
    qk_tensor_text text;
    size_t length = (size_t)snprintf(text.chars, sizeof text.chars, "%s [", tensor->dtype);
    for (int i = 0; i < tensor->rank; i++)
        length += (size_t)snprintf(text.chars + length, sizeof text.chars - length, "%s%" PRId64, i ? ", " : "",
                                   tensor->shape[i]);
    snprintf(text.chars + length, sizeof text.chars - length, "]");
    return text;
}
