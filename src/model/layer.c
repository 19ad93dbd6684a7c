#include "model/layer.h"

#include <inttypes.h>

qk_buffer qk_layer_buffer(const qk_stored_layer *layer, qk_slot slot) {
    const qk_tensor *tensor = layer->tensors[slot];
    if (!tensor) return (qk_buffer){0};
    const size_t bytes = tensor->bytes / (size_t)layer->stacked;
    return (qk_buffer){(const char *)tensor->data + (size_t)layer->stacked_at * bytes, bytes, NULL};
}

qk_weights qk_layer_form(const qk_stored_layer *layer) {
    const qk_scheme *scheme = &layer->scheme;
    return (qk_weights){.desc = scheme->desc, .layout = scheme->layout, .part_rows = {scheme->desc.n}};
}

const qk_tensor *qk_layer_claim(qk_stored_layer *layer, const qk_tensors *tensors, const char *suffix) {
    qk_tensor *tensor = qk_tensors_find(tensors, layer->name, suffix);
    if (!tensor) return NULL;
    tensor->claimed = true;
    layer->stored_bytes += tensor->bytes;
    return tensor;
}

qk_status qk_layer_require(qk_stored_layer *layer, const qk_tensors *tensors, const char *suffix, qk_slot slot) {
    const qk_tensor *codes = layer->tensors[QK_CODES];
    layer->tensors[slot] = qk_layer_claim(layer, tensors, suffix);
    if (layer->tensors[slot]) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: it has %s, but %s%s is missing, which %s needs", codes->path,
                         codes->name, layer->name, suffix, layer->scheme.name);
}

qk_status qk_tensor_refuse(const qk_tensor *tensor, const char *wanted) {
    return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: %s is %s, but must be %s", tensor->path, tensor->name,
                         qk_tensor_describe(tensor).chars, wanted);
}

qk_status qk_tensor_expect_matrix(const qk_tensor *tensor, const char *dtype) {
    if (tensor->rank == 2 && tensor->bytes && qk_tensor_is(tensor, dtype)) return QK_OK;
    qk_tensor_refuse(tensor, "a matrix of");
    return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s %s, by the config", qk_model_last_error(), dtype);
}

qk_status qk_tensor_expect_float(const qk_tensor *tensor) {
    return !tensor || qk_tensor_float_type(tensor) ? QK_OK : qk_tensor_refuse(tensor, "F16, BF16 or F32");
}

qk_status qk_layer_set_shape(qk_stored_layer *layer, int64_t n, int64_t k) {
    if (!qk_shape_fits(n, k))
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: %s would have N = %" PRId64 " and K = %" PRId64 ", which no op can",
                             layer->tensors[QK_CODES]->path, layer->name, n, k);
    layer->scheme.desc.n = n;
    layer->scheme.desc.k = k;
    return QK_OK;
}

static qk_tensor squeezed(qk_tensor tensor) {
    int rank = 0;
    for (int i = 0; i < tensor.rank; i++)
        if (tensor.shape[i] != 1) tensor.shape[rank++] = tensor.shape[i];
    tensor.rank = rank;
    return tensor;
}

qk_status qk_layer_expect(const qk_stored_layer *layer, const qk_tensor *tensor, const char *dtype, int64_t rows,
                          int64_t columns) {
    if (!tensor) return QK_OK;
    qk_tensor wanted = squeezed((qk_tensor){.rank = 3, .shape = {layer->stacked, rows, columns}});
    const qk_tensor found = squeezed(*tensor);
    memcpy(wanted.dtype, dtype, strlen(dtype) + 1);
    if (qk_tensor_is(tensor, dtype) && found.rank == wanted.rank &&
        memcmp(found.shape, wanted.shape, (size_t)found.rank * sizeof *found.shape) == 0)
        return QK_OK;
    const qk_op_desc *desc = &layer->scheme.desc;
    return QK_MODEL_FAIL(QK_ERR_MALFORMED,
                         "%s: %s is %s, which disagrees with the config: %d bits with group_size %" PRId64
                         ", N = %" PRId64 " and K = %" PRId64 " need %s",
                         tensor->path, tensor->name, qk_tensor_describe(tensor).chars, qk_type_bits(desc->weight),
                         desc->group_size, desc->n, desc->k, qk_tensor_describe(&wanted).chars);
}

qk_status qk_layer_expect_float_scales(qk_stored_layer *layer, int64_t rows, int64_t columns) {
    const qk_tensor *scales = layer->tensors[QK_SCALES];
    qk_op_desc *desc = &layer->scheme.desc;
    QK_TRY(qk_tensor_expect_float(scales));
    desc->scale_type = qk_has_few_scales(desc) ? QK_F32 : qk_tensor_float_type(scales);
    return qk_layer_expect(layer, scales, scales->dtype, rows, columns);
}
