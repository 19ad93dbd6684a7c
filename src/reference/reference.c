#include "reference/reference.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "reference/layouts.h"
#include "reference/values.h"

#include <inttypes.h>
#include <math.h>

typedef struct row_reader {
    const qk_problem *problem;
    const qk_source *source;
    int64_t channel;
    qk_field_view views[QK_FIELDS];
    double values[256]; /* by code */
    double largest_value;
} row_reader;

static qk_status check_request(const qk_problem *problem, const qk_source *source, int64_t channel) {
    qk_source_sizes sizes;
    QK_TRY(qk_source_sizes_of(problem, source->layout, &sizes));
    QK_REQUIRE(source->codes);
    if (sizes.scales) QK_REQUIRE(source->scales);
    if (sizes.zeros) QK_REQUIRE(source->zeros);
    if (sizes.table) QK_REQUIRE(source->table);
    if (sizes.super_scales) QK_REQUIRE(source->super_scales);
    if (sizes.super_zeros) QK_REQUIRE(source->super_zeros);
    if (sizes.scale_table) QK_REQUIRE(source->scale_table);
    if (sizes.global_scales) QK_REQUIRE(source->global_scales);
    if (problem->flags & QK_OP_ACT_ORDER) QK_REQUIRE(source->g_idx);
    if (channel < 0 || channel >= problem->n)
        return QK_FAIL(QK_ERR_SIZE, "channel %" PRId64 " is outside a layer of %" PRId64, channel, problem->n);
    return QK_OK;
}

static double global_scale(const qk_problem *problem, const qk_source *source, int64_t channel) {
    const int64_t parts = problem->global_scales;
    if (!parts) return 1;
    int64_t part = 0;
    for (; part + 1 < parts; part++) {
        channel -= source->part_rows ? source->part_rows[part] : problem->n / parts;
        if (channel < 0) break;
    }
    return qk_load_float(QK_F32, source->global_scales, (size_t)part);
}

static qk_status group_of(const qk_problem *problem, const qk_source *source, int64_t k, int64_t *group) {
    *group = problem->group_size == QK_WHOLE_ROW ? 0 : k / problem->group_size;
    if (!(problem->flags & QK_OP_ACT_ORDER)) return QK_OK;
    int32_t index = 0;
    memcpy(&index, (const char *)source->g_idx + (size_t)k * sizeof index, sizeof index);
    *group = index;
    if (index >= 0 && index < problem->group_count) return QK_OK;
    return QK_FAIL(QK_ERR_SIZE, "g_idx[%" PRId64 "] is %d, but there are %" PRId64 " groups", k, (int)index,
                   problem->group_count);
}

/* 1 for a field that the problem lacks. */
static double field_value(const row_reader *read, qk_field field, int64_t row, int64_t column) {
    const qk_field_view *view = &read->views[field];
    return view->bits ? qk_value_of(view->shape.type, qk_read_field(view, row, column)) : 1;
}

/* A product of two floats is exact in double, so each cast is the one rounding of its step. */
static double nested_scale(const row_reader *read, int64_t group, double index) {
    const qk_source *source = read->source;
    const size_t block = (size_t)(read->channel * read->problem->group_count + group) / 256;
    const float product = (float)(qk_load_float(QK_F32, source->scale_table, (size_t)index) *
                                  qk_load_float(QK_F32, source->super_scales, block));
    return (float)((double)product + (float)source->scale_offset);
}

/* A weight is (code - zero) * scale - offset, before the global scale. */
typedef struct group_values {
    double scale, zero, offset;
} group_values;

static group_values read_group(const row_reader *read, int64_t group, int64_t k) {
    const qk_problem *problem = read->problem;
    const int64_t row = read->channel / problem->group_channels;
    group_values values = {.scale = field_value(read, QK_FIELD_SCALE, row, group), .zero = problem->zero};
    if (problem->scale_type == QK_LUT8) values.scale = nested_scale(read, group, values.scale);
    values.scale *= field_value(read, QK_FIELD_SUPER_SCALE, row, k / 256);
    const double stored = field_value(read, QK_FIELD_ZERO, row, group);
    if (problem->zeros == QK_ZEROS_INT || problem->zeros == QK_ZEROS_FLOAT) values.zero = stored;
    if (problem->zeros == QK_ZEROS_OFFSET)
        values.offset = stored * field_value(read, QK_FIELD_SUPER_ZERO, row, k / 256);
    return values;
}

static double read_code(const row_reader *read, int64_t k) {
    const qk_field_view *codes = &read->views[QK_FIELD_CODE];
    if (!(read->problem->flags & QK_OP_PAIR_TABLE)) return read->values[qk_read_field(codes, read->channel, k)];
    const size_t first = qk_read_field(codes, read->channel, k / 2 * 2);
    const size_t pair = first << codes->bits | qk_read_field(codes, read->channel, k / 2 * 2 + 1);
    return qk_load_float(QK_F32, read->source->table, 2 * pair + (size_t)k % 2);
}

static void open_row(row_reader *read) {
    const qk_type type = read->problem->weight;
    for (qk_field field = 0; field < QK_FIELDS; field++)
        read->views[field] = qk_view_of(read->problem, read->source, field);
    const int bits = qk_type_bits(type), entry_bits = read->problem->flags & QK_OP_PAIR_TABLE ? 2 * bits + 1 : bits;
    for (uint32_t i = 0; i < 1U << entry_bits; i++) {
        const double value =
            qk_type_is_lut(type) ? qk_load_float(QK_F32, read->source->table, i) : qk_value_of(type, i);
        if (i < QK_COUNT_OF(read->values)) read->values[i] = value;
        if (isfinite(value)) read->largest_value = fmax(read->largest_value, fabs(value));
    }
    if (qk_type_is_integer(type)) read->largest_value = 1 << bits;
}

/* With zeros that are floats or offsets, the kernels take half of the range from unsigned codes. */
static qk_factors factors_of(const row_reader *read, double code, const group_values *group, double global) {
    if (!qk_has_float_zeros(read->problem))
        return (qk_factors){code - group->zero, group->scale, 0, global, read->largest_value};
    const double centre = qk_type_is_unsigned(read->problem->weight) ? 1 << (read->views[QK_FIELD_CODE].bits - 1) : 0;
    return (qk_factors){code - centre, group->scale, (centre - group->zero) * group->scale - group->offset, global,
                        read->largest_value};
}

qk_status qk_reference_factors(const qk_problem *problem, const qk_source *source, int64_t channel, double *weights,
                               qk_factors *factors) {
    QK_TRY(check_request(problem, source, channel));
    row_reader read = {.problem = problem, .source = source, .channel = channel};
    open_row(&read);
    const double global = global_scale(problem, source, channel);
    group_values values = {0};
    for (int64_t k = 0, group = 0, last = -1; k < problem->k; k++, last = group) {
        QK_TRY(group_of(problem, source, k, &group));
        if (group != last) values = read_group(&read, group, k);
        const double code = read_code(&read, k);
        weights[k] = ((code - values.zero) * values.scale - values.offset) * global;
        if (factors) factors[k] = factors_of(&read, code, &values, global);
    }
    return QK_OK;
}

qk_status qk_reference_row(const qk_problem *problem, const qk_source *source, int64_t channel, double *weights) {
    return qk_reference_factors(problem, source, channel, weights, NULL);
}
