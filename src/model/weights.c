#include "model/weights.h"

#include <stdlib.h>

void qk_weights_drop(qk_weights *weights, qk_slot slot) {
    free(weights->buffers[slot].owned);
    weights->buffers[slot] = (qk_buffer){0};
}

void *qk_weights_allocate(qk_weights *weights, qk_slot slot, size_t bytes) {
    qk_weights_drop(weights, slot);
    void *memory = calloc(bytes ? bytes : 1, 1);
    if (memory) weights->buffers[slot] = (qk_buffer){memory, bytes, memory};
    return memory;
}

void qk_weights_clear(qk_weights *weights) {
    for (qk_slot slot = 0; slot < QK_SLOTS; slot++) qk_weights_drop(weights, slot);
}

void qk_weights_free(qk_weights *weights) {
    if (weights) qk_weights_clear(weights);
    free(weights);
}

float qk_weights_flat_scale(const qk_weights *weights, int64_t index, int64_t run) {
    const qk_buffer *buffers = weights->buffers;
    if (!buffers[QK_SCALE_TABLE].data) return (float)qk_load_float(QK_F32, buffers[QK_SCALES].data, (size_t)index);
    const uint8_t code = ((const uint8_t *)buffers[QK_SCALES].data)[index];
    /* In double, so that no compiler fuses the two roundings. */
    const float product = (float)(qk_load_float(QK_F32, buffers[QK_SCALE_TABLE].data, code) *
                                  qk_load_float(QK_F32, buffers[QK_SUPER_SCALES].data, (size_t)(index / run)));
    return product + (float)weights->scale_offset;
}

static void describe_op(const qk_op_desc *own, qk_op_desc *desc) {
    desc->n = own->n;
    desc->k = own->k;
    desc->weight = own->weight;
    desc->group_size = own->group_size;
    desc->zeros = own->zeros;
    desc->zero = own->zero;
    desc->scale_type = own->scale_type;
    desc->bias_type = own->bias_type;
    desc->flags = (desc->flags & ~(uint64_t)QK_OP_ACT_ORDER) | own->flags;
    desc->group_channels = own->group_channels;
    desc->group_count = own->group_count;
    desc->global_scales = own->global_scales;
}

void qk_weights_fill_source(const qk_weights *weights, const void *const *tensors, qk_source *source) {
    source->layout = weights->layout;
    source->codes = tensors[QK_CODES];
    source->scales = tensors[QK_SCALES];
    source->zeros = tensors[QK_ZEROS];
    source->table = tensors[QK_TABLE];
    source->super_scales = tensors[QK_SUPER_SCALES];
    source->super_zeros = NULL;
    source->scale_table = tensors[QK_SCALE_TABLE];
    source->scale_offset = weights->scale_offset;
    source->global_scales = tensors[QK_GLOBAL_SCALES];
    source->part_rows = weights->desc.global_scales ? weights->part_rows : NULL;
    source->g_idx = weights->buffers[QK_G_IDX].data;
}

size_t qk_weights_scratch_offset(const qk_weights *weights, qk_slot slot) {
    size_t offset = 0;
    for (qk_slot earlier = 0; earlier < slot; earlier++)
        offset += (size_t)qk_round_up((int64_t)weights->buffers[earlier].bytes, 16);
    return offset;
}

qk_status qk_weights_describe(const qk_weights *weights, qk_op_desc *desc, qk_source *source, qk_weights_info *info) {
    QK_MODEL_REQUIRE(weights);
    QK_TRY(QK_MODEL_CHECK_STRUCT(qk_op_desc, desc, global_scales));
    QK_TRY(qk_model_check_struct("qk_source", source, offsetof(qk_source, g_idx) + sizeof(void *), sizeof *source));
    QK_TRY(QK_MODEL_CHECK_STRUCT(qk_weights_info, info, scratch_bytes));
    const void *tensors[QK_SLOTS];
    for (qk_slot slot = 0; slot < QK_SLOTS; slot++) tensors[slot] = weights->buffers[slot].data;
    if (desc) describe_op(&weights->desc, desc);
    if (source) qk_weights_fill_source(weights, tensors, source);
    if (!info) return QK_OK;
    info->bias = tensors[QK_BIAS];
    info->bias_bytes = weights->buffers[QK_BIAS].bytes;
    info->x_scale = weights->x_scale;
    info->scratch_bytes = qk_weights_scratch_offset(weights, QK_BIAS);
    return QK_OK;
}
