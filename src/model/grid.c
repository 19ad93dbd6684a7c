#include "model/grid.h"

typedef enum storage { IN_BYTES, IN_WORDS, WORDS_ACROSS /* word i of every stream, then word i + 1 */ } storage;

static qk_grid arrange(int64_t rows, int64_t columns, int bits, bool streams_are_rows, storage kind, qk_order order) {
    const int64_t streams = streams_are_rows ? rows : columns, length = streams_are_rows ? columns : rows;
    const int64_t words = order == QK_ORDER_PADDED ? qk_ceil_div(length, 32 / bits) : qk_ceil_div(length * bits, 32);
    const int64_t bytes = kind == IN_BYTES ? qk_ceil_div(length * bits, 8) : 4 * words;
    return (qk_grid){.bytes = (size_t)(streams * bytes),
                     .bits = bits,
                     .order = order,
                     .streams_are_rows = streams_are_rows,
                     .stream_stride = kind == WORDS_ACROSS ? 4 : bytes,
                     .word_stride = kind == WORDS_ACROSS ? 4 * streams : 4};
}

/* Integer zeros lie as the codes do, but along N. */
static qk_grid arrange_codes(qk_layout layout, int64_t rows, int64_t columns, int bits, bool zeros) {
    const storage words = zeros ? WORDS_ACROSS : IN_WORDS;
    switch (layout) {
    case QK_LAYOUT_PLAIN: return arrange(rows, columns, 8, true, IN_BYTES, QK_ORDER_STREAM);
    case QK_LAYOUT_AWQ: return arrange(rows, columns, bits, false, IN_WORDS, QK_ORDER_AWQ);
    case QK_LAYOUT_ROWS: return arrange(rows, columns, bits, !zeros, IN_BYTES, QK_ORDER_STREAM);
    case QK_LAYOUT_COMPRESSED_TENSORS: return arrange(rows, columns, bits, !zeros, words, QK_ORDER_STREAM);
    case QK_LAYOUT_COMPRESSED_TENSORS_PADDED: return arrange(rows, columns, bits, !zeros, words, QK_ORDER_PADDED);
    case QK_LAYOUT_BITSANDBYTES: return arrange(rows, columns, bits, true, IN_BYTES, QK_ORDER_HIGH_FIRST);
    default: return arrange(rows, columns, bits, !zeros, zeros ? IN_WORDS : WORDS_ACROSS, QK_ORDER_STREAM);
    }
}

qk_grid qk_grid_of(const qk_weights *weights, qk_slot slot) {
    const qk_op_desc *desc = &weights->desc;
    const qk_layout layout = weights->layout;
    const int64_t rows = qk_desc_scale_rows(desc), groups = qk_desc_groups(desc);
    const int bits = qk_type_bits(desc->weight), scale_bits = 8 * (int)qk_type_bytes(desc->scale_type);
    const bool scales_by_rows = layout == QK_LAYOUT_PLAIN || layout > QK_LAYOUT_AWQ;
    qk_grid grid;
    if (slot == QK_CODES) grid = arrange_codes(layout, desc->n, desc->k, bits, false);
    else if (slot == QK_ZEROS && desc->zeros == QK_ZEROS_INT) grid = arrange_codes(layout, rows, groups, bits, true);
    else grid = arrange(rows, groups, scale_bits, scales_by_rows, IN_BYTES, QK_ORDER_STREAM);
    grid.data = (uint8_t *)weights->buffers[slot].data;
    return grid;
}

qk_status qk_grid_allocate(qk_weights *weights, qk_slot slot, qk_grid *grid) {
    *grid = qk_grid_of(weights, slot);
    grid->data = qk_weights_allocate(weights, slot, grid->bytes);
    return grid->data ? QK_OK : QK_MODEL_FAIL_MEMORY();
}

static int64_t first_bit(const qk_grid *grid, int64_t index) {
    switch (grid->order) {
    case QK_ORDER_PADDED: return index / (32 / grid->bits) * 32 + index % (32 / grid->bits) * grid->bits;
    case QK_ORDER_AWQ: return index / 8 * 32 + index % 2 * 16 + index % 8 / 2 * 4;
    case QK_ORDER_HIGH_FIRST: return (index ^ 1) * 4;
    default: return index * grid->bits;
    }
}

static uint8_t *byte_at(const qk_grid *grid, int64_t stream, int64_t byte) {
    return grid->data + stream * grid->stream_stride + byte / 4 * grid->word_stride + byte % 4;
}

static uint32_t get(const qk_grid *grid, int64_t stream, int64_t index) {
    const int64_t bit = first_bit(grid, index);
    uint64_t bits = 0;
    for (int i = 0; 8 * i < bit % 8 + grid->bits; i++) bits |= (uint64_t)*byte_at(grid, stream, bit / 8 + i) << 8 * i;
    return (uint32_t)(bits >> bit % 8 & ((UINT64_C(1) << grid->bits) - 1));
}

static void set(const qk_grid *grid, int64_t stream, int64_t index, uint32_t value) {
    const int64_t bit = first_bit(grid, index);
    const uint64_t bits = (value & ((UINT64_C(1) << grid->bits) - 1)) << bit % 8;
    for (int i = 0; 8 * i < bit % 8 + grid->bits; i++) *byte_at(grid, stream, bit / 8 + i) |= (uint8_t)(bits >> 8 * i);
}

uint32_t qk_grid_get(const qk_grid *grid, int64_t row, int64_t column) {
    return grid->streams_are_rows ? get(grid, row, column) : get(grid, column, row);
}

void qk_grid_set(const qk_grid *grid, int64_t row, int64_t column, uint32_t value) {
    if (grid->streams_are_rows) set(grid, row, column, value);
    else set(grid, column, row, value);
}

/* A stretch of some streams, and where it goes. */
typedef struct block {
    qk_range streams, elements;
    int64_t to_stream, to_element;
} block;

/* Copies what lies in whole words on both sides, and returns how many elements of each stream that was. */
static int64_t copy_words(const qk_grid *to, const qk_grid *from, const block *part) {
    const int period = from->order == QK_ORDER_PADDED ? 32 / from->bits : 32 >> __builtin_ctz((unsigned)from->bits);
    const int64_t period_bytes = qk_ceil_div(period * from->bits, 32) * 4;
    if (part->elements.first % period || part->to_element % period) return 0;
    const int64_t periods = part->elements.count / period, bytes = periods * period_bytes;
    const uint8_t *source = byte_at(from, part->streams.first, part->elements.first / period * period_bytes);
    uint8_t *target = byte_at(to, part->to_stream, part->to_element / period * period_bytes);
    if (from->word_stride == 4 && to->word_stride == 4)
        for (int64_t i = 0; i < part->streams.count; i++)
            memcpy(target + i * to->stream_stride, source + i * from->stream_stride, (size_t)bytes);
    else
        for (int64_t i = 0; i < bytes / 4; i++)
            memcpy(target + i * to->word_stride, source + i * from->word_stride, 4 * (size_t)part->streams.count);
    return periods * period;
}

void qk_grid_copy(const qk_grid *to, int64_t row, const qk_grid *from, qk_range rows, qk_range columns) {
    const block part = from->streams_are_rows ? (block){rows, columns, row, 0} : (block){columns, rows, 0, row};
    const int64_t done = copy_words(to, from, &part);
    for (int64_t stream = 0; stream < part.streams.count; stream++)
        for (int64_t i = done; i < part.elements.count; i++)
            set(to, part.to_stream + stream, part.to_element + i,
                get(from, part.streams.first + stream, part.elements.first + i));
}
