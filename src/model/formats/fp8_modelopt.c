/* FP8 by tensor, channel or block; and ModelOpt, whose FP8 is the same and which adds NVFP4. */
#include "model/format.h"

static qk_scheme fp8_scheme(void) {
    qk_scheme scheme = qk_scheme_for("fp8", QK_E4M3, QK_WHOLE_ROW, QK_LAYOUT_PLAIN);
    scheme.desc.group_channels = QK_ALL_CHANNELS;
    return scheme;
}

static qk_status configure_fp8(qk_settings *settings, qk_stored_layer *layer) {
    const qk_setting block = qk_settings_find(settings, "weight_block_size", NULL);
    layer->scheme = fp8_scheme();
    if (qk_setting_is(qk_settings_find(settings, "fmt", NULL), "e5m2")) layer->scheme.desc.weight = QK_E5M2;
    if (block.value) QK_TRY(qk_read_block_size(block, &layer->scheme.desc));
    QK_TRY(qk_skip_listed(settings, qk_settings_find(settings, "modules_to_not_convert", NULL), layer));
    return qk_skip_listed(settings, qk_settings_find(settings, "ignored_layers", NULL), layer);
}

/* A model of mixed precision lists each quantised layer with its own settings. */
static qk_status configure_modelopt(qk_settings *settings, qk_stored_layer *layer) {
    qk_setting algorithm = qk_settings_find(settings, "quant_algo", NULL);
    qk_setting group = qk_settings_find(settings, "group_size", NULL);
    qk_scheme *scheme = &layer->scheme;
    *scheme = fp8_scheme();
    if (qk_setting_is(algorithm, "MIXED_PRECISION")) {
        const qk_setting own = qk_setting_at(qk_settings_find(settings, "quantized_layers", NULL), layer->name);
        scheme->dense = !own.value;
        if (scheme->dense) return QK_OK;
        algorithm = qk_setting_at(own, "quant_algo");
        group = qk_setting_at(own, "group_size");
    }
    if (qk_setting_is(algorithm, "NVFP4") || qk_setting_is(algorithm, "W4A16_NVFP4")) {
        *scheme = qk_scheme_nvfp4();
        QK_TRY(qk_read_group_size(group, &scheme->desc.group_size));
    } else if (!qk_setting_is(algorithm, "FP8") && !qk_setting_is(algorithm, "FP8_PER_CHANNEL_PER_TOKEN")) {
        return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, algorithm, "only FP8 and NVFP4 are supported");
    }
    return qk_skip_listed(settings, qk_settings_find(settings, "exclude_modules", "ignore"), layer);
}

static const char *codes_suffix(const qk_tensors *tensors, const qk_tensor *tensor) {
    (void)tensors;
    const bool bytes = qk_tensor_is(tensor, "F8_E4M3") || qk_tensor_is(tensor, "F8_E5M2") || qk_tensor_is(tensor, "U8");
    return bytes ? qk_suffix_if(tensor, ".weight", NULL) : NULL;
}

/* Despite its name, weight_scale_inv multiplies too. */
static qk_status describe(const qk_tensors *tensors, qk_stored_layer *layer) {
    layer->tensors[QK_SCALES] = qk_layer_claim(layer, tensors, ".weight_scale_inv");
    if (!layer->tensors[QK_SCALES]) QK_TRY(qk_layer_require(layer, tensors, ".weight_scale", QK_SCALES));
    if (layer->scheme.desc.weight != QK_E2M1) return qk_describe_bytes(layer);
    QK_TRY(qk_layer_require(layer, tensors, ".weight_scale_2", QK_GLOBAL_SCALES));
    return qk_describe_fp4(layer);
}

const qk_method qk_method_fp8 = {"fp8", configure_fp8, codes_suffix, describe, NULL};
const qk_method qk_method_modelopt = {"modelopt", configure_modelopt, codes_suffix, describe, NULL};
