/* BitNet b1.58, as transformers stores it. */
#include "model/format.h"

enum { CODES_IN_BYTE = 4 };

static const char multiplying[] = "autobitlinear", dividing[] = "bitlinear";

static qk_status configure(qk_settings *settings, qk_stored_layer *layer) {
    const qk_setting kind = qk_settings_find(settings, "linear_class", NULL);
    const qk_setting mode = qk_settings_find(settings, "quantization_mode", NULL);
    if (qk_setting_is(mode, "online"))
        return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, mode, "such weights are not quantised; get the packed model");
    const bool multiplies = qk_setting_is(kind, multiplying);
    if (!multiplies) QK_TRY(qk_setting_require(kind, dividing));
    layer->scheme = qk_scheme_for(multiplies ? multiplying : dividing, QK_TERNARY, QK_WHOLE_ROW, QK_LAYOUT_ROWS);
    layer->scheme.desc.group_channels = QK_ALL_CHANNELS;
    return qk_skip_listed(settings, qk_settings_find(settings, "modules_to_not_convert", NULL), layer);
}

static const char *codes_suffix(const qk_tensors *tensors, const qk_tensor *tensor) {
    (void)tensors;
    return qk_suffix_if(tensor, ".weight", "U8");
}

static qk_status describe(const qk_tensors *tensors, qk_stored_layer *layer) {
    const qk_tensor *codes = layer->tensors[QK_CODES];
    QK_TRY(qk_tensor_expect_matrix(codes, "U8"));
    QK_TRY(qk_layer_set_shape(layer, CODES_IN_BYTE * codes->shape[0], codes->shape[1]));
    QK_TRY(qk_layer_require(layer, tensors, ".weight_scale", QK_SCALES));
    return qk_layer_expect_float_scales(layer, 1, 1);
}

/* A stored byte has one code from each quarter of the rows. */
static qk_status convert(const qk_stored_layer *layer, qk_weights *weights) {
    const qk_tensor *stored = layer->tensors[QK_CODES];
    if (stored->bytes % CODES_IN_BYTE)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: %s has %zu bytes, but must have a multiple of 4", stored->path,
                             stored->name, stored->bytes);
    uint8_t *rows = qk_weights_allocate(weights, QK_CODES, stored->bytes);
    if (!rows) return QK_MODEL_FAIL_MEMORY();
    for (int quarter = 0; quarter < CODES_IN_BYTE; quarter++)
        for (size_t at = 0; at < stored->bytes; at += CODES_IN_BYTE) {
            uint32_t four = 0;
            memcpy(&four, (const char *)stored->data + at, sizeof four);
            four = four >> 2 * quarter & 0x03030303U;
            *rows++ = (uint8_t)(four | four >> 6 | four >> 12 | four >> 18);
        }
    if (layer->scheme.name == multiplying) return QK_OK;
    return qk_weights_set_scalar(weights, QK_SCALES, 1 / qk_load_float(QK_F32, weights->buffers[QK_SCALES].data, 0));
}

const qk_method qk_method_bitnet = {"bitnet", configure, codes_suffix, describe, convert};
