#include "base/integers.h"
#include "model/format.h"

#include <inttypes.h>

enum { USUAL_GROUP_SIZE = 128 };

qk_status qk_grouped_configure(const qk_settings *settings, qk_scheme *scheme) {
    const qk_setting width = qk_settings_find(settings, "bits", "w_bit");
    const qk_setting group = qk_settings_find(settings, "group_size", "q_group_size");
    int64_t bits = 4;
    QK_TRY(qk_setting_integer(width, &bits));
    if (bits != 4) return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, width, "only 4-bit weights are supported");
    QK_TRY(qk_setting_integer(group, &scheme->group_size));
    if (group.value && scheme->group_size < 1 && scheme->group_size != QK_WHOLE_ROW)
        return QK_SETTING_FAIL(QK_ERR_MALFORMED, group, "must be positive, or -1 for a whole row");
    return qk_setting_require(qk_settings_find(settings, "pack_dtype", NULL), "int32");
}

qk_status qk_layer_expect(const qk_stored_layer *layer, const qk_tensor *tensor, const char *dtype, int64_t rows,
                          int64_t columns) {
    qk_tensor wanted = {.rank = columns ? 2 : 1, .shape = {rows, columns}};
    memcpy(wanted.dtype, dtype, strlen(dtype) + 1);
    if (strcmp(tensor->dtype, dtype) == 0 && tensor->rank == wanted.rank &&
        memcmp(tensor->shape, wanted.shape, sizeof wanted.shape) == 0)
        return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_MALFORMED,
                         "%s: %s is %s, which disagrees with the config: 4 bits with group_size %" PRId64
                         ", N = %" PRId64 " and K = %" PRId64 " need %s",
                         tensor->path, tensor->name, qk_tensor_describe(tensor).chars, layer->desc.group_size,
                         layer->desc.n, layer->desc.k, qk_tensor_describe(&wanted).chars);
}

static qk_status refuse_tensor(qk_status status, const qk_tensor *tensor, const char *wanted) {
    return QK_MODEL_FAIL(status, "%s: %s is %s, but must be %s", tensor->path, tensor->name,
                         qk_tensor_describe(tensor).chars, wanted);
}

static bool is_matrix(const qk_tensor *tensor) { return tensor->rank == 2 && tensor->shape[0] && tensor->shape[1]; }

/* Once a tensor is known to have a real type and elements, the size of its file bounds its dimensions. */
static qk_status find_tensors(const qk_tensors *tensors, qk_stored_layer *layer) {
    layer->scales = qk_tensors_find(tensors, layer->name, ".scales");
    layer->zeros = qk_tensors_find(tensors, layer->name, ".qzeros");
    layer->bias = qk_tensors_find(tensors, layer->name, ".bias");
    if (!layer->scales || !layer->zeros)
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: it has %s, but %s.%s is missing", layer->codes->path,
                             layer->codes->name, layer->name, layer->scales ? "qzeros" : "scales");
    if (!is_matrix(layer->codes) || strcmp(layer->codes->dtype, "I32") != 0)
        return refuse_tensor(QK_ERR_MALFORMED, layer->codes, "a matrix of I32");
    const qk_type scale_type = qk_tensor_float_type(layer->scales);
    if (!is_matrix(layer->scales) || (scale_type != QK_F16 && scale_type != QK_BF16))
        return refuse_tensor(QK_ERR_UNSUPPORTED, layer->scales, "a matrix of F16 or BF16");
    if (layer->bias && qk_tensor_float_type(layer->bias) == QK_TYPE_DEFAULT)
        return refuse_tensor(QK_ERR_UNSUPPORTED, layer->bias, "F16, BF16 or F32");
    return QK_OK;
}

qk_status qk_grouped_describe(const qk_scheme *scheme, const qk_tensors *tensors, bool words_along_k,
                              qk_stored_layer *layer) {
    QK_TRY(find_tensors(tensors, layer));
    const int64_t rows = layer->codes->shape[0], n = layer->scales->shape[1];
    const int64_t k = words_along_k ? rows * QK_NIBBLES_IN_WORD : rows, n_words = qk_ceil_div(n, QK_NIBBLES_IN_WORD);
    qk_op_desc *desc = &layer->desc;
    *desc = qk_op_desc_for(n, k, QK_UINT4, QK_TYPE_DEFAULT);
    desc->group_size = scheme->group_size;
    /* Quantisers differ on the default. */
    if (!desc->group_size) desc->group_size = layer->scales->shape[0] == 1 ? QK_WHOLE_ROW : USUAL_GROUP_SIZE;
    desc->zeros = QK_ZEROS_INT;
    desc->scale_type = qk_tensor_float_type(layer->scales);
    desc->bias_type = layer->bias ? qk_tensor_float_type(layer->bias) : QK_TYPE_DEFAULT;
    layer->layout = scheme->layout;

    const int64_t groups = desc->group_size == QK_WHOLE_ROW ? 1 : qk_ceil_div(k, desc->group_size);
    QK_TRY(qk_layer_expect(layer, layer->codes, "I32", rows, words_along_k ? n : n_words));
    QK_TRY(qk_layer_expect(layer, layer->scales, layer->scales->dtype, groups, n));
    QK_TRY(qk_layer_expect(layer, layer->zeros, "I32", groups, n_words));
    return layer->bias ? qk_layer_expect(layer, layer->bias, layer->bias->dtype, n, 0) : QK_OK;
}

void qk_grouped_fold_zeros(qk_stored_layer *layer, uint32_t (*zero_of)(qk_layout layout, uint32_t word, int channel)) {
    const qk_tensor *zeros = layer->zeros;
    const uint32_t first = zero_of(layer->layout, qk_tensor_word(zeros, 0), 0);
    for (int64_t group = 0; group < zeros->shape[0]; group++)
        for (int64_t n = 0; n < layer->desc.n; n++) {
            const uint32_t word = qk_tensor_word(zeros, group * zeros->shape[1] + n / QK_NIBBLES_IN_WORD);
            if (zero_of(layer->layout, word, (int)(n % QK_NIBBLES_IN_WORD)) != first) return;
        }
    layer->desc.zeros = QK_ZEROS_CONSTANT;
    layer->desc.zero = (int32_t)first;
    layer->zeros = NULL;
}
