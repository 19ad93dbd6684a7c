#include "harness/layer.h"

#include "base/numbers.h"

#include <stdlib.h>

void qk_layer_free(qk_layer *layer) {
    void *const tensors[] = {layer->codes,        layer->scales,        layer->zeros,
                             layer->super_scales, layer->super_zeros,   layer->table,
                             layer->scale_table,  layer->global_scales, layer->g_idx};
    for (size_t i = 0; i < QK_COUNT_OF(tensors); i++) free(tensors[i]);
    *layer = (qk_layer){0};
}

qk_source qk_layer_source(const qk_layer *layer) {
    qk_source source = qk_source_for(layer->layout, layer->codes, layer->scales, layer->zeros);
    source.table = layer->table;
    source.super_scales = layer->super_scales;
    source.super_zeros = layer->super_zeros;
    source.scale_table = layer->scale_table;
    source.scale_offset = layer->scale_offset;
    source.global_scales = layer->global_scales;
    source.part_rows = layer->part_rows[0] ? layer->part_rows : NULL;
    source.g_idx = layer->g_idx;
    return source;
}

qk_field_view qk_layer_view(const qk_layer *layer, qk_field field) {
    const qk_source source = qk_layer_source(layer);
    return qk_view_of(&layer->problem, &source, field);
}

bool qk_layer_sums_exactly(const qk_layer *layer) {
    const qk_type weight = layer->problem.weight;
    const bool wide = weight == QK_IQ4_NL || (qk_type_bits(weight) > 4 && weight != QK_LUT8);
    return layer->values == QK_VALUES_EXACT && weight != QK_NF4 &&
           !(wide && layer->problem.flags & QK_OP_F16_ACCUMULATE);
}

static void *allocate(size_t bytes, bool *failed) {
    void *tensor = bytes ? calloc(bytes, 1) : NULL;
    *failed |= bytes && !tensor;
    return tensor;
}

static size_t g_idx_bytes(const qk_problem *problem) {
    return problem->flags & QK_OP_ACT_ORDER ? (size_t)problem->k * sizeof(int32_t) : 0;
}

qk_status qk_layer_blank(const qk_problem *problem, qk_layout layout, qk_layer *layer) {
    *layer = (qk_layer){.problem = *problem, .layout = layout};
    qk_source_sizes sizes;
    QK_TRY(qk_source_sizes_of(problem, layout, &sizes));
    bool failed = false;
    layer->codes = allocate(sizes.codes, &failed);
    layer->scales = allocate(sizes.scales, &failed);
    layer->zeros = allocate(sizes.zeros, &failed);
    layer->super_scales = allocate(sizes.super_scales, &failed);
    layer->super_zeros = allocate(sizes.super_zeros, &failed);
    layer->table = allocate(sizes.table, &failed);
    layer->scale_table = allocate(sizes.scale_table, &failed);
    layer->global_scales = allocate(sizes.global_scales, &failed);
    layer->g_idx = allocate(g_idx_bytes(problem), &failed);
    return failed ? QK_FAIL_MEMORY() : QK_OK;
}

static void copy_tensor(void *to, const void *from, size_t bytes) {
    if (to && from) memcpy(to, from, bytes);
}

qk_status qk_layer_convert(const qk_layer *from, qk_layout layout, qk_layer *layer) {
    const qk_problem *problem = &from->problem;
    QK_TRY(qk_layer_blank(problem, layout, layer));
    for (qk_field field = 0; field < QK_FIELDS; field++) {
        const qk_field_view old = qk_layer_view(from, field), new = qk_layer_view(layer, field);
        for (int64_t row = 0; row < old.shape.rows; row++)
            for (int64_t column = 0; column < old.shape.columns; column++)
                qk_write_field(&new, row, column, qk_read_field(&old, row, column));
    }
    qk_source_sizes sizes;
    QK_TRY(qk_source_sizes_of(problem, layout, &sizes));
    if (problem->scale_type == QK_LUT8) copy_tensor(layer->super_scales, from->super_scales, sizes.super_scales);
    copy_tensor(layer->table, from->table, sizes.table);
    copy_tensor(layer->scale_table, from->scale_table, sizes.scale_table);
    copy_tensor(layer->global_scales, from->global_scales, sizes.global_scales);
    copy_tensor(layer->g_idx, from->g_idx, g_idx_bytes(problem));
    memcpy(layer->part_rows, from->part_rows, sizeof layer->part_rows);
    layer->scale_offset = from->scale_offset;
    layer->values = from->values;
    return QK_OK;
}
