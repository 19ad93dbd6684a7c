/* GPTQ, as AutoGPTQ and GPTQModel write it, and AutoAWQ's GEMM layout. Both have codes in words, scales [G,N], and
 * words of zeros along N. */
#include "model/format.h"

#include <stdlib.h>

enum { USUAL_GROUP_SIZE = 128, FIRST_GPTQMODEL_WITH_PLAIN_3_BITS = 7 };

/* A layer's own overrides come before the model's settings. */
static qk_setting find(const qk_settings *settings, qk_setting overrides, const char *key, const char *other_key) {
    const qk_setting own = qk_setting_at(overrides, key);
    return own.value ? own : qk_settings_find(settings, key, other_key);
}

/* It signs its work with meta.quantizer, which is "gptqmodel:VERSION" or a list that has that. NULL for others' work.
 */
static const char *gptqmodel_version(const qk_settings *settings) {
    const json_t *quantizer = json_object_get(qk_settings_find(settings, "meta", NULL).value, "quantizer");
    const json_t *const names[] = {quantizer, json_array_get(quantizer, 0), json_array_get(quantizer, 1)};
    for (size_t i = 0; i < QK_COUNT_OF(names); i++) {
        const char *found = json_is_string(names[i]) ? strcasestr(json_string_value(names[i]), "gptqmodel") : NULL;
        if (found) return found + strcspn(found, "0123456789");
    }
    return NULL;
}

/* For 3 bits in version 1, early releases of GPTQModel subtract a pattern that is not 1 in each field, and later ones
 * subtract 1 from each, with no borrow. Symmetric zeros are known without reading them. */
static bool zeros_are_ambiguous(const qk_scheme *scheme) {
    return scheme->layout == QK_LAYOUT_GPTQ_BORROW && scheme->desc.weight == QK_UINT3;
}

static qk_status configure_groups(const qk_settings *settings, qk_setting overrides, bool symmetric,
                                  qk_scheme *scheme) {
    const qk_setting width = find(settings, overrides, "bits", "w_bit");
    int64_t bits = 4;
    QK_TRY(qk_setting_between(width, 2, 8, &bits));
    if (scheme->layout == QK_LAYOUT_AWQ && bits != 4)
        return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, width, "AWQ's layout has only 4-bit weights");
    if (bits > 4 && bits < 8) return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, width, "must be 2, 3, 4 or 8");
    qk_scheme_set_unsigned(scheme, bits, symmetric);
    if (zeros_are_ambiguous(scheme) &&
        strtol(gptqmodel_version(settings), NULL, 10) >= FIRST_GPTQMODEL_WITH_PLAIN_3_BITS)
        scheme->layout = QK_LAYOUT_GPTQ;
    if (zeros_are_ambiguous(scheme) && !symmetric)
        return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, width,
                               "GPTQModel before 7.0 stores such zeros in differing ways; save the model as gptq_v2");
    QK_TRY(qk_read_group_size(find(settings, overrides, "group_size", "q_group_size"), &scheme->desc.group_size));
    if (!qk_has_few_scales(&scheme->desc)) {
        /* Older quantisers write fp16 scales whatever the model's type is. */
        scheme->desc.scale_type = QK_F16;
        if (settings->dtype != QK_F16) scheme->other_scale_type = QK_BF16;
    }
    return qk_setting_require(qk_settings_find(settings, "pack_dtype", NULL), "int32");
}

static const char *codes_suffix(const qk_tensors *tensors, const qk_tensor *tensor) {
    (void)tensors;
    return qk_suffix_if(tensor, ".qweight", NULL);
}

static qk_status describe(const qk_tensors *tensors, qk_stored_layer *layer) {
    qk_op_desc *desc = &layer->scheme.desc;
    const bool awq = layer->scheme.layout == QK_LAYOUT_AWQ;
    const int bits = qk_type_bits(desc->weight);
    QK_TRY(qk_layer_require(layer, tensors, ".scales", QK_SCALES));
    QK_TRY(qk_layer_require(layer, tensors, ".qzeros", QK_ZEROS));
    const qk_tensor *codes = layer->tensors[QK_CODES], *scales = layer->tensors[QK_SCALES];
    const qk_tensor *g_idx = layer->tensors[QK_G_IDX] = qk_layer_claim(layer, tensors, ".g_idx");
    QK_TRY(qk_tensor_expect_matrix(codes, "I32"));
    QK_TRY(qk_tensor_expect_float(scales));
    QK_TRY(qk_tensor_expect_matrix(scales, scales->dtype));
    QK_TRY(qk_layer_set_shape(layer, scales->shape[1], awq ? codes->shape[0] : codes->shape[0] * 32 / bits));
    /* Quantisers differ on the default. */
    if (layer->scheme.group_is_assumed && scales->shape[0] == 1) desc->group_size = QK_WHOLE_ROW;

    const int64_t groups = qk_desc_groups(desc), n_words = qk_ceil_div(desc->n * bits, 32);
    QK_TRY(qk_layer_expect(layer, codes, "I32", codes->shape[0], awq ? n_words : desc->n));
    QK_TRY(qk_layer_expect_float_scales(layer, groups, desc->n));
    QK_TRY(qk_layer_expect(layer, layer->tensors[QK_ZEROS], "I32", groups, n_words));
    if (zeros_are_ambiguous(&layer->scheme)) layer->tensors[QK_ZEROS] = NULL;
    return qk_layer_expect(layer, g_idx, "I32", desc->k, 1);
}

static qk_scheme usual_scheme(const qk_settings *settings, const char *name, qk_layout layout) {
    qk_scheme scheme = qk_scheme_for(name, QK_UINT4, USUAL_GROUP_SIZE, layout);
    scheme.group_is_assumed = !qk_settings_find(settings, "group_size", "q_group_size").value;
    return scheme;
}

static qk_status configure_awq(qk_settings *settings, qk_stored_layer *layer) {
    bool zero_point = true;
    layer->scheme = usual_scheme(settings, "awq", QK_LAYOUT_AWQ);
    QK_TRY(qk_setting_require(qk_settings_find(settings, "version", "format"), "gemm"));
    QK_TRY(qk_setting_bool(qk_settings_find(settings, "zero_point", NULL), &zero_point));
    QK_TRY(configure_groups(settings, (qk_setting){0}, !zero_point, &layer->scheme));
    return qk_skip_listed(settings, qk_settings_find(settings, "modules_to_not_convert", NULL), layer);
}

static qk_status read_gptq_layout(const qk_settings *settings, qk_layout *layout) {
    const qk_setting format = qk_settings_find(settings, "checkpoint_format", "format");
    const qk_setting marlin = qk_settings_find(settings, "is_marlin_format", NULL);
    bool is_marlin = false;
    QK_TRY(qk_setting_bool(marlin, &is_marlin));
    if (is_marlin) return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, marlin, "weights repacked for Marlin are not supported");
    if (qk_setting_is(format, "gptq_v2")) *layout = QK_LAYOUT_GPTQ_V2;
    else if (format.value && !qk_setting_is(format, "gptq"))
        return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, format, "only gptq and gptq_v2 are supported");
    else if (gptqmodel_version(settings)) *layout = QK_LAYOUT_GPTQ_BORROW;
    return QK_OK;
}

/* The first rule that matches counts. One that starts with "-:" leaves the layer dense. */
static qk_status find_overrides(qk_settings *settings, qk_stored_layer *layer, qk_setting *overrides) {
    const qk_setting rules = qk_settings_find(settings, "dynamic", NULL);
    const char *rule = NULL;
    json_t *values = NULL;
    if (rules.value && !json_is_object(rules.value))
        return QK_SETTING_FAIL(QK_ERR_MALFORMED, rules, "must map patterns to settings");
    json_object_foreach(rules.value, rule, values) {
        const bool negative = strncmp(rule, "-:", 2) == 0, has_sign = negative || strncmp(rule, "+:", 2) == 0;
        bool matches = false;
        QK_TRY(qk_regex_matches(settings, rules, has_sign ? rule + 2 : rule, layer->name, &matches));
        if (!matches) continue;
        layer->scheme.dense |= negative;
        *overrides = (qk_setting){rules.folder, rules.file, rule, values};
        break;
    }
    return QK_OK;
}

/* Optimum may list what it quantises in each block, as lists of layers that it took together. */
static qk_status skip_unlisted(qk_settings *settings, qk_stored_layer *layer) {
    const qk_setting lists = qk_settings_find(settings, "modules_in_block_to_quantize", NULL);
    bool named = !json_array_size(lists.value) || layer->role == QK_ROLE_HEAD || layer->tensors[QK_CODES];
    for (size_t i = 0; i < json_array_size(lists.value) && !named; i++) {
        QK_TRY(qk_settings_spend(settings, 1));
        QK_TRY(qk_list_names(settings, qk_setting_item(lists, i), QK_NAMING_PARTS, layer->name, &named));
    }
    layer->scheme.dense |= !named;
    return QK_OK;
}

static qk_status configure_gptq(qk_settings *settings, qk_stored_layer *layer) {
    qk_scheme *scheme = &layer->scheme;
    qk_setting overrides = {0};
    bool symmetric = true, has_head = false;
    *scheme = usual_scheme(settings, "gptq", QK_LAYOUT_GPTQ);
    QK_TRY(read_gptq_layout(settings, &scheme->layout));
    QK_TRY(qk_setting_bool(qk_settings_find(settings, "lm_head", NULL), &has_head));
    scheme->dense = layer->role == QK_ROLE_ROUTER || (layer->role == QK_ROLE_HEAD && !has_head);
    QK_TRY(skip_unlisted(settings, layer));
    QK_TRY(find_overrides(settings, layer, &overrides));
    QK_TRY(qk_setting_bool(find(settings, overrides, "sym", NULL), &symmetric));
    scheme->may_reorder = true; /* AutoGPTQ's default */
    QK_TRY(qk_setting_bool(find(settings, overrides, "desc_act", NULL), &scheme->may_reorder));
    return configure_groups(settings, overrides, symmetric, scheme);
}

const qk_method qk_method_awq = {"awq", configure_awq, codes_suffix, describe, NULL};
const qk_method qk_method_gptq = {"gptq", configure_gptq, codes_suffix, describe, NULL};
