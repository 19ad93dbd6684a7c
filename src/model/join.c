/* Copies the data of slices and fusions. Codes keep their width, and their layout unless GGUF blocks are cut. */
#include "model/gguf.h"
#include "model/grid.h"

#include <math.h>
#include <stdlib.h>

/* One piece on its way into the result. */
typedef struct move {
    qk_weights *to;
    const qk_weights *from;
    qk_range rows, columns, groups;
    int64_t row; /* in the result */
} move;

static size_t gguf_bytes(qk_layout layout, int64_t weights) {
    const qk_gguf_type *type = qk_gguf_type_of(layout);
    return (size_t)(weights / type->block_weights * type->block_bytes);
}

static const uint8_t *gguf_block(const qk_weights *weights, int64_t row, int64_t column) {
    return (const uint8_t *)weights->buffers[QK_CODES].data +
           gguf_bytes(weights->layout, row * weights->desc.k + column);
}

static void copy_blocks(const move *m) {
    const size_t row_bytes = gguf_bytes(m->to->layout, m->columns.count);
    for (int64_t i = 0; i < m->rows.count; i++)
        memcpy((char *)m->to->buffers[QK_CODES].owned + (size_t)(m->row + i) * row_bytes,
               gguf_block(m->from, m->rows.first + i, m->columns.first), row_bytes);
}

static void unpack_blocks(const move *m) {
    const qk_grid codes = qk_grid_of(m->to, QK_CODES);
    const int block = qk_gguf_type_of(m->from->layout)->block_weights;
    float *scales = m->to->buffers[QK_SCALES].owned, *offsets = m->to->buffers[QK_ZEROS].owned;
    for (int64_t i = 0; i < m->rows.count; i++)
        for (int64_t j = 0; j < m->columns.count; j++) {
            const int64_t k = m->columns.first + j;
            const int64_t at = (m->row + i) * m->groups.count + k / m->from->desc.group_size - m->groups.first;
            const qk_gguf_weight weight =
                qk_gguf_decode(m->from->layout, gguf_block(m->from, m->rows.first + i, k), (int)(k % block));
            qk_grid_set(&codes, m->row + i, j, weight.code);
            scales[at] = weight.scale;
            if (offsets) offsets[at] = weight.offset;
        }
}

static void widen_scales(const move *m) {
    float *scales = (float *)m->to->buffers[QK_SCALES].owned + m->row * m->groups.count;
    const int64_t groups = qk_desc_groups(&m->from->desc);
    for (int64_t i = 0; i < m->rows.count; i++)
        for (int64_t j = 0; j < m->groups.count; j++)
            *scales++ = qk_weights_flat_scale(m->from, (m->rows.first + i) * groups + m->groups.first + j,
                                              QK_SCALES_IN_SUPER_SCALE);
}

/* Scales or zeros. Where channels stop sharing them, each gets a copy. */
static void copy_for_groups(const move *m, qk_slot slot) {
    const qk_grid to = qk_grid_of(m->to, slot), from = qk_grid_of(m->from, slot);
    const int64_t shared = m->from->desc.group_channels, channels = shared == QK_ALL_CHANNELS ? INT64_MAX : shared;
    if (m->to->desc.group_channels == shared) {
        const qk_range rows = {m->rows.first / channels, qk_ceil_div(m->rows.count, channels)};
        qk_grid_copy(&to, m->row / channels, &from, rows, m->groups);
        return;
    }
    for (int64_t i = 0; i < m->rows.count; i++)
        qk_grid_copy(&to, m->row + i, &from, (qk_range){(m->rows.first + i) / channels, 1}, m->groups);
}

static void copy_grids(const move *m) {
    const qk_grid to = qk_grid_of(m->to, QK_CODES), from = qk_grid_of(m->from, QK_CODES);
    qk_grid_copy(&to, m->row, &from, m->rows, m->columns);
    if (m->from->desc.scale_type == QK_LUT8) widen_scales(m);
    else copy_for_groups(m, QK_SCALES);
    if (m->to->buffers[QK_ZEROS].data) copy_for_groups(m, QK_ZEROS);
}

static qk_status copy_bias(const move *m) {
    const char *bias = m->from->buffers[QK_BIAS].data;
    const size_t each = qk_type_bytes(m->to->desc.bias_type);
    if (!bias || m->columns.first) return QK_OK;
    char *joined = m->to->buffers[QK_BIAS].owned;
    if (!joined) joined = qk_weights_allocate(m->to, QK_BIAS, (size_t)m->to->desc.n * each);
    if (!joined) return QK_MODEL_FAIL_MEMORY();
    memcpy(joined + (size_t)m->row * each, bias + (size_t)m->rows.first * each, (size_t)m->rows.count * each);
    return QK_OK;
}

/* The first piece gives the tensor, and the others must have the same. */
static qk_status share(const move *m, qk_slot slot, const void *data, size_t bytes, const char *what) {
    if (m->row == 0) {
        void *copy = qk_weights_allocate(m->to, slot, bytes);
        if (!copy) return QK_MODEL_FAIL_MEMORY();
        memcpy(copy, data, bytes);
    }
    if (memcmp(m->to->buffers[slot].data, data, bytes) == 0) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "the layers cannot be fused: their %s differ", what);
}

static qk_status copy_g_idx(const move *m) {
    const int32_t *given = m->from->buffers[QK_G_IDX].data;
    const size_t bytes = (size_t)m->columns.count * sizeof *given;
    if (given) return share(m, QK_G_IDX, given + m->columns.first, bytes, "g_idx");
    int32_t *made = malloc(bytes);
    if (!made) return QK_MODEL_FAIL_MEMORY();
    for (int64_t j = 0; j < m->columns.count; j++)
        made[j] = (int32_t)((m->columns.first + j) / m->from->desc.group_size - m->groups.first);
    const qk_status status = share(m, QK_G_IDX, made, bytes, "g_idx");
    free(made);
    return status;
}

static qk_status copy_piece(qk_weights *to, int64_t row, const qk_piece *piece, qk_range columns) {
    const qk_weights *from = piece->from;
    const bool keeps_groups = from->desc.flags & QK_OP_ACT_ORDER || from->desc.group_size == QK_WHOLE_ROW;
    const qk_range groups = {keeps_groups ? 0 : columns.first / from->desc.group_size, qk_desc_groups(&to->desc)};
    const move m = {to, from, piece->rows, columns, groups, row};
    const qk_buffer *table = &from->buffers[QK_TABLE];
    if (to->desc.flags & QK_OP_ACT_ORDER) QK_TRY(copy_g_idx(&m));
    if (table->data) QK_TRY(share(&m, QK_TABLE, table->data, table->bytes, "tables"));
    if (qk_layout_is_gguf(to->layout)) copy_blocks(&m);
    else if (qk_layout_is_gguf(from->layout)) unpack_blocks(&m);
    else copy_grids(&m);
    to->x_scale = fmax(to->x_scale, from->x_scale);
    return copy_bias(&m);
}

static qk_status allocate_tensors(qk_weights *weights) {
    const qk_op_desc *desc = &weights->desc;
    qk_grid grid;
    if (qk_layout_is_gguf(weights->layout)) {
        const void *blocks = qk_weights_allocate(weights, QK_CODES, gguf_bytes(weights->layout, desc->n * desc->k));
        return blocks ? QK_OK : QK_MODEL_FAIL_MEMORY();
    }
    QK_TRY(qk_grid_allocate(weights, QK_CODES, &grid));
    if (desc->zeros > QK_ZEROS_CONSTANT) QK_TRY(qk_grid_allocate(weights, QK_ZEROS, &grid));
    return qk_grid_allocate(weights, QK_SCALES, &grid);
}

static qk_status copy_global_scales(qk_weights *to, const qk_piece *pieces, int count) {
    if (!to->desc.global_scales) return QK_OK;
    float *scales = qk_weights_allocate(to, QK_GLOBAL_SCALES, (size_t)to->desc.global_scales * sizeof *scales);
    if (!scales) return QK_MODEL_FAIL_MEMORY();
    for (int i = 0; i < count; i++)
        for (int64_t part = 0; part < pieces[i].from->desc.global_scales; part++)
            if (qk_piece_rows_in_part(&pieces[i], part))
                *scales++ = (float)qk_load_float(QK_F32, pieces[i].from->buffers[QK_GLOBAL_SCALES].data, (size_t)part);
    return QK_OK;
}

static qk_status fill(qk_weights *to, const qk_piece *pieces, int count, qk_range columns) {
    QK_TRY(qk_join_form(pieces, count, columns, to));
    QK_TRY(allocate_tensors(to));
    int64_t row = 0;
    for (int i = 0; i < count; row += pieces[i++].rows.count) QK_TRY(copy_piece(to, row, &pieces[i], columns));
    return copy_global_scales(to, pieces, count);
}

qk_status qk_join(const qk_piece *pieces, int count, qk_range columns, qk_weights **joined) {
    qk_weights *weights = calloc(1, sizeof *weights);
    if (!weights) return QK_MODEL_FAIL_MEMORY();
    const qk_status status = fill(weights, pieces, count, columns);
    if (status == QK_OK) *joined = weights;
    else qk_weights_free(weights);
    return status;
}

qk_status qk_weights_slice(const qk_weights *whole, int64_t first_row, int64_t rows, int64_t first_column,
                           int64_t columns, qk_weights **slice) {
    QK_MODEL_REQUIRE(slice);
    *slice = NULL;
    QK_MODEL_REQUIRE(whole);
    return qk_join(&(qk_piece){whole, {first_row, rows}}, 1, (qk_range){first_column, columns}, slice);
}

qk_status qk_weights_fuse(const qk_weights *const *parts, int count, qk_weights **fused) {
    qk_piece pieces[QK_MAX_GLOBAL_SCALES];
    QK_MODEL_REQUIRE(fused);
    *fused = NULL;
    QK_MODEL_REQUIRE(parts);
    if (count < 1 || count > QK_MAX_GLOBAL_SCALES)
        return QK_MODEL_FAIL(QK_ERR_SIZE, "count is %d, but must be from 1 to %d", count, QK_MAX_GLOBAL_SCALES);
    for (int i = 0; i < count; i++) {
        QK_MODEL_REQUIRE(parts[i]);
        pieces[i] = (qk_piece){parts[i], {0, parts[i]->desc.n}};
    }
    return qk_join(pieces, count, (qk_range){0, parts[0]->desc.k}, fused);
}
