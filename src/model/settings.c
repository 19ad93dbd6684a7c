#include "model/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define CONFIG "config.json"

/* Takes over the reference. */
static void add_source(qk_settings *settings, const char *file, json_t *values) {
    settings->sources[settings->source_count].file = file;
    settings->sources[settings->source_count++].values = values;
}

static qk_status read_config(qk_settings *settings) {
    json_t *root = NULL;
    QK_TRY(qk_json_load(settings->folder, CONFIG, &root));
    const json_t *levels[] = {root, json_object_get(root, "text_config"),
                              json_object_get(json_object_get(root, "thinker_config"), "text_config")};
    for (size_t i = 0; i < QK_COUNT_OF(levels) && !settings->source_count; i++) {
        json_t *values = json_object_get(levels[i], "quantization_config");
        if (json_is_object(values)) add_source(settings, CONFIG, json_incref(values));
    }
    json_decref(root);
    return QK_OK;
}

static qk_status read_side_file(const qk_folder *folder, qk_settings *settings) {
    static const struct {
        const char *file, *method;
    } side_files[] = {
        {"quantize_config.json", "gptq"}, {"quant_config.json", "awq"}, {"hf_quant_config.json", "modelopt"}};
    for (size_t i = 0; i < QK_COUNT_OF(side_files) && !settings->implied_method; i++) {
        if (!qk_folder_has(folder, side_files[i].file)) continue;
        json_t *values = NULL;
        QK_TRY(qk_json_load(folder->path, side_files[i].file, &values));
        add_source(settings, side_files[i].file, values);
        settings->implied_method = side_files[i].method;
    }
    return QK_OK;
}

qk_status qk_settings_read(const qk_folder *folder, qk_settings *settings) {
    *settings = (qk_settings){.folder = folder->path};
    const bool has_config = qk_folder_has(folder, CONFIG);
    if (has_config) QK_TRY(read_config(settings));
    QK_TRY(read_side_file(folder, settings));
    if (settings->source_count) return QK_OK;
    if (!has_config)
        return QK_MODEL_FAIL(QK_ERR_NOT_FOUND, "%s: it has neither " CONFIG " nor quantize_config.json", folder->path);
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s/" CONFIG ": the model is not quantised: it has no quantization_config",
                         folder->path);
}

void qk_settings_free(qk_settings *settings) {
    for (int i = 0; i < settings->source_count; i++) json_decref(settings->sources[i].values);
}

qk_setting qk_settings_find(const qk_settings *settings, const char *key, const char *other_key) {
    const char *const keys[] = {key, other_key};
    for (int i = 0; i < settings->source_count; i++)
        for (size_t j = 0; j < QK_COUNT_OF(keys) && keys[j]; j++) {
            json_t *value = json_object_get(settings->sources[i].values, keys[j]);
            if (value && !json_is_null(value))
                return (qk_setting){settings->folder, settings->sources[i].file, keys[j], value};
        }
    return (qk_setting){settings->folder, settings->sources[0].file, key, NULL};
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
