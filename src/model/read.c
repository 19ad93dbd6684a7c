/* Turns a stored layer into weights that qk_pack takes. */
#include "model/grid.h"
#include "model/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static int32_t group_at(const qk_tensor *g_idx, int64_t k) {
    int32_t group = 0;
    memcpy(&group, (const char *)g_idx->data + (size_t)k * sizeof group, sizeof group);
    return group;
}

static qk_status count_members(const qk_tensor *g_idx, qk_op_desc *desc, int64_t *members) {
    const int64_t groups = qk_desc_groups(desc), size = groups == 1 ? desc->k : desc->group_size;
    for (int64_t k = 0; k < desc->k; k++) {
        const int32_t group = group_at(g_idx, k);
        if (group < 0 || group >= groups)
            return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: %s[%" PRId64 "] is %d, but the layer has %" PRId64 " groups",
                                 g_idx->path, g_idx->name, k, group, groups);
        if (++members[group] > size)
            return QK_MODEL_FAIL(QK_ERR_MALFORMED,
                                 "%s: %s puts more in group %d than the config's group_size of %" PRId64, g_idx->path,
                                 g_idx->name, group, size);
        if (group != k / size) desc->flags |= QK_OP_ACT_ORDER;
    }
    return QK_OK;
}

/* The tensor decides, and not the config, which may say act-order where the order is plain. */
static qk_status examine_order(const qk_tensor *g_idx, qk_op_desc *desc) {
    int64_t *members = calloc((size_t)qk_desc_groups(desc), sizeof *members);
    if (!members) return QK_MODEL_FAIL_MEMORY();
    const qk_status status = count_members(g_idx, desc, members);
    free(members);
    return status;
}

/* Where every stored field is the same and none is all ones, the readings of GPTQ's first version agree. */
static bool zeros_are_constant(const qk_stored_layer *layer, qk_weights form) {
    const bool less_one = form.layout == QK_LAYOUT_GPTQ || form.layout == QK_LAYOUT_GPTQ_BORROW;
    const uint32_t stored = (uint32_t)form.desc.zero - less_one;
    form.desc.zeros = QK_ZEROS_INT;
    form.buffers[QK_ZEROS] = qk_layer_buffer(layer, QK_ZEROS);
    const qk_grid grid = qk_grid_of(&form, QK_ZEROS);
    /* Once the first group is right, comparing bytes with it is quick. */
    for (int64_t n = 0; n < form.desc.n; n++)
        if (qk_grid_get(&grid, n, 0) != stored) return false;
    for (int64_t group = 1; group < qk_desc_groups(&form.desc); group++) {
        if (memcmp(grid.data, grid.data + group * grid.stream_stride, (size_t)grid.stream_stride) == 0) continue;
        for (int64_t n = 0; n < form.desc.n; n++)
            if (qk_grid_get(&grid, n, group) != stored) return false;
    }
    return true;
}

qk_status qk_layer_examine(const qk_stored_layer *layer, qk_weights *form) {
    qk_op_desc *desc = &form->desc;
    if (desc->zeros == QK_ZEROS_CONSTANT && layer->tensors[QK_ZEROS] && !zeros_are_constant(layer, *form)) {
        desc->zeros = QK_ZEROS_INT;
        desc->zero = 0;
    }
    /* Whole words of zeros cannot be cut, so qk_model_read_layer adds the ones back. */
    if (form->layout == QK_LAYOUT_GPTQ_BORROW) form->layout = QK_LAYOUT_GPTQ_V2;
    return layer->tensors[QK_G_IDX] ? examine_order(layer->tensors[QK_G_IDX], desc) : QK_OK;
}

static qk_status own_copy(qk_weights *weights, qk_slot slot) {
    const qk_buffer stored = weights->buffers[slot];
    void *copy = qk_weights_allocate(weights, slot, stored.bytes);
    if (!copy) return QK_MODEL_FAIL_MEMORY();
    memcpy(copy, stored.data, stored.bytes);
    return QK_OK;
}

static qk_status add_ones_to_zeros(qk_weights *weights) {
    const uint32_t ones = UINT32_MAX / ((1U << qk_type_bits(weights->desc.weight)) - 1);
    QK_TRY(own_copy(weights, QK_ZEROS));
    uint32_t *words = weights->buffers[QK_ZEROS].owned;
    for (size_t i = 0; i < weights->buffers[QK_ZEROS].bytes / sizeof *words; i++) words[i] += ones;
    return QK_OK;
}

static qk_status widen_scales(const qk_tensor *stored, qk_weights *weights) {
    const qk_type type = qk_tensor_float_type(stored);
    const size_t count = stored->bytes / qk_type_bytes(type);
    float *scales = qk_weights_allocate(weights, QK_SCALES, count * sizeof *scales);
    if (!scales) return QK_MODEL_FAIL_MEMORY();
    for (size_t i = 0; i < count; i++) scales[i] = (float)qk_load_float(type, stored->data, i);
    return QK_OK;
}

static double largest_value(const qk_tensor *tensor) {
    const qk_type type = qk_tensor_float_type(tensor);
    double largest = 0;
    for (size_t i = 0; i < tensor->bytes / qk_type_bytes(type); i++)
        largest = fmax(largest, qk_load_float(type, tensor->data, i));
    return largest;
}

qk_status qk_layer_read(const qk_model *model, const qk_stored_layer *layer, qk_weights *weights) {
    const qk_tensor *scales = layer->tensors[QK_SCALES];
    *weights = qk_layer_form(layer);
    QK_TRY(qk_layer_examine(layer, weights));
    for (qk_slot slot = 0; slot < QK_SLOTS; slot++) weights->buffers[slot] = qk_layer_buffer(layer, slot);
    if (layer->x_scale) weights->x_scale = largest_value(layer->x_scale);

    if (weights->desc.flags & QK_OP_ACT_ORDER) QK_TRY(own_copy(weights, QK_G_IDX));
    else qk_weights_drop(weights, QK_G_IDX);
    if (weights->desc.zeros != QK_ZEROS_INT) qk_weights_drop(weights, QK_ZEROS);
    else if (layer->scheme.layout == QK_LAYOUT_GPTQ_BORROW) QK_TRY(add_ones_to_zeros(weights));
    if (weights->desc.scale_type == QK_F32 && qk_type_bits(qk_tensor_float_type(scales)) == 16)
        QK_TRY(widen_scales(scales, weights));
    return model->format->convert ? model->format->convert(layer, weights) : QK_OK;
}

qk_status qk_model_read_layer(const qk_model *model, int64_t index, const qk_rank *rank, qk_weights **weights) {
    const qk_stored_layer *layer = NULL;
    const qk_rank alone = qk_rank_for(0, 1);
    QK_MODEL_REQUIRE(weights);
    *weights = NULL;
    QK_TRY(qk_model_layer_at(model, index, &layer));
    QK_TRY(qk_check_rank(rank ? rank : &alone));
    if (!model->has_weights)
        return QK_MODEL_FAIL(QK_ERR_NOT_FOUND, "%s: it has a config, but no .safetensors or .gguf file", model->path);
    qk_weights *whole = calloc(1, sizeof *whole);
    if (!whole) return QK_MODEL_FAIL_MEMORY();
    qk_share share = {0};
    qk_status status = qk_share_of(model, layer, whole, rank ? rank : &alone, &share);
    if (status == QK_OK && share.count) status = qk_layer_read(model, layer, whole);
    if (status == QK_OK && qk_share_is_whole(&share)) {
        *weights = whole;
        return QK_OK;
    }
    if (status == QK_OK && share.count) status = qk_join(share.pieces, share.count, share.columns, weights);
    qk_weights_free(whole);
    return status;
}
