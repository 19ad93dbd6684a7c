#include "model/settings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define CONFIG "config.json"

static json_t *object_at(const json_t *parent, const char *key) {
    json_t *value = json_object_get(parent, key);
    return json_is_object(value) ? value : NULL;
}

static void add_source(qk_settings *settings, const char *file, json_t *values) {
    if (values) settings->sources[settings->source_count++] = (qk_setting){settings->folder, file, "", values};
}

void qk_settings_start(qk_settings *settings, const char *folder) {
    *settings = (qk_settings){.folder = folder, .activation = QK_F16, .steps_left = QK_MAX_MATCHING_STEPS};
    settings->text = (qk_setting){folder, CONFIG, "", NULL};
}

static const char *stated_dtype(const json_t *level) {
    const char *dtype = json_string_value(json_object_get(level, "dtype"));
    return dtype ? dtype : json_string_value(json_object_get(level, "torch_dtype"));
}

/* Early releases of llm-compressor use the second key. */
static json_t *quantisation_at(const json_t *level) {
    json_t *values = object_at(level, "quantization_config");
    return values ? values : object_at(level, "compression_config");
}

void qk_settings_add_config(qk_settings *settings, json_t *root) {
    json_t *thinker = object_at(root, "thinker_config");
    json_t *text = object_at(thinker ? thinker : root, "text_config");
    json_t *values = quantisation_at(root) ? quantisation_at(root) : quantisation_at(text);
    settings->root = root;
    settings->text.value = text ? text : root;
    add_source(settings, CONFIG, values);
    /* ModelOpt's own file is sometimes pasted in whole, and need not name its method. */
    json_t *pasted = object_at(values, "quantization");
    if (pasted) json_object_update_missing(values, pasted);
    if (json_object_get(values, "quant_algo")) settings->implied_method = "modelopt";
    const char *dtype = stated_dtype(root) ? stated_dtype(root) : stated_dtype(text);
    if (dtype && strstr(dtype, "bfloat16")) settings->dtype = settings->activation = QK_BF16;
    else if (dtype && strstr(dtype, "float16")) settings->dtype = QK_F16;
    else if (dtype && strstr(dtype, "float32")) settings->dtype = QK_F32;
}

void qk_settings_add_side_file(qk_settings *settings, const qk_side_file *file, json_t *root) {
    json_t *nested = object_at(root, "quantization");
    settings->side_root = root;
    settings->implied_method = file->method;
    add_source(settings, file->name, nested ? nested : root);
}

const qk_side_file qk_side_files[QK_SIDE_FILES] = {
    {"quantize_config.json", "gptq"}, {"quant_config.json", "awq"}, {"hf_quant_config.json", "modelopt"}};

/* Any other would be passed over in silence, for the config.json beside it. */
static qk_status check_named_json(const qk_folder *folder) {
    const char *name = folder->named_json;
    if (!name || strcmp(name, CONFIG) == 0 || qk_ends_with(name, ".index.json")) return QK_OK;
    for (int i = 0; i < QK_SIDE_FILES; i++)
        if (strcmp(name, qk_side_files[i].name) == 0) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s/%s: a model's config must be named " CONFIG, folder->path, name);
}

qk_status qk_settings_read(const qk_folder *folder, qk_settings *settings) {
    json_t *root = NULL;
    QK_TRY(check_named_json(folder));
    if (qk_folder_has(folder, CONFIG)) {
        QK_TRY(qk_json_load(folder->path, CONFIG, &root));
        qk_settings_add_config(settings, root);
    }
    for (int i = 0; i < QK_SIDE_FILES && !settings->side_root; i++) {
        if (!qk_folder_has(folder, qk_side_files[i].name)) continue;
        QK_TRY(qk_json_load(folder->path, qk_side_files[i].name, &root));
        qk_settings_add_side_file(settings, &qk_side_files[i], root);
    }
    if (root) return QK_OK;
    if (qk_folder_has(folder, "snapshots"))
        return QK_MODEL_FAIL(QK_ERR_NOT_FOUND, "%s: a Hugging Face cache; name one of the folders in its snapshots",
                             folder->path);
    return QK_MODEL_FAIL(QK_ERR_NOT_FOUND, "%s: it has neither " CONFIG " nor quantize_config.json", folder->path);
}

void qk_settings_free(qk_settings *settings) {
    json_decref(settings->root);
    json_decref(settings->side_root);
}

qk_status qk_settings_spend(qk_settings *settings, size_t steps) {
    settings->steps_left -= (int64_t)steps;
    if (settings->steps_left >= 0) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED,
                         "%s: matching its layers with its config takes more than the limit of %d steps",
                         settings->folder, QK_MAX_MATCHING_STEPS);
}

qk_setting qk_setting_at(qk_setting parent, const char *key) {
    json_t *value = json_object_get(parent.value, key);
    return (qk_setting){parent.folder, parent.file, key, json_is_null(value) ? NULL : value};
}

qk_setting qk_setting_item(qk_setting list, size_t index) {
    list.value = json_array_get(list.value, index);
    return list;
}

qk_setting qk_settings_find(const qk_settings *settings, const char *key, const char *other_key) {
    for (int i = 0; i < settings->source_count; i++) {
        qk_setting found = qk_setting_at(settings->sources[i], key);
        if (!found.value && other_key) found = qk_setting_at(settings->sources[i], other_key);
        if (found.value) return found;
    }
    return qk_setting_at(settings->sources[0], key);
}

bool qk_setting_is(qk_setting setting, const char *word) {
    return json_is_string(setting.value) && strcasecmp(json_string_value(setting.value), word) == 0;
}

qk_status qk_setting_between(qk_setting setting, int64_t least, int64_t most, int64_t *value) {
    QK_TRY(qk_setting_integer(setting, value));
    if (*value >= least && *value <= most) return QK_OK;
    return QK_SETTING_FAIL(QK_ERR_MALFORMED, setting, "must be from %" PRId64 " to %" PRId64, least, most);
}

void qk_setting_object(qk_setting setting, const char *objection, ...) {
    char reason[256], value[128] = "missing";
    va_list details;
    va_start(details, objection);
    vsnprintf(reason, sizeof reason, objection, details);
    va_end(details);
    char *dumped = json_dumps(setting.value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    if (json_is_number(setting.value)) snprintf(value, sizeof value, "%.15g", json_number_value(setting.value));
    else if (dumped) snprintf(value, sizeof value, "%s", dumped);
    free(dumped);
    qk_model_set_error("%s/%s: %s is %s, but %s", setting.folder, setting.file, setting.key, value, reason);
}

qk_status qk_setting_integer(qk_setting setting, int64_t *value) {
    if (!setting.value) return QK_OK;
    const double number = json_number_value(setting.value);
    if (!json_is_number(setting.value) || number < INT32_MIN || number > INT32_MAX || number != (int32_t)number)
        return QK_SETTING_FAIL(QK_ERR_MALFORMED, setting, "must be a 32-bit integer");
    *value = (int64_t)number;
    return QK_OK;
}

qk_status qk_setting_bool(qk_setting setting, bool *value) {
    if (!setting.value) return QK_OK;
    if (!json_is_boolean(setting.value)) return QK_SETTING_FAIL(QK_ERR_MALFORMED, setting, "must be true or false");
    *value = json_is_true(setting.value);
    return QK_OK;
}

qk_status qk_setting_string(qk_setting setting, const char **value) {
    if (!setting.value) return QK_OK;
    if (!json_is_string(setting.value)) return QK_SETTING_FAIL(QK_ERR_MALFORMED, setting, "must be a string");
    *value = json_string_value(setting.value);
    return QK_OK;
}

qk_status qk_setting_require(qk_setting setting, const char *word) {
    const char *value = word;
    QK_TRY(qk_setting_string(setting, &value));
    if (strcasecmp(value, word) == 0) return QK_OK;
    return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, setting, "only %s is supported", word);
}
