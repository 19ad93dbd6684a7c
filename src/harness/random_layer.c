/* Fills a layer with random bytes, and then rewrites the fields for which not every value will do. */
#include "harness/layer.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/parallel.h"
#include "harness/random.h"
#include "reference/values.h"

#include <math.h>
#include <stdlib.h>

enum { CHUNK_BYTES = 1 << 20, CHUNK_ROWS = 64, WEIGHTS_OF_A_THREAD = 1 << 20 };

typedef struct making {
    qk_layer *layer;
    const qk_problem *problem;
    qk_source_sizes sizes;
    qk_field_view views[QK_FIELDS];
    uint64_t seed;
    bool exact;
    double usual_scale;
    uint8_t tamed[256]; /* what each random byte of 8-bit float codes becomes */
} making;

static qk_random random_for(const making *work, int purpose, int64_t index) {
    qk_random mixer = {work->seed ^ (uint64_t)purpose << 60};
    mixer.state = qk_random_bits(&mixer) + (uint64_t)index;
    return (qk_random){qk_random_bits(&mixer)};
}

static void fill_bytes(qk_random *random, uint8_t *bytes, size_t count) {
    size_t at = 0;
    for (; at + sizeof(uint64_t) <= count; at += sizeof(uint64_t)) {
        const uint64_t bits = qk_random_bits(random);
        memcpy(bytes + at, &bits, sizeof bits);
    }
    for (; at < count; at++) bytes[at] = (uint8_t)qk_random_bits(random);
}

/* Finite, and at most 448. An exact code is from 1 to 7.5, so that 128 of them add up within 13 bits. */
static uint8_t tame(qk_type type, bool exact, unsigned byte) {
    const unsigned octave = type == QK_E4M3 ? 8 : 4, one = qk_nearest_bits(type, 1), magnitude = byte % 128;
    return (uint8_t)(byte / 128 * 128 +
                     (exact ? one + magnitude % (3 * octave) : magnitude % (qk_nearest_bits(type, 448) + 1)));
}

static bool has_8_bit_floats(const qk_problem *problem) {
    return problem->weight == QK_E4M3 || problem->weight == QK_E5M2;
}

static qk_status fill_codes(void *user, int64_t chunk) {
    const making *work = user;
    qk_random random = random_for(work, 0, chunk);
    uint8_t *codes = work->layer->codes + chunk * CHUNK_BYTES;
    const size_t count = (size_t)qk_min(CHUNK_BYTES, (int64_t)work->sizes.codes - chunk * CHUNK_BYTES);
    fill_bytes(&random, codes, count);
    if (has_8_bit_floats(work->problem))
        for (size_t i = 0; i < count; i++) codes[i] = work->tamed[codes[i]];
    return QK_OK;
}

static double power_of_two(qk_random *random, int least, int most) {
    return ldexp(1, (int)qk_random_between(random, least, most));
}

/* In fp16, 64 products of up to 16 leave room for scales that differ by a factor of two, and no more. */
static double exact_factor(const making *work, qk_random *random, int octaves) {
    return power_of_two(random, 0, work->problem->flags & QK_OP_F16_ACCUMULATE ? octaves / 2 : octaves);
}

static double around(qk_random *random, double magnitude) {
    return qk_random_sign(random) * magnitude * (1 + 0.7 * qk_random_real(random));
}

static void put(const making *work, qk_field field, int64_t row, int64_t column, double value) {
    const qk_field_view *view = &work->views[field];
    if (!view->bits) return;
    const qk_type type = view->shape.type;
    qk_write_field(view, row, column, type == QK_E8M0 ? (uint32_t)(127 + ilogb(value)) : qk_nearest_bits(type, value));
}

/* Somewhere among the codes. */
static double random_zero(const making *work, qk_random *random) {
    const int codes = 1 << work->views[QK_FIELD_CODE].bits,
              least = qk_type_is_signed(work->problem->weight) ? -codes / 2 : 0;
    return (double)qk_random_between(random, least, least + codes - 1) + (work->exact ? 0 : qk_random_real(random) / 2);
}

static void make_group(const making *work, qk_random *random, int64_t row, int64_t group) {
    const double scale = work->exact ? qk_random_sign(random) * 0x1p-7 * exact_factor(work, random, 3)
                                     : around(random, work->usual_scale);
    put(work, QK_FIELD_SCALE, row, group, scale);
    if (!qk_has_float_zeros(work->problem)) return;
    put(work, QK_FIELD_ZERO, row, group,
        random_zero(work, random) * (work->problem->zeros == QK_ZEROS_OFFSET ? scale : 1));
}

/* An exact offset is a few times its scale, so that a weight is still a small integer times a power of two. */
static void make_two_levels(const making *work, qk_random *random, int64_t row) {
    const int sub_scales = 1 << work->views[QK_FIELD_SCALE].bits, codes = 1 << work->views[QK_FIELD_CODE].bits;
    const double usual = fmax(0x1p-13, 2 * work->usual_scale / sub_scales);
    for (int64_t block = 0; block < work->views[QK_FIELD_SUPER_SCALE].shape.columns; block++) {
        const double scale =
            work->exact ? qk_random_sign(random) * 0x1p-7 * exact_factor(work, random, 1) : around(random, usual);
        put(work, QK_FIELD_SUPER_SCALE, row, block, scale);
        put(work, QK_FIELD_SUPER_ZERO, row, block, work->exact ? 2 * scale : around(random, usual * codes / 2));
    }
    for (int64_t group = 0; work->exact && group < work->problem->group_count; group++) {
        const double sign = qk_type_is_signed(work->problem->scale_type) ? qk_random_sign(random) : 1;
        const double scale = sign * exact_factor(work, random, 2);
        put(work, QK_FIELD_SCALE, row, group, scale);
        put(work, QK_FIELD_ZERO, row, group, scale * (double)qk_random_between(random, 0, 3));
    }
}

static qk_status make_scale_rows(void *user, int64_t chunk) {
    const making *work = user;
    qk_random random = random_for(work, 1, chunk);
    const qk_field_shape *shape = &work->views[QK_FIELD_SCALE].shape;
    for (int64_t row = chunk * CHUNK_ROWS; row < qk_min(shape->rows, (chunk + 1) * CHUNK_ROWS); row++) {
        if (qk_type_is_integer(shape->type)) make_two_levels(work, &random, row);
        else
            for (int64_t group = 0; group < shape->columns; group++) make_group(work, &random, row, group);
    }
    return QK_OK;
}

static void make_nested_scales(const making *work, qk_random *random) {
    qk_layer *layer = work->layer;
    for (int i = 0; i < 256; i++)
        layer->scale_table[i] =
            (float)(work->exact ? qk_random_sign(random) * exact_factor(work, random, 2) : qk_random_real(random));
    for (size_t i = 0; i < work->sizes.super_scales / sizeof(float); i++)
        qk_store_float(QK_F32, layer->super_scales, i,
                       work->exact ? 0x1p-7 * exact_factor(work, random, 1) : around(random, work->usual_scale / 2));
    layer->scale_offset = work->exact ? 0 : work->usual_scale;
}

static void make_parts(const making *work, qk_random *random) {
    const int64_t parts = work->problem->global_scales;
    const bool equal = parts && work->problem->n % parts == 0 && qk_random_bits(random) % 2;
    for (int64_t part = 0, left = work->problem->n; part < parts; part++) {
        work->layer->global_scales[part] =
            (float)(work->exact ? ldexp(qk_random_sign(random), (int)(part % 3) - 1) : around(random, 1));
        if (equal) continue;
        const int64_t later = parts - part - 1;
        work->layer->part_rows[part] =
            later ? qk_random_between(random, 1, qk_max(1, (left - later) * 2 / (later + 2))) : left;
        left -= work->layer->part_rows[part];
    }
}

/* Each k joins a group that has room. In a shard low groups are likelier, and the second is left out. */
static qk_status make_order(const qk_problem *problem, qk_random *random, int32_t *g_idx) {
    const int64_t groups = problem->group_count;
    const bool shard = (groups - 1) * problem->group_size >= problem->k;
    int64_t *members = calloc((size_t)groups, sizeof *members);
    if (!members) return QK_FAIL_MEMORY();
    if (shard) members[1] = problem->group_size;
    for (int64_t k = 0; k < problem->k; k++) {
        int64_t group = qk_random_between(random, 0, groups - 1);
        if (shard) group = qk_min(group, qk_random_between(random, 0, groups - 1));
        while (members[group] == problem->group_size) group = (group + 1) % groups;
        members[group]++;
        g_idx[k] = (int32_t)group;
    }
    free(members);
    return QK_OK;
}

/* Weights come out near 0.05, unless that would leave the scales few bits. */
static double usual_scale(const qk_problem *problem) {
    const qk_type type = problem->weight;
    double largest = 1 << (qk_type_bits(type) - 1);
    if (qk_type_is_table(type)) largest = type == QK_IQ4_NL ? 127 : 1;
    if (qk_type_is_small_float(type)) largest = qk_round_to(type, 448);
    return fmax(0.056 / largest, problem->scale_type == QK_E4M3 ? 0x1p-5 : 0x1p-11);
}

qk_status qk_layer_random(const qk_problem *problem, qk_layout layout, qk_values values, uint64_t seed,
                          qk_layer *layer) {
    QK_TRY(qk_layer_blank(problem, layout, layer));
    layer->values = values;
    making work = {.layer = layer,
                   .problem = problem,
                   .seed = seed,
                   .exact = values == QK_VALUES_EXACT,
                   .usual_scale = usual_scale(problem)};
    QK_TRY(qk_source_sizes_of(problem, layout, &work.sizes));
    for (qk_field field = 0; field < QK_FIELDS; field++) work.views[field] = qk_layer_view(layer, field);
    for (unsigned byte = 0; byte < 256 && has_8_bit_floats(problem); byte++)
        work.tamed[byte] = tame(problem->weight, work.exact, byte);

    const int threads = (int)qk_min(qk_core_count(), 1 + problem->n * problem->k / WEIGHTS_OF_A_THREAD);
    qk_random random = random_for(&work, 2, 0);
    QK_TRY(qk_parallel_for(qk_ceil_div((int64_t)work.sizes.codes, CHUNK_BYTES), threads, fill_codes, &work));
    fill_bytes(&random, layer->scales, work.sizes.scales);
    fill_bytes(&random, layer->zeros, work.sizes.zeros);
    if (problem->scale_type == QK_LUT8) make_nested_scales(&work, &random);
    else
        QK_TRY(qk_parallel_for(qk_ceil_div(work.views[QK_FIELD_SCALE].shape.rows, CHUNK_ROWS), threads, make_scale_rows,
                               &work));
    /* Neighbouring entries of an exact table differ, so that no two codes of a short one mean the same. */
    for (size_t i = 0; i < work.sizes.table / sizeof(float); i++)
        layer->table[i] = (float)(work.exact ? (double)((seed + 7 * i + i / 31) % 31) - 15 : qk_random_real(&random));
    make_parts(&work, &random);
    return layer->g_idx ? make_order(problem, &random, layer->g_idx) : QK_OK;
}
