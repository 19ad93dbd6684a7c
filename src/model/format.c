#include "model/format.h"

qk_scheme qk_scheme_for(const char *name, qk_type weight, int64_t group_size, qk_layout layout) {
    qk_scheme scheme = {.name = name, .desc = qk_op_desc_for(0, 0, weight, QK_TYPE_DEFAULT), .layout = layout};
    scheme.desc.group_size = group_size;
    scheme.desc.zeros = QK_ZEROS_NONE;
    scheme.desc.zero = 0;
    scheme.desc.scale_type = QK_F32;
    return scheme;
}

qk_scheme qk_scheme_nvfp4(void) {
    qk_scheme scheme = qk_scheme_for("nvfp4", QK_E2M1, 16, QK_LAYOUT_ROWS);
    scheme.desc.scale_type = QK_E4M3;
    scheme.desc.global_scales = 1;
    return scheme;
}

qk_scheme qk_scheme_mxfp4(void) {
    qk_scheme scheme = qk_scheme_for("mxfp4", QK_E2M1, 32, QK_LAYOUT_ROWS);
    scheme.desc.scale_type = QK_E8M0;
    return scheme;
}

void qk_scheme_set_unsigned(qk_scheme *scheme, int64_t bits, bool symmetric) {
    scheme->desc.weight = (qk_type)(QK_UINT1 + bits - 1);
    scheme->desc.zeros = symmetric ? QK_ZEROS_CONSTANT : QK_ZEROS_INT;
    scheme->desc.zero = symmetric ? 1 << (bits - 1) : 0;
}

qk_status qk_read_group_size(qk_setting setting, int64_t *size) {
    QK_TRY(qk_setting_integer(setting, size));
    if (*size >= 1 || *size == QK_WHOLE_ROW) return QK_OK;
    return QK_SETTING_FAIL(QK_ERR_MALFORMED, setting, "must be positive, or -1 for a whole row");
}

qk_status qk_read_block_size(qk_setting setting, qk_op_desc *desc) {
    if (json_array_size(setting.value) != 2) return QK_SETTING_FAIL(QK_ERR_MALFORMED, setting, "must be two sizes");
    QK_TRY(qk_setting_between(qk_setting_item(setting, 0), 1, 1 << 30, &desc->group_channels));
    return qk_setting_between(qk_setting_item(setting, 1), 1, 1 << 30, &desc->group_size);
}

qk_status qk_dense_if_named(qk_settings *settings, qk_setting list, qk_naming naming, qk_stored_layer *layer) {
    if (layer->scheme.dense || layer->tensors[QK_CODES]) return QK_OK;
    return qk_list_names(settings, list, naming, layer->name, &layer->scheme.dense);
}

qk_status qk_skip_listed(qk_settings *settings, qk_setting list, qk_stored_layer *layer) {
    QK_TRY(qk_dense_if_named(settings, list, QK_NAMING_PARTS, layer));
    layer->scheme.dense |= layer->role == QK_ROLE_HEAD || layer->role == QK_ROLE_ROUTER;
    return QK_OK;
}

const char *qk_suffix_if(const qk_tensor *tensor, const char *suffix, const char *dtype) {
    return qk_ends_with(tensor->name, suffix) && (!dtype || qk_tensor_is(tensor, dtype)) ? suffix : NULL;
}

qk_status qk_describe_bytes(qk_stored_layer *layer) {
    const qk_tensor *codes = layer->tensors[QK_CODES], *scales = layer->tensors[QK_SCALES];
    qk_op_desc *desc = &layer->scheme.desc;
    const char *dtype = "I8";
    if (qk_type_is_small_float(desc->weight)) {
        desc->weight = qk_tensor_is(codes, "F8_E5M2") ? QK_E5M2 : QK_E4M3;
        dtype = desc->weight == QK_E5M2 ? "F8_E5M2" : "F8_E4M3";
    }
    QK_TRY(qk_tensor_expect_matrix(codes, dtype));
    QK_TRY(qk_layer_set_shape(layer, codes->shape[0], codes->shape[1]));
    /* Many configs do not say whether a scale is the tensor's or a channel's. */
    if (desc->group_size == QK_WHOLE_ROW)
        desc->group_channels = scales->bytes == qk_type_bytes(qk_tensor_float_type(scales)) ? QK_ALL_CHANNELS : 1;
    return qk_layer_expect_float_scales(layer, qk_desc_scale_rows(desc), qk_desc_groups(desc));
}

qk_status qk_describe_fp4(qk_stored_layer *layer) {
    const qk_tensor *codes = layer->tensors[QK_CODES];
    const qk_op_desc *desc = &layer->scheme.desc;
    QK_TRY(qk_tensor_expect_matrix(codes, "U8"));
    QK_TRY(qk_layer_set_shape(layer, codes->shape[0], 2 * codes->shape[1]));
    QK_TRY(qk_layer_expect(layer, layer->tensors[QK_GLOBAL_SCALES], "F32", 1, 1));
    return qk_layer_expect(layer, layer->tensors[QK_SCALES], desc->scale_type == QK_E4M3 ? "F8_E4M3" : "U8", desc->n,
                           qk_desc_groups(desc));
}

qk_status qk_weights_set_scalar(qk_weights *weights, qk_slot slot, double value) {
    float *scalar = qk_weights_allocate(weights, slot, sizeof *scalar);
    if (!scalar) return QK_MODEL_FAIL_MEMORY();
    *scalar = (float)value;
    return QK_OK;
}
