/* Opening a model, and what it says of itself. */
#include "model/model.h"

#include "model/architecture.h"
#include "model/nearest.h"
#include "model/roles.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define SUPPORTED "gptq, awq, compressed-tensors, bitsandbytes, fp8, modelopt, mxfp4, bitnet and GGUF"

static const qk_method *format_named(const char *method) {
    static const qk_method *const formats[] = {&qk_method_gptq,         &qk_method_awq,   &qk_method_compressed_tensors,
                                               &qk_method_bitsandbytes, &qk_method_fp8,   &qk_method_modelopt,
                                               &qk_method_mxfp4,        &qk_method_bitnet};
    for (size_t i = 0; i < QK_COUNT_OF(formats); i++)
        if (strcasecmp(method, formats[i]->name) == 0) return formats[i];
    if (strcasecmp(method, "compressed_tensors") == 0) return &qk_method_compressed_tensors;
    return strcasecmp(method, "fbgemm_fp8") == 0 ? &qk_method_fp8 : NULL;
}

static qk_status read_method(const qk_settings *settings, const qk_method **format) {
    if (json_object_get(json_object_get(settings->root, "quantization"), "bits") && !settings->side_root &&
        !json_object_get(settings->sources[0].value, "quant_method"))
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED,
                             "%s/config.json: its quantization is MLX's, which is not supported, only " SUPPORTED
                             " are",
                             settings->folder);
    if (!settings->source_count)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED,
                             "%s/config.json: the model is not quantised: it has no quantization_config",
                             settings->folder);
    const qk_setting setting = qk_settings_find(settings, "quant_method", "method");
    const char *method = settings->implied_method;
    /* Early versions of transformers named no method for these. */
    if (qk_settings_find(settings, "load_in_4bit", "load_in_8bit").value) method = qk_method_bitsandbytes.name;
    QK_TRY(qk_setting_string(setting, &method));
    if (!method) return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, setting, "must name one of " SUPPORTED);
    *format = format_named(method);
    if (*format) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s/%s: the format '%s' is not supported, only " SUPPORTED " are",
                         setting.folder, setting.file, method);
}

qk_status qk_model_choose_format(qk_model *model, qk_settings *settings, bool is_gguf) {
    char no_name[] = "";
    qk_stored_layer layer = {.name = no_name};
    model->format = &qk_method_gguf;
    model->activation = settings->activation;
    model->type = strndup(is_gguf ? "gguf" : qk_model_type(settings), 64);
    if (!model->type) return QK_MODEL_FAIL_MEMORY();
    if (!is_gguf) QK_TRY(read_method(settings, &model->format));
    return model->format->configure(settings, &layer);
}

static qk_status load(const qk_folder *folder, bool config_only, qk_settings *settings, qk_model *model) {
    const qk_container container = config_only ? QK_CONTAINER_NONE : qk_folder_container(folder);
    const bool is_gguf = container == QK_CONTAINER_GGUF;
    model->has_weights = container != QK_CONTAINER_NONE;
    if (!config_only) QK_TRY(qk_folder_refuse_pickles(folder));
    if (!is_gguf) QK_TRY(qk_settings_read(folder, settings));
    QK_TRY(qk_model_choose_format(model, settings, is_gguf));
    if (is_gguf) QK_TRY(qk_folder_read_gguf(folder, &model->tensors, &model->gguf));
    else if (model->has_weights) QK_TRY(qk_folder_read_safetensors(folder, &model->tensors));
    return qk_model_find_layers(model, settings);
}

static qk_status open_model(const char *path, bool config_only, qk_model **model) {
    QK_MODEL_REQUIRE(model);
    *model = NULL;
    QK_MODEL_REQUIRE(path);
    qk_model *opened = calloc(1, sizeof *opened);
    if (!opened) return QK_MODEL_FAIL_MEMORY();
    qk_folder folder = {0};
    qk_settings settings;
    opened->path = strdup(path);
    qk_status status = opened->path ? qk_folder_open(path, &folder) : QK_MODEL_FAIL_MEMORY();
    qk_settings_start(&settings, folder.path);
    if (status == QK_OK) status = load(&folder, config_only, &settings, opened);
    qk_settings_free(&settings);
    qk_folder_close(&folder);
    if (status == QK_OK) *model = opened;
    else qk_model_close(opened);
    return status;
}

qk_status qk_model_open(const char *path, qk_model **model) { return open_model(path, false, model); }
qk_status qk_model_open_config(const char *path, qk_model **model) { return open_model(path, true, model); }

void qk_model_close(qk_model *model) {
    if (!model) return;
    for (size_t i = 0; i < model->layer_count; i++) free(model->layers[i].name);
    for (size_t i = 0; i < model->skipped_count; i++) {
        free(model->skipped[i].name);
        free(model->skipped[i].reason);
        free(model->skipped[i].layer);
    }
    for (size_t i = 0; i < model->expert_set_count; i++) free(model->expert_sets[i].name);
    free(model->expert_sets);
    free(model->layers);
    free(model->skipped);
    qk_tensors_free(&model->tensors);
    free(model->type);
    free(model->path);
    free(model);
}

qk_status qk_model_get_info(const qk_model *model, qk_model_info *info) {
    QK_MODEL_REQUIRE(model);
    QK_MODEL_REQUIRE(info);
    QK_TRY(QK_MODEL_CHECK_STRUCT(qk_model_info, info, skipped_count));
    info->format = model->format->name;
    info->has_weights = model->has_weights;
    info->activation = model->activation;
    info->layer_count = (int64_t)model->layer_count;
    info->skipped_count = (int64_t)model->skipped_count;
    if (info->size > offsetof(qk_model_info, expert_layer_count)) {
        QK_TRY(QK_MODEL_CHECK_STRUCT(qk_model_info, info, expert_layer_count));
        info->expert_layer_count = (int64_t)model->expert_set_count;
    }
    return QK_OK;
}

static qk_status check_index(const qk_model *model, int64_t index, size_t count, const char *what) {
    if (index >= 0 && (size_t)index < count) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_SIZE, "the index is %" PRId64 ", but %s has %zu %s", index, model->path, count, what);
}

qk_status qk_model_skipped(const qk_model *model, int64_t index, const char **name, const char **reason) {
    QK_MODEL_REQUIRE(model);
    QK_MODEL_REQUIRE(name);
    QK_MODEL_REQUIRE(reason);
    QK_TRY(check_index(model, index, model->skipped_count, "skipped parts"));
    *name = model->skipped[index].name;
    *reason = model->skipped[index].reason;
    return QK_OK;
}

qk_status qk_model_layer_at(const qk_model *model, int64_t index, const qk_stored_layer **layer) {
    QK_MODEL_REQUIRE(model);
    QK_TRY(check_index(model, index, model->layer_count, "layers"));
    *layer = &model->layers[index];
    return QK_OK;
}

static qk_status describe_layer(const qk_stored_layer *layer, qk_layer_info *info) {
    QK_MODEL_REQUIRE(info);
    QK_TRY(QK_MODEL_CHECK_STRUCT(qk_layer_info, info, expert));
    const qk_op_desc *desc = &layer->scheme.desc;
    *info = (qk_layer_info){
        info->size,       layer->name,      layer->scheme.name,  desc->n,     desc->k,      desc->weight,
        desc->scale_type, desc->group_size, layer->stored_bytes, layer->role, layer->expert};
    return QK_OK;
}

qk_status qk_model_layer_info(const qk_model *model, int64_t index, qk_layer_info *info) {
    const qk_stored_layer *layer = NULL;
    QK_TRY(qk_model_layer_at(model, index, &layer));
    return describe_layer(layer, info);
}

qk_status qk_model_expand_skipped(const qk_model *model, int64_t index, qk_layer_info *info, float *dense) {
    QK_MODEL_REQUIRE(model);
    QK_TRY(check_index(model, index, model->skipped_count, "skipped parts"));
    const qk_skipped *skipped = &model->skipped[index];
    if (!skipped->layer)
        return QK_MODEL_FAIL(QK_ERR_NOT_FOUND, "%s: '%s' has no codes to expand: %s", model->path, skipped->name,
                             skipped->reason);
    QK_TRY(describe_layer(skipped->layer, info));
    return dense ? qk_layer_expand(model, skipped->layer, dense) : QK_OK;
}

static qk_status refuse_name(const qk_model *model, const char *name) {
    for (size_t i = 0; i < model->skipped_count; i++)
        if (strcmp(model->skipped[i].name, name) == 0)
            return QK_MODEL_FAIL(QK_ERR_NOT_FOUND, "%s: the layer '%s' is skipped: %s", model->path, name,
                                 model->skipped[i].reason);
    qk_nearest nearest = {.wanted = name};
    for (size_t i = 0; i < model->layer_count; i++) qk_nearest_offer(&nearest, model->layers[i].name);
    qk_model_set_error("%s: no quantised layer is named '%s'; nearest:", model->path, name);
    for (int i = 0; i < QK_NEAREST_NAMES && nearest.names[i]; i++)
        qk_model_set_error("%s%s %s", qk_model_last_error(), i ? "," : "", nearest.names[i]);
    return QK_ERR_NOT_FOUND;
}

/* The name of its weight tensor does too, as GGUF's tools list those. */
qk_status qk_model_find_layer(const qk_model *model, const char *name, int64_t *index) {
    QK_MODEL_REQUIRE(model);
    QK_MODEL_REQUIRE(name);
    QK_MODEL_REQUIRE(index);
    char *stem = strndup(name, strlen(name) - (qk_ends_with(name, ".weight") ? strlen(".weight") : 0));
    if (!stem) return QK_MODEL_FAIL_MEMORY();
    const qk_stored_layer *found = qk_model_layer_named(model, stem);
    const qk_status status = found ? QK_OK : refuse_name(model, stem);
    if (found) *index = found - model->layers;
    free(stem);
    return status;
}

qk_status qk_model_siblings(const qk_model *model, int64_t index, int64_t *indices, int *count) {
    const qk_stored_layer *layer = NULL;
    QK_MODEL_REQUIRE(indices);
    QK_MODEL_REQUIRE(count);
    QK_TRY(qk_model_layer_at(model, index, &layer));
    const qk_name_parts parts = qk_parse_name(model->type, layer->name);
    *count = 0;
    for (int i = 0; i < QK_MAX_SIBLINGS && parts.siblings[i]; i++) {
        char *name = NULL;
        if (asprintf(&name, "%.*s%s%s", (int)parts.leaf, layer->name, parts.siblings[i],
                     layer->name + parts.leaf + parts.leaf_length) < 0)
            return QK_MODEL_FAIL_MEMORY();
        const qk_stored_layer *sibling = qk_model_layer_named(model, name);
        free(name);
        if (sibling) indices[(*count)++] = sibling - model->layers;
    }
    if (!*count) indices[(*count)++] = index;
    return QK_OK;
}
