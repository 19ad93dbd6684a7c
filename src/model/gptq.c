/* GPTQ, as AutoGPTQ and GPTQModel write it. */
#include "model/format.h"

#include <inttypes.h>
#include <strings.h>

static bool names_gptqmodel(const json_t *value) {
    return json_is_string(value) && strcasestr(json_string_value(value), "gptqmodel");
}

/* It signs its work with meta.quantizer, which is "gptqmodel:VERSION" or a list that has that. */
static bool written_by_gptqmodel(const qk_settings *settings) {
    const json_t *quantizer = json_object_get(qk_settings_find(settings, "meta", NULL).value, "quantizer");
    for (size_t i = 0; i < json_array_size(quantizer); i++)
        if (names_gptqmodel(json_array_get(quantizer, i))) return true;
    return names_gptqmodel(quantizer);
}

static qk_status read_layout(const qk_settings *settings, qk_layout *layout) {
    const qk_setting format = qk_settings_find(settings, "checkpoint_format", "format");
    const qk_setting marlin = qk_settings_find(settings, "is_marlin_format", NULL);
    const char *name = "gptq";
    bool is_marlin = false;
    QK_TRY(qk_setting_string(format, &name));
    QK_TRY(qk_setting_bool(marlin, &is_marlin));
    if (is_marlin) return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, marlin, "weights repacked for Marlin are not supported");
    if (strcasecmp(name, "gptq_v2") == 0) *layout = QK_LAYOUT_GPTQ_V2;
    else if (strcasecmp(name, "gptq") != 0)
        return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, format, "only gptq and gptq_v2 are supported");
    else *layout = written_by_gptqmodel(settings) ? QK_LAYOUT_GPTQ_BORROW : QK_LAYOUT_GPTQ;
    return QK_OK;
}

/* A rule that starts with "-:" only leaves layers dense, which their tensors show anyway. */
static qk_status refuse_overrides(const qk_settings *settings) {
    const qk_setting rules = qk_settings_find(settings, "dynamic", NULL);
    const char *pattern = NULL;
    const json_t *overrides = NULL;
    json_object_foreach(rules.value, pattern, overrides) {
        if (strncmp(pattern, "-:", 2) != 0 && json_object_size(overrides))
            return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, rules, "per-layer overrides are not supported");
    }
    return QK_OK;
}

static qk_status configure(const qk_settings *settings, qk_scheme *scheme) {
    scheme->symmetric = true;
    QK_TRY(read_layout(settings, &scheme->layout));
    QK_TRY(refuse_overrides(settings));
    QK_TRY(qk_setting_bool(qk_settings_find(settings, "sym", NULL), &scheme->symmetric));
    return qk_grouped_configure(settings, scheme);
}

static qk_status describe(const qk_scheme *scheme, const qk_tensors *tensors, qk_stored_layer *layer) {
    QK_TRY(qk_grouped_describe(scheme, tensors, true, layer));
    layer->group_index = qk_tensors_find(tensors, layer->name, ".g_idx");
    return layer->group_index ? qk_layer_expect(layer, layer->group_index, "I32", layer->desc.k, 0) : QK_OK;
}

/* The tensor decides, and not desc_act, which may be set where the order is plain. */
static qk_status check_group_index(const qk_stored_layer *layer) {
    const qk_tensor *tensor = layer->group_index;
    const int64_t groups = layer->scales->shape[0];
    bool reordered = false;
    for (int64_t k = 0; k < layer->desc.k; k++) {
        const int32_t group = (int32_t)qk_tensor_word(tensor, k);
        if (group < 0 || group >= groups)
            return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: %s[%" PRId64 "] is %d, but the layer has %" PRId64 " groups",
                                 tensor->path, tensor->name, k, group, groups);
        reordered |= groups > 1 && group != k / layer->desc.group_size;
    }
    if (!reordered) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: %s reorders K, and act-order (desc_act) is not supported",
                         tensor->path, tensor->name);
}

static uint32_t zero_of(qk_layout layout, uint32_t word, int channel) {
    if (layout == QK_LAYOUT_GPTQ_BORROW) word += 0x11111111U;
    return ((word >> 4 * channel) + (layout == QK_LAYOUT_GPTQ)) & 15;
}

static qk_status examine(const qk_scheme *scheme, qk_stored_layer *layer) {
    if (layer->group_index) QK_TRY(check_group_index(layer));
    if (scheme->symmetric) qk_grouped_fold_zeros(layer, zero_of);
    return QK_OK;
}

const qk_format qk_format_gptq = {"gptq", ".qweight", configure, describe, examine};
