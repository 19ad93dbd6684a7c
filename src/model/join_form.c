/* What op a slice or a fusion is. */
#include "model/gguf.h"
#include "model/weights.h"

#include <inttypes.h>

static bool cuts_blocks(qk_layout layout, qk_range columns) {
    if (!qk_layout_is_gguf(layout)) return false;
    const int block = qk_gguf_type_of(layout)->block_weights;
    return columns.first % block || columns.count % block;
}

/* The format of one piece. Two-level scales that lose their neighbours become fp32, which holds them exactly. */
static qk_weights format_of(const qk_weights *from, qk_range columns) {
    qk_weights form = {.desc = from->desc, .layout = from->layout};
    qk_op_desc *desc = &form.desc;
    if (cuts_blocks(form.layout, columns)) form.layout = QK_LAYOUT_ROWS;
    if (form.layout != from->layout || desc->scale_type == QK_LUT8) desc->scale_type = QK_F32;
    const int64_t size = desc->group_size, groups = qk_desc_groups(desc);
    desc->k = columns.count;
    if (desc->flags & QK_OP_ACT_ORDER) {
        desc->group_count = groups;
    } else if (size != QK_WHOLE_ROW && columns.first % size && columns.first % size + columns.count > size) {
        desc->flags |= QK_OP_ACT_ORDER;
        desc->group_count = qk_ceil_div(columns.first % size + columns.count, size);
    }
    return form;
}

static const char *difference(const qk_weights *one, const qk_weights *other) {
    const qk_op_desc *a = &one->desc, *b = &other->desc;
    if (one->layout != other->layout || a->weight != b->weight) return "codes";
    if (a->group_size != b->group_size) return "group sizes";
    if (a->scale_type != b->scale_type || !a->global_scales != !b->global_scales) return "kinds of scales";
    if (a->zeros != b->zeros || a->zero != b->zero) return "kinds of zeros";
    if (a->flags != b->flags || a->group_count != b->group_count) return "g_idx";
    return a->bias_type && b->bias_type && a->bias_type != b->bias_type ? "bias types" : NULL;
}

/* Channels go on sharing scales only if every piece starts where a scale does, here and in its source. */
static int64_t shared_channels(const qk_piece *pieces, int count) {
    const int64_t channels = pieces[0].from->desc.group_channels;
    if (channels == QK_ALL_CHANNELS) return count == 1 ? channels : 1;
    for (int i = 0; i < count; i++)
        if (pieces[i].from->desc.group_channels != channels || pieces[i].rows.first % channels ||
            (i + 1 < count && pieces[i].rows.count % channels))
            return 1;
    return channels;
}

static qk_status add_global_scales(const qk_piece *piece, qk_weights *form) {
    for (int64_t part = 0; part < piece->from->desc.global_scales; part++) {
        const int64_t rows = qk_piece_rows_in_part(piece, part);
        if (!rows) continue;
        if (form->desc.global_scales == QK_MAX_GLOBAL_SCALES)
            return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "the layers cannot be fused: they have more than %d global scales",
                                 QK_MAX_GLOBAL_SCALES);
        form->part_rows[form->desc.global_scales++] = rows;
    }
    return QK_OK;
}

int64_t qk_piece_rows_in_part(const qk_piece *piece, int64_t part) {
    int64_t first = 0;
    for (int64_t earlier = 0; earlier < part; earlier++) first += piece->from->part_rows[earlier];
    const int64_t end = qk_min(first + piece->from->part_rows[part], piece->rows.first + piece->rows.count);
    return qk_max(0, end - qk_max(first, piece->rows.first));
}

static qk_status check_range(const char *what, qk_range range, int64_t extent) {
    if (range.first >= 0 && range.count > 0 && range.count <= extent - range.first) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_SIZE, "%" PRId64 " %s from %" PRId64 " on are not among the layer's %" PRId64,
                         range.count, what, range.first, extent);
}

qk_status qk_join_form(const qk_piece *pieces, int count, qk_range columns, qk_weights *form) {
    QK_TRY(check_range("columns", columns, pieces[0].from->desc.k));
    if (columns.count % 8)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "a slice of %" PRId64 " columns is no multiple of 8", columns.count);
    qk_weights first = format_of(pieces[0].from, columns);
    *form = first;
    form->desc.n = form->desc.global_scales = 0;
    for (int i = 0; i < count; i++) {
        const qk_weights *from = pieces[i].from, own = format_of(from, columns);
        const char *differing = from->desc.k != pieces[0].from->desc.k ? "K" : difference(&first, &own);
        if (differing)
            return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "the layers cannot be fused: their %s differ", differing);
        QK_TRY(check_range("rows", pieces[i].rows, from->desc.n));
        QK_TRY(add_global_scales(&pieces[i], form));
        if (from->desc.bias_type) first.desc.bias_type = from->desc.bias_type;
        form->desc.n += pieces[i].rows.count;
    }
    form->desc.bias_type = first.desc.bias_type;
    form->desc.group_channels = shared_channels(pieces, count);
    return QK_OK;
}
