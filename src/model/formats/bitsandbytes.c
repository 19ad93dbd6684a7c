/* bitsandbytes: 4-bit tables, whose blocks run through the flattened weight, and int8. */
#include "model/format.h"

#include <stdio.h>

enum { USUAL_BLOCK = 64, TABLE_ENTRIES = 16, SCALE_TABLE_ENTRIES = 256, MAX_STATE_BYTES = 4096 };

static qk_scheme int8_scheme(void) {
    qk_scheme scheme = qk_scheme_for("bnb-int8", QK_INT8, QK_WHOLE_ROW, QK_LAYOUT_PLAIN);
    scheme.desc.global_scales = 1; /* of 1/127, which bitsandbytes too applies last */
    return scheme;
}

static qk_scheme table_scheme(bool is_nf4, bool nested, int64_t block) {
    qk_scheme scheme = qk_scheme_for(is_nf4 ? "bnb-nf4" : "bnb-fp4", QK_LUT4, block, QK_LAYOUT_BITSANDBYTES);
    if (nested) scheme.desc.scale_type = QK_LUT8;
    return scheme;
}

/* Where blocks cross rows, the groups are the longest runs that cross neither. */
static void fit_blocks_to_rows(qk_op_desc *desc) {
    const int64_t block = desc->group_size;
    if (desc->weight != QK_LUT4 || desc->k % block == 0) return;
    desc->group_size = desc->k & -desc->k; /* a block is a power of two */
    desc->scale_type = QK_F32;
}

static qk_status configure(qk_settings *settings, qk_stored_layer *layer) {
    const qk_setting type = qk_settings_find(settings, "bnb_4bit_quant_type", NULL);
    const qk_setting skipped = qk_settings_find(settings, "llm_int8_skip_modules", NULL);
    const qk_op_desc shape = layer->scheme.desc;
    bool is_int8 = false, nested = false;
    QK_TRY(qk_setting_bool(qk_settings_find(settings, "load_in_8bit", "_load_in_8bit"), &is_int8));
    QK_TRY(qk_setting_bool(qk_settings_find(settings, "bnb_4bit_use_double_quant", NULL), &nested));
    if (type.value && !qk_setting_is(type, "nf4") && !qk_setting_is(type, "fp4"))
        return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, type, "must be nf4 or fp4");
    layer->scheme = is_int8 ? int8_scheme() : table_scheme(qk_setting_is(type, "nf4"), nested, USUAL_BLOCK);
    layer->scheme.desc.k = shape.k;
    fit_blocks_to_rows(&layer->scheme.desc);
    /* The list replaces the default, which is the head. */
    QK_TRY(qk_dense_if_named(settings, skipped, QK_NAMING_PARTS, layer));
    layer->scheme.dense |= layer->role == QK_ROLE_HEAD && !skipped.value;
    return QK_OK;
}

/* 4-bit codes may be labelled with any type. */
static const char *codes_suffix(const qk_tensors *tensors, const qk_tensor *tensor) {
    const bool bytes = qk_tensor_is(tensor, "I8") || qk_tensor_is(tensor, "U8");
    return bytes || qk_tensors_find(tensors, tensor->name, ".absmax") ? qk_suffix_if(tensor, ".weight", NULL) : NULL;
}

typedef struct quant_state {
    int64_t n, k, block, nested_block;
    double offset;
} quant_state;

static qk_status read_state_values(qk_setting root, quant_state *state) {
    const qk_setting shape = qk_setting_at(root, "shape"), block = qk_setting_at(root, "blocksize");
    if (json_array_size(shape.value) != 2) return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, shape, "must be [N, K]");
    QK_TRY(qk_setting_integer(qk_setting_item(shape, 0), &state->n));
    QK_TRY(qk_setting_integer(qk_setting_item(shape, 1), &state->k));
    QK_TRY(qk_setting_between(block, 16, 1 << 20, &state->block));
    if (state->block & (state->block - 1)) return QK_SETTING_FAIL(QK_ERR_MALFORMED, block, "must be a power of two");
    state->offset = json_number_value(qk_setting_at(root, "nested_offset").value);
    return qk_setting_between(qk_setting_at(root, "nested_blocksize"), 1, 1 << 20, &state->nested_block);
}

static qk_status read_state(const qk_tensor *tensor, quant_state *state) {
    char where[1024];
    json_t *root = NULL;
    *state = (quant_state){.block = USUAL_BLOCK, .nested_block = QK_SCALES_IN_SUPER_SCALE};
    if (tensor->bytes > MAX_STATE_BYTES) return qk_tensor_refuse(tensor, "a short JSON text");
    snprintf(where, sizeof where, "%s/%s", tensor->path, tensor->name);
    QK_TRY(qk_json_parse(where, tensor->data, tensor->bytes, JSON_DECODE_INT_AS_REAL, &root));
    const qk_status status = read_state_values((qk_setting){tensor->path, tensor->name, "", root}, state);
    json_decref(root);
    return status;
}

static qk_status describe_scales(const qk_tensors *tensors, const quant_state *state, qk_stored_layer *layer) {
    const int64_t blocks = qk_ceil_div(state->n * state->k, state->block);
    if (layer->scheme.desc.scale_type != QK_LUT8)
        return qk_layer_expect(layer, layer->tensors[QK_SCALES], "F32", blocks, 1);
    if (state->nested_block != QK_SCALES_IN_SUPER_SCALE) layer->scheme.desc.scale_type = QK_F32;
    QK_TRY(qk_layer_require(layer, tensors, ".weight.nested_absmax", QK_SUPER_SCALES));
    QK_TRY(qk_layer_require(layer, tensors, ".weight.nested_quant_map", QK_SCALE_TABLE));
    QK_TRY(qk_layer_expect(layer, layer->tensors[QK_SCALE_TABLE], "F32", SCALE_TABLE_ENTRIES, 1));
    QK_TRY(qk_layer_expect(layer, layer->tensors[QK_SUPER_SCALES], "F32", qk_ceil_div(blocks, state->nested_block), 1));
    return qk_layer_expect(layer, layer->tensors[QK_SCALES], "U8", blocks, 1);
}

static qk_status describe_table(const qk_tensors *tensors, qk_stored_layer *layer) {
    const qk_tensor *codes = layer->tensors[QK_CODES];
    const qk_tensor *nf4 = qk_layer_claim(layer, tensors, ".weight.quant_state.bitsandbytes__nf4");
    quant_state state;
    QK_TRY(qk_layer_require(layer, tensors, ".weight.absmax", QK_SCALES));
    QK_TRY(qk_layer_require(layer, tensors, ".weight.quant_map", QK_TABLE));
    layer->shape = nf4 ? nf4 : qk_layer_claim(layer, tensors, ".weight.quant_state.bitsandbytes__fp4");
    if (!layer->shape)
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: it has %s, but its quant_state is missing", codes->path,
                             codes->name);
    QK_TRY(read_state(layer->shape, &state));
    layer->scheme = table_scheme(nf4, qk_tensor_is(layer->tensors[QK_SCALES], "U8"), state.block);
    QK_TRY(qk_layer_set_shape(layer, state.n, state.k));
    if ((int64_t)codes->bytes != qk_ceil_div(state.n * state.k, 2))
        return qk_tensor_refuse(codes, "half as many bytes as the shape in its quant_state has weights");
    QK_TRY(qk_layer_expect(layer, layer->tensors[QK_TABLE], "F32", TABLE_ENTRIES, 1));
    QK_TRY(describe_scales(tensors, &state, layer));
    fit_blocks_to_rows(&layer->scheme.desc);
    return QK_OK;
}

static qk_status describe(const qk_tensors *tensors, qk_stored_layer *layer) {
    if (!qk_tensor_is(layer->tensors[QK_CODES], "I8")) return describe_table(tensors, layer);
    layer->scheme = int8_scheme();
    layer->shape = qk_layer_claim(layer, tensors, ".weight_format");
    QK_TRY(qk_layer_expect(layer, layer->shape, "U8", 1, 1));
    QK_TRY(qk_layer_require(layer, tensors, ".SCB", QK_SCALES));
    return qk_describe_bytes(layer);
}

static qk_status convert_table(const qk_stored_layer *layer, qk_weights *weights) {
    const qk_op_desc *desc = &weights->desc;
    quant_state state;
    QK_TRY(read_state(layer->shape, &state));
    weights->scale_offset = state.offset;
    if (desc->scale_type == QK_LUT8 || (desc->group_size == state.block && !layer->tensors[QK_SCALE_TABLE]))
        return QK_OK;
    const qk_weights stored = *weights; /* which owns none of its scales */
    const int64_t count = desc->n * qk_desc_groups(desc);
    float *scales = qk_weights_allocate(weights, QK_SCALES, (size_t)count * sizeof *scales);
    if (!scales) return QK_MODEL_FAIL_MEMORY();
    for (int64_t i = 0; i < count; i++)
        scales[i] = qk_weights_flat_scale(&stored, i * desc->group_size / state.block, state.nested_block);
    qk_weights_drop(weights, QK_SUPER_SCALES);
    qk_weights_drop(weights, QK_SCALE_TABLE);
    return QK_OK;
}

static qk_status convert(const qk_stored_layer *layer, qk_weights *weights) {
    const qk_tensor *order = layer->shape;
    if (weights->desc.weight == QK_LUT4) return convert_table(layer, weights);
    if (order && *(const uint8_t *)order->data)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: %s is %d, but only 0, for row-major, is supported", order->path,
                             order->name, *(const uint8_t *)order->data);
    return qk_weights_set_scalar(weights, QK_GLOBAL_SCALES, 1.0 / 127);
}

const qk_method qk_method_bitsandbytes = {"bitsandbytes", configure, codes_suffix, describe, convert};
