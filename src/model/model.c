#include "model/format.h"
#include "model/nearest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#define REQUIRE(pointer)                                                                                               \
    do {                                                                                                               \
        if (!(pointer)) return QK_MODEL_FAIL(QK_ERR_NULL_POINTER, "%s is NULL", #pointer);                             \
    } while (0)

/* A caller's struct must reach `last`, the last field that we write. */
#define REQUIRE_STRUCT(type, pointer, last)                                                                            \
    do {                                                                                                               \
        REQUIRE(pointer);                                                                                              \
        QK_TRY(                                                                                                        \
            check_struct_size(#type, (pointer)->size, offsetof(type, last) + sizeof((pointer)->last), sizeof(type)));  \
    } while (0)

struct qk_model {
    char *path;
    const qk_format *format;
    qk_scheme scheme;
    qk_tensors tensors;
    qk_stored_layer *layers;
    size_t layer_count;
};

static const qk_format *const formats[] = {&qk_format_gptq, &qk_format_awq};

static qk_status choose_format(const qk_settings *settings, qk_model *model) {
    const qk_setting setting = qk_settings_find(settings, "quant_method", "method");
    const char *method = settings->implied_method;
    QK_TRY(qk_setting_string(setting, &method));
    if (!method) return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, setting, "must be gptq or awq");
    for (size_t i = 0; i < QK_COUNT_OF(formats); i++) {
        if (strcasecmp(method, formats[i]->method) != 0) continue;
        model->format = formats[i];
        return formats[i]->configure(settings, &model->scheme);
    }
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s/%s: the format '%s' is not supported, only gptq and awq are",
                         setting.folder, setting.file, method);
}

static int compare_layers(const void *left, const void *right) {
    return strverscmp(((const qk_stored_layer *)left)->name, ((const qk_stored_layer *)right)->name);
}

/* The tensors decide which layers are quantised: a config's lists of exceptions are often wrong. */
static qk_status find_layers(qk_model *model) {
    const qk_tensors *tensors = &model->tensors;
    const char *suffix = model->format->codes_suffix;
    size_t count = 0;
    for (size_t i = 0; i < tensors->count; i++) count += qk_ends_with(tensors->items[i].name, suffix);
    if (!count)
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: the config says %s, but no tensor's name ends in %s", model->path,
                             model->format->method, suffix);
    model->layers = calloc(count, sizeof *model->layers);
    if (!model->layers) return QK_MODEL_FAIL_MEMORY();

    for (size_t i = 0; i < tensors->count; i++) {
        const qk_tensor *codes = &tensors->items[i];
        if (!qk_ends_with(codes->name, suffix)) continue;
        qk_stored_layer *layer = &model->layers[model->layer_count++];
        layer->codes = codes;
        layer->name = strndup(codes->name, strlen(codes->name) - strlen(suffix));
        if (!layer->name) return QK_MODEL_FAIL_MEMORY();
        QK_TRY(model->format->describe(&model->scheme, tensors, layer));
    }
    qsort(model->layers, count, sizeof *model->layers, compare_layers);
    return QK_OK;
}

static qk_status load(const char *path, qk_model *model) {
    qk_folder folder;
    qk_settings settings = {0};
    model->path = strdup(path);
    if (!model->path) return QK_MODEL_FAIL_MEMORY();
    qk_status status = qk_folder_open(path, &folder);
    if (status == QK_OK) status = qk_settings_read(&folder, &settings);
    if (status == QK_OK) status = choose_format(&settings, model);
    if (status == QK_OK) status = qk_folder_read_tensors(&folder, &model->tensors);
    qk_settings_free(&settings);
    qk_folder_close(&folder);
    return status == QK_OK ? find_layers(model) : status;
}

qk_status qk_model_open(const char *path, qk_model **model) {
    REQUIRE(model);
    *model = NULL;
    REQUIRE(path);
    qk_model *opened = calloc(1, sizeof *opened);
    if (!opened) return QK_MODEL_FAIL_MEMORY();
    const qk_status status = load(path, opened);
    if (status == QK_OK) *model = opened;
    else qk_model_close(opened);
    return status;
}

void qk_model_close(qk_model *model) {
    if (!model) return;
    for (size_t i = 0; i < model->layer_count; i++) free(model->layers[i].name);
    free(model->layers);
    qk_tensors_free(&model->tensors);
    free(model->path);
    free(model);
}

const char *qk_model_format(const qk_model *model) { return model ? model->format->method : NULL; }

int64_t qk_model_layer_count(const qk_model *model) { return model ? (int64_t)model->layer_count : 0; }

qk_status qk_model_find_layer(const qk_model *model, const char *name, int64_t *index) {
    REQUIRE(model);
    REQUIRE(name);
    REQUIRE(index);
    const qk_stored_layer wanted = {.name = (char *)name};
    const qk_stored_layer *found = bsearch(&wanted, model->layers, model->layer_count, sizeof wanted, compare_layers);
    if (found) {
        *index = found - model->layers;
        return QK_OK;
    }
    if (qk_tensors_find(&model->tensors, name, ".weight"))
        return QK_MODEL_FAIL(QK_ERR_NOT_FOUND, "%s: the layer '%s' is not quantised", model->path, name);
    qk_nearest nearest = {.wanted = name};
    for (size_t i = 0; i < model->layer_count; i++) qk_nearest_offer(&nearest, model->layers[i].name);
    qk_model_set_error("%s: no quantised layer is named '%s'; nearest:", model->path, name);
    for (int i = 0; i < QK_NEAREST_NAMES && nearest.names[i]; i++)
        qk_model_set_error("%s%s %s", qk_model_last_error(), i ? "," : "", nearest.names[i]);
    return QK_ERR_NOT_FOUND;
}

static qk_status check_struct_size(const char *type, size_t size, size_t least, size_t most) {
    if (size >= least && size <= most) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_STRUCT_SIZE, "%s.size is %zu, not from %zu to %zu: start from its inline function",
                         type, size, least, most);
}

static qk_status copy_layer(const qk_model *model, int64_t index, qk_stored_layer *layer) {
    REQUIRE(model);
    if (index < 0 || index >= qk_model_layer_count(model))
        return QK_MODEL_FAIL(QK_ERR_SIZE, "the index is %" PRId64 ", but %s has %zu layers", index, model->path,
                             model->layer_count);
    *layer = model->layers[index];
    return QK_OK;
}

static size_t bytes_of(const qk_tensor *tensor) { return tensor ? tensor->bytes : 0; }
static const void *data_of(const qk_tensor *tensor) { return tensor ? tensor->data : NULL; }

qk_status qk_model_layer_info(const qk_model *model, int64_t index, qk_layer_info *info) {
    qk_stored_layer layer;
    REQUIRE_STRUCT(qk_layer_info, info, stored_bytes);
    QK_TRY(copy_layer(model, index, &layer));
    info->name = layer.name;
    info->n = layer.desc.n;
    info->k = layer.desc.k;
    info->weight = layer.desc.weight;
    info->scale_type = layer.desc.scale_type;
    info->group_size = layer.desc.group_size;
    info->stored_bytes = bytes_of(layer.codes) + bytes_of(layer.scales) + bytes_of(layer.zeros) +
                         bytes_of(layer.group_index) + bytes_of(layer.bias);
    return QK_OK;
}

qk_status qk_model_read_layer(const qk_model *model, int64_t index, qk_op_desc *desc, qk_source *source,
                              qk_layer_data *data) {
    qk_stored_layer layer;
    REQUIRE_STRUCT(qk_op_desc, desc, bias_type);
    REQUIRE_STRUCT(qk_source, source, zeros);
    REQUIRE_STRUCT(qk_layer_data, data, bias_bytes);
    QK_TRY(copy_layer(model, index, &layer));
    QK_TRY(model->format->examine(&model->scheme, &layer));

    desc->n = layer.desc.n;
    desc->k = layer.desc.k;
    desc->weight = layer.desc.weight;
    desc->group_size = layer.desc.group_size;
    desc->zeros = layer.desc.zeros;
    desc->zero = layer.desc.zero;
    desc->scale_type = layer.desc.scale_type;
    desc->bias_type = layer.desc.bias_type;

    source->layout = layer.layout;
    source->codes = data_of(layer.codes);
    source->scales = data_of(layer.scales);
    source->zeros = data_of(layer.zeros);

    data->codes_bytes = bytes_of(layer.codes);
    data->scales_bytes = bytes_of(layer.scales);
    data->zeros_bytes = bytes_of(layer.zeros);
    data->bias = data_of(layer.bias);
    data->bias_bytes = bytes_of(layer.bias);
    return QK_OK;
}
