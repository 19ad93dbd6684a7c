/* compressed-tensors, as llm-compressor writes it. */
#include "model/format.h"
#include "model/grid.h"

#include <inttypes.h>

static qk_status read_strategy(qk_setting weights, qk_op_desc *desc) {
    const qk_setting strategy = qk_setting_at(weights, "strategy"), group = qk_setting_at(weights, "group_size");
    if (qk_setting_is(strategy, "block")) return qk_read_block_size(qk_setting_at(weights, "block_structure"), desc);
    if (qk_setting_is(strategy, "tensor") || (!strategy.value && !group.value)) desc->group_channels = QK_ALL_CHANNELS;
    else if (!strategy.value || qk_setting_is(strategy, "group") || qk_setting_is(strategy, "tensor_group")) {
        desc->group_size = 0;
        return qk_read_group_size(group, &desc->group_size);
    } else if (!qk_setting_is(strategy, "channel"))
        return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, strategy, "must be tensor, channel, group, tensor_group or block");
    return QK_OK;
}

/* Scales for groups have the model's type. */
static void set_scale_type(const qk_settings *settings, qk_scheme *scheme) {
    if (qk_has_few_scales(&scheme->desc)) return;
    scheme->desc.scale_type = settings->dtype ? settings->dtype : QK_F16;
    if (!settings->dtype) scheme->other_scale_type = QK_BF16;
}

static qk_status read_codes(qk_setting format, qk_setting weights, qk_scheme *scheme) {
    const qk_setting width = qk_setting_at(weights, "num_bits"), order = qk_setting_at(weights, "actorder");
    int64_t bits = 8;
    bool symmetric = true;
    QK_TRY(qk_setting_between(width, 2, 8, &bits));
    QK_TRY(qk_setting_bool(qk_setting_at(weights, "symmetric"), &symmetric));
    const bool is_float = qk_setting_is(qk_setting_at(weights, "type"), "float");
    if (is_float && bits != 8) return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, width, "this format's floats have 8 bits");
    if (is_float) {
        *scheme = qk_scheme_for("fp8", QK_E4M3, QK_WHOLE_ROW, QK_LAYOUT_PLAIN);
    } else if (qk_setting_is(format, "pack-quantized")) {
        *scheme = qk_scheme_for("ct-packed", QK_UINT8, QK_WHOLE_ROW, QK_LAYOUT_COMPRESSED_TENSORS);
        qk_scheme_set_unsigned(scheme, bits, symmetric);
    } else {
        *scheme = qk_scheme_for("ct-int", (qk_type)(QK_INT1 + bits - 1), QK_WHOLE_ROW, QK_LAYOUT_PLAIN);
        if (!symmetric) scheme->desc.zeros = QK_ZEROS_INT;
    }
    if (is_float && !symmetric)
        return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, qk_setting_at(weights, "symmetric"), "floats cannot have zeros");
    scheme->may_reorder = json_is_true(order.value) || qk_setting_is(order, "group") || qk_setting_is(order, "dynamic");
    return read_strategy(weights, &scheme->desc);
}

static qk_status read_group(const qk_settings *settings, qk_setting group, qk_scheme *scheme) {
    static const char *const usual[] = {"pack-quantized", "float-quantized", "int-quantized", "naive-quantized"};
    const qk_setting weights = qk_setting_at(group, "weights");
    qk_setting format = qk_setting_at(group, "format");
    if (!format.value) format = qk_settings_find(settings, "format", NULL);
    if (qk_setting_is(format, "nvfp4-pack-quantized") || qk_setting_is(format, "mxfp4-pack-quantized")) {
        *scheme = qk_setting_is(format, "nvfp4-pack-quantized") ? qk_scheme_nvfp4() : qk_scheme_mxfp4();
        return qk_read_group_size(qk_setting_at(weights, "group_size"), &scheme->desc.group_size);
    }
    for (size_t i = 0; i < QK_COUNT_OF(usual); i++) {
        if (!qk_setting_is(format, usual[i])) continue;
        QK_TRY(read_codes(format, weights, scheme));
        set_scale_type(settings, scheme);
        return QK_OK;
    }
    return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, format,
                           "only pack-, float-, int-, naive-, nvfp4-pack- and mxfp4-pack-quantized are supported");
}

/* Leaves *found alone unless a group that quantises weights has this target; NULL stands for any. */
static qk_status find_group(qk_settings *settings, qk_naming naming, const char *name, qk_setting *found) {
    const qk_setting groups = qk_settings_find(settings, "config_groups", NULL);
    const char *key = NULL;
    const json_t *value = NULL;
    if (found->value) return QK_OK;
    json_object_foreach(groups.value, key, value) {
        const qk_setting group = qk_setting_at(groups, key);
        bool named = !name;
        QK_TRY(qk_settings_spend(settings, 1 + strlen(key)));
        if (!json_is_object(json_object_get(value, "weights"))) continue;
        if (name) QK_TRY(qk_list_names(settings, qk_setting_at(group, "targets"), naming, name, &named));
        if (!named) continue;
        *found = group;
        return QK_OK;
    }
    if (name) return QK_OK;
    return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, groups, "must have a group that quantises weights");
}

/* Rotations elsewhere are not in the weights, so a layer's output would be wrong without them. */
static qk_status refuse_online_transforms(const qk_settings *settings) {
    const qk_setting groups = qk_setting_at(qk_settings_find(settings, "transform_config", NULL), "config_groups");
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach(groups.value, key, value) {
        const qk_setting uses = qk_setting_at(qk_setting_at(groups, key), "apply");
        for (size_t i = 0; i < json_array_size(uses.value); i++) {
            const qk_setting location = qk_setting_at(qk_setting_item(uses, i), "location");
            if (qk_setting_is(location, "input") || qk_setting_is(location, "output"))
                return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, location, "transforms at run time are not supported");
        }
    }
    const qk_setting sparse = qk_setting_at(qk_settings_find(settings, "sparsity_config", NULL), "format");
    return qk_setting_require(sparse, "dense");
}

static qk_status configure(qk_settings *settings, qk_stored_layer *layer) {
    const qk_setting ignore = qk_settings_find(settings, "ignore", "ignored_layers");
    qk_setting group = {0};
    if (!*layer->name) QK_TRY(refuse_online_transforms(settings));
    QK_TRY(find_group(settings, QK_NAMING_EXACT, layer->name, &group));
    QK_TRY(find_group(settings, QK_NAMING_REGEX, layer->name, &group));
    QK_TRY(find_group(settings, QK_NAMING_EXACT, "Linear", &group));
    const bool targeted = group.value;
    QK_TRY(find_group(settings, QK_NAMING_EXACT, NULL, &group));
    QK_TRY(read_group(settings, group, &layer->scheme));
    layer->scheme.dense = !targeted;
    QK_TRY(qk_dense_if_named(settings, ignore, QK_NAMING_EXACT, layer));
    return qk_dense_if_named(settings, ignore, QK_NAMING_REGEX, layer);
}

static const char *codes_suffix(const qk_tensors *tensors, const qk_tensor *tensor) {
    (void)tensors;
    if (qk_tensor_is(tensor, "I8") || qk_tensor_is(tensor, "F8_E4M3")) return qk_suffix_if(tensor, ".weight", NULL);
    return qk_suffix_if(tensor, ".weight_packed", NULL);
}

static int64_t stated_extent(const qk_tensor *shape, size_t axis) {
    int64_t extent = 0;
    memcpy(&extent, (const char *)shape->data + axis * shape->bytes / 2, shape->bytes / 2);
    return extent;
}

/* Widths of 4 and 8 bits give K away, as it is a multiple of 8, so no data is read. The number of words tells
 * whether codes straddle them. */
static qk_status describe_packed(const qk_tensors *tensors, qk_stored_layer *layer) {
    const qk_tensor *codes = layer->tensors[QK_CODES], *shape = qk_layer_claim(layer, tensors, ".weight_shape");
    const qk_op_desc *desc = &layer->scheme.desc;
    const int bits = qk_type_bits(desc->weight);
    QK_TRY(qk_tensor_expect_matrix(codes, "I32"));
    QK_TRY(qk_layer_expect(layer, shape, shape && qk_tensor_is(shape, "I32") ? "I32" : "I64", 2, 1));
    layer->shape = shape;
    const int64_t k = shape && bits % 4 ? stated_extent(shape, 1) : codes->shape[1] * 32 / bits;
    QK_TRY(qk_layer_set_shape(layer, codes->shape[0], k));
    int64_t words = qk_ceil_div(k * bits, 32);
    if (codes->shape[1] != words) {
        layer->scheme.layout = QK_LAYOUT_COMPRESSED_TENSORS_PADDED;
        words = qk_ceil_div(k, 32 / bits);
    }
    QK_TRY(qk_layer_expect(layer, codes, "I32", desc->n, words));
    return qk_layer_expect_float_scales(layer, qk_desc_scale_rows(desc), qk_desc_groups(desc));
}

static bool zeros_need_packing(const qk_stored_layer *layer) {
    const qk_tensor *zeros = layer->tensors[QK_ZEROS];
    return zeros && qk_tensor_is(zeros, "I8") && layer->scheme.layout != QK_LAYOUT_PLAIN;
}

static qk_status describe_zeros(const qk_tensors *tensors, qk_stored_layer *layer) {
    const int64_t rows = qk_desc_scale_rows(&layer->scheme.desc), groups = qk_desc_groups(&layer->scheme.desc);
    const qk_weights form = qk_layer_form(layer);
    QK_TRY(qk_layer_require(layer, tensors, ".weight_zero_point", QK_ZEROS));
    if (form.layout == QK_LAYOUT_PLAIN || zeros_need_packing(layer))
        return qk_layer_expect(layer, layer->tensors[QK_ZEROS], "I8", rows, groups);
    const int64_t words = (int64_t)qk_grid_of(&form, QK_ZEROS).bytes / 4 / groups;
    return qk_layer_expect(layer, layer->tensors[QK_ZEROS], "I32", words, groups);
}

/* Early versions store zeros of 0 for a symmetric layer, but none packs them. */
static qk_status pass_over_zeros(const qk_tensors *tensors, qk_stored_layer *layer) {
    const qk_tensor *zeros = qk_layer_claim(layer, tensors, ".weight_zero_point");
    if (!zeros || !qk_tensor_is(zeros, "I32") || layer->scheme.layout == QK_LAYOUT_PLAIN) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: it has %s, which disagrees with the config: its weights are symmetric",
                         zeros->path, zeros->name);
}

static qk_status describe(const qk_tensors *tensors, qk_stored_layer *layer) {
    const qk_op_desc *desc = &layer->scheme.desc;
    QK_TRY(qk_layer_require(layer, tensors, ".weight_scale", QK_SCALES));
    if (desc->global_scales) QK_TRY(qk_layer_require(layer, tensors, ".weight_global_scale", QK_GLOBAL_SCALES));
    if (desc->weight == QK_E2M1) return qk_describe_fp4(layer);
    QK_TRY(layer->scheme.layout == QK_LAYOUT_PLAIN ? qk_describe_bytes(layer) : describe_packed(tensors, layer));
    QK_TRY(desc->zeros == QK_ZEROS_INT ? describe_zeros(tensors, layer) : pass_over_zeros(tensors, layer));
    layer->tensors[QK_G_IDX] = qk_layer_claim(layer, tensors, ".weight_g_idx");
    return qk_layer_expect(layer, layer->tensors[QK_G_IDX], "I32", desc->k, 1);
}

static qk_status pack_zeros(const qk_stored_layer *layer, qk_weights *weights) {
    const int8_t *zeros = layer->tensors[QK_ZEROS]->data;
    qk_grid grid;
    QK_TRY(qk_grid_allocate(weights, QK_ZEROS, &grid));
    for (int64_t row = 0; row < qk_desc_scale_rows(&weights->desc); row++)
        for (int64_t group = 0; group < qk_desc_groups(&weights->desc); group++)
            qk_grid_set(&grid, row, group, (uint32_t)(*zeros++ + (1 << (grid.bits - 1))));
    return QK_OK;
}

static qk_status convert(const qk_stored_layer *layer, qk_weights *weights) {
    const qk_tensor *shape = layer->shape, *global = layer->tensors[QK_GLOBAL_SCALES];
    if (shape && (stated_extent(shape, 0) != weights->desc.n || stated_extent(shape, 1) != weights->desc.k))
        return QK_MODEL_FAIL(QK_ERR_MALFORMED,
                             "%s: %s says %" PRId64 " by %" PRId64
                             ", which disagrees with the config: its width gives %" PRId64 " by %" PRId64,
                             shape->path, shape->name, stated_extent(shape, 0), stated_extent(shape, 1),
                             weights->desc.n, weights->desc.k);
    if (global) return qk_weights_set_scalar(weights, QK_GLOBAL_SCALES, 1 / qk_load_float(QK_F32, global->data, 0));
    return zeros_need_packing(layer) ? pack_zeros(layer, weights) : QK_OK;
}

const qk_method qk_method_compressed_tensors = {"compressed-tensors", configure, codes_suffix, describe, convert};
