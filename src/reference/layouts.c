#include "reference/layouts.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "reference/place.h"

static qk_field_shape shape_if(bool present, const char *name, qk_type type, int64_t rows, int64_t columns) {
    return present ? (qk_field_shape){name, type, rows, columns} : (qk_field_shape){name, QK_TYPE_NONE, 0, 0};
}

qk_field_shape qk_field_shape_of(const qk_problem *problem, qk_field field) {
    const int64_t rows = qk_ceil_div(problem->n, problem->group_channels), supers = qk_ceil_div(problem->k, 256);
    const qk_type scale = problem->scale_type, zero = problem->zeros == QK_ZEROS_INT ? problem->weight : scale;
    const bool k_quant = qk_type_is_integer(scale);
    switch (field) {
    case QK_FIELD_CODE: return shape_if(true, "codes", problem->weight, problem->n, problem->k);
    case QK_FIELD_SCALE: return shape_if(scale != QK_TYPE_NONE, "scales", scale, rows, problem->group_count);
    case QK_FIELD_ZERO: return shape_if(problem->zeros > QK_ZEROS_CONSTANT, "zeros", zero, rows, problem->group_count);
    case QK_FIELD_SUPER_SCALE: return shape_if(k_quant, "super_scales", QK_F16, problem->n, supers);
    default: return shape_if(k_quant && problem->zeros == QK_ZEROS_OFFSET, "super_zeros", QK_F16, problem->n, supers);
    }
}

static bool is_gguf(qk_layout layout) { return layout > QK_LAYOUT_BITSANDBYTES; }

qk_field_view qk_view_of(const qk_problem *problem, const qk_source *source, qk_field field) {
    const void *const tensors[QK_FIELDS] = {source->codes, source->scales, source->zeros, source->super_scales,
                                            source->super_zeros};
    const qk_field_shape shape = qk_field_shape_of(problem, field);
    return (qk_field_view){.field = field,
                           .shape = shape,
                           .layout = source->layout,
                           .bits = qk_type_bits(shape.type),
                           .packed =
                               field == QK_FIELD_CODE || (field == QK_FIELD_ZERO && problem->zeros == QK_ZEROS_INT),
                           .tensor = is_gguf(source->layout) ? source->codes : tensors[field]};
}

/* Where element i of a stream starts. */
static int64_t stream_bit(const qk_field_view *view, int64_t i) {
    switch (view->layout) {
    case QK_LAYOUT_AWQ: return 4 * (i / 8 * 8 + i % 2 * 4 + i % 8 / 2);
    case QK_LAYOUT_BITSANDBYTES: return 4 * (i ^ 1);
    case QK_LAYOUT_COMPRESSED_TENSORS_PADDED: return i / (32 / view->bits) * 32 + i % (32 / view->bits) * view->bits;
    default: return i * view->bits;
    }
}

/* Streams of `length` elements, one after another. */
static qk_place in_row_stream(const qk_field_view *view, int64_t stream, int64_t length, int64_t i) {
    const bool of_bytes = view->layout == QK_LAYOUT_ROWS || view->layout == QK_LAYOUT_BITSANDBYTES;
    const int64_t used = of_bytes ? length * view->bits : stream_bit(view, length - 1) + view->bits;
    return (qk_place){.low = {stream * qk_round_up(used, of_bytes ? 8 : 32) + stream_bit(view, i), view->bits}};
}

/* `count` streams that take turns, a word each. */
static qk_place in_column_stream(const qk_field_view *view, int64_t stream, int64_t count, int64_t i) {
    const int64_t bit = stream_bit(view, i), word = bit / 32 * count + stream;
    const int low = (int)qk_min(view->bits, 32 - bit % 32);
    return (qk_place){{32 * word + bit % 32, low}, {32 * (word + count), view->bits - low}, 0};
}

static qk_place place_of(const qk_field_view *view, int64_t row, int64_t column) {
    const qk_layout layout = view->layout;
    if (is_gguf(layout)) return qk_gguf_place(view, row, column);
    const int64_t rows = view->shape.rows, columns = view->shape.columns;
    const bool channels_last = layout >= QK_LAYOUT_GPTQ && layout <= QK_LAYOUT_AWQ && view->field <= QK_FIELD_ZERO;
    if (!view->packed || layout == QK_LAYOUT_PLAIN) {
        const int64_t index = channels_last ? column * rows + row : row * columns + column;
        return (qk_place){.low = {index * qk_round_up(view->bits, 8), view->bits}};
    }
    if (view->field == QK_FIELD_CODE && layout != QK_LAYOUT_AWQ)
        return channels_last ? in_column_stream(view, row, rows, column) : in_row_stream(view, row, columns, column);
    if (layout == QK_LAYOUT_COMPRESSED_TENSORS || layout == QK_LAYOUT_COMPRESSED_TENSORS_PADDED)
        return in_column_stream(view, column, columns, row);
    return in_row_stream(view, column, rows, row);
}

static uint64_t ones(int count) { return (UINT64_C(1) << count) - 1; }

static uint32_t load_run(const uint8_t *tensor, qk_bit_run run) {
    uint64_t bits = 0;
    for (int64_t byte = (run.first + run.count - 1) / 8; run.count && byte >= run.first / 8; byte--)
        bits = bits << 8 | tensor[byte];
    return (uint32_t)(bits >> run.first % 8 & ones(run.count));
}

static void store_run(uint8_t *tensor, qk_bit_run run, uint64_t bits) {
    uint64_t mask = ones(run.count) << run.first % 8;
    bits <<= run.first % 8;
    for (int64_t byte = run.first / 8; mask; byte++, mask >>= 8, bits >>= 8)
        tensor[byte] = (uint8_t)((tensor[byte] & ~mask) | (bits & mask));
}

static bool is_integer_zero(const qk_field_view *view) { return view->packed && view->field == QK_FIELD_ZERO; }

static qk_bit_run word_around(qk_bit_run run) { return (qk_bit_run){run.first / 32 * 32, 32}; }
static uint32_t one_in_each_field(int bits) { return UINT32_MAX / (uint32_t)ones(bits); }

uint32_t qk_read_field(const qk_field_view *view, int64_t row, int64_t column) {
    if (!view->bits) return 0;
    const qk_place place = place_of(view, row, column);
    uint64_t bits = load_run(view->tensor, place.low) | (uint64_t)load_run(view->tensor, place.high) << place.low.count;
    if (is_integer_zero(view) && view->layout == QK_LAYOUT_GPTQ) bits++;
    if (is_integer_zero(view) && view->layout == QK_LAYOUT_GPTQ_BORROW)
        bits = (load_run(view->tensor, word_around(place.low)) + one_in_each_field(view->bits)) >> place.low.first % 32;
    return (uint32_t)((bits ^ place.flip) & ones(view->bits));
}

void qk_write_field(const qk_field_view *view, int64_t row, int64_t column, uint32_t bits) {
    uint8_t *tensor = (uint8_t *)view->tensor;
    const qk_place place = place_of(view, row, column);
    const qk_bit_run word = word_around(place.low);
    const bool borrows = is_integer_zero(view) && view->layout == QK_LAYOUT_GPTQ_BORROW;
    if (is_integer_zero(view) && view->layout == QK_LAYOUT_GPTQ) bits--;
    if (borrows) store_run(tensor, word, load_run(tensor, word) + one_in_each_field(view->bits));
    store_run(tensor, place.low, bits ^ place.flip);
    store_run(tensor, place.high, (uint64_t)(bits ^ place.flip) >> place.low.count);
    if (borrows) store_run(tensor, word, load_run(tensor, word) - one_in_each_field(view->bits));
}
