/* qk_quantize, read back through the reference. */
#include "rig.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/random.h"
#include "harness/tensors.h"
#include "reference/reference.h"
#include "reference/values.h"
#include "runtime/tools.h"

#include <math.h>
#include <stdio.h>

/* K ends inside a group and a super-block, and N inside a block of 4 channels. */
enum { N = 14, K = 328, PARTS = 3 };
static const int64_t PART_ROWS[PARTS] = {5, 1, 8};

typedef struct format {
    qk_type weight, scale_type;
    qk_zeros zeros;
    int zero, group_size, group_channels, parts;
} format;

typedef struct trial {
    qk_op *op;
    const qk_problem *problem;
    qk_type type;
    double dense[N][K];
    float table[256], scale_table[256];
    qk_source_sizes sizes;
    qk_source device, host;
    char name[96];
} trial;

static qk_op_desc desc_of(format given) {
    qk_op_desc desc = qk_op_desc_for(N, K, given.weight, QK_F16);
    desc.scale_type = given.scale_type;
    desc.zeros = given.zeros;
    desc.zero = given.zero;
    desc.group_size = given.group_size;
    desc.group_channels = given.group_channels;
    desc.global_scales = given.parts;
    return desc;
}

/* A table's entries are uneven and out of order, and both run from -1 to 1. */
static void make_tables(trial *self) {
    const int codes = 1 << qk_type_bits(self->problem->weight);
    for (int code = 0; code < codes; code++)
        self->table[code] = (float)sinh(2.0 * ((code * 5 + 1) % codes) / (codes - 1) - 1) / 1.1752F;
    for (int code = 0; code < 256; code++) self->scale_table[code] = (float)(code * 7 % 256) / 127.5F - 1;
}

static trial *new_trial(format given, qk_type type) {
    trial *self = new_zeros(sizeof *self);
    const qk_op_desc desc = desc_of(given);
    self->op = new_op(&desc);
    self->problem = qk_op_problem(self->op);
    self->type = type;
    snprintf(self->name, sizeof self->name, "%s, scales %s, zeros %d, group %dx%d, %d parts",
             qk_type_name(given.weight), qk_type_name(given.scale_type), given.zeros, given.group_channels,
             given.group_size, given.parts);
    make_tables(self);
    qk_random random = {(uint64_t)given.weight};
    const double size = given.scale_type == QK_TYPE_NONE ? 2 : 0.25;
    for (int i = 0; i < N * K; i++)
        self->dense[i / K][i % K] = qk_round_to(type, size * (qk_random_real(&random) + (i / K % 3 - 1) * 0.3) *
                                                          (1 + i / K % 2) * (1 + i % K / 32 % 3 * 0.5));
    OK(qk_source_sizes_of(self->problem, QK_LAYOUT_PLAIN, &self->sizes));
    self->device = qk_source_for(QK_LAYOUT_PLAIN, NULL, NULL, NULL);
    const qk_tensor_slots slots = qk_slots_of(&self->device, &self->sizes);
    for (int i = 0; i < QK_TENSORS; i++) *slots.at[i].pointer = new_output(slots.at[i].bytes);
    self->device.table = on_device(self->table, self->sizes.table);
    self->device.scale_table = on_device(self->scale_table, self->sizes.scale_table);
    self->device.scale_offset = 0.5;
    self->device.part_rows = given.parts == PARTS ? PART_ROWS : NULL;
    return self;
}

static void quantize(trial *self) {
    const size_t bytes = (size_t)N * K * qk_type_bytes(self->type);
    void *dense = new_zeros(bytes);
    for (size_t i = 0; i < (size_t)N * K; i++) qk_store_float(self->type, dense, i, self->dense[i / K][i % K]);
    OK(qk_quantize(self->op, on_device(dense, bytes), self->type, &self->device, rig.gpu.stream));
    self->host = self->device;
    const qk_tensor_slots slots = qk_slots_of(&self->host, &self->sizes);
    for (int i = 0; i < QK_TENSORS; i++) *slots.at[i].pointer = on_host(*slots.at[i].pointer, slots.at[i].bytes);
}

static int code_count(const trial *self) {
    return self->problem->weight == QK_TERNARY ? 3 : 1 << qk_type_bits(self->problem->weight);
}

/* Tries every code in every place, under the scales that were stored. */
static void expect_nearest_codes(const trial *self) {
    static uint8_t codes[N][K];
    qk_source other = self->host;
    other.codes = codes;
    for (int row = 0; row < N; row++) {
        double got[K], rival[K];
        OK(qk_reference_row(self->problem, &self->host, row, got));
        for (int code = 0; code < code_count(self); code++) {
            memset(codes[row], code, K);
            OK(qk_reference_row(self->problem, &other, row, rival));
            for (int k = 0; k < K; k++) {
                const double wanted = self->dense[row][k];
                if (!isfinite(got[k]) || fabs(rival[k] - wanted) < fabs(got[k] - wanted) - 1e-12)
                    FAIL("%s: [%d,%d] is %.9g for %.9g, but code %d gives %.9g", self->name, row, k, got[k], wanted,
                         code, rival[k]);
            }
        }
    }
}

typedef struct extent {
    double low, high;
} extent;

static extent widened(extent range, double value) {
    return isfinite(value) ? (extent){fmin(range.low, value), fmax(range.high, value)} : range;
}

static double code_value(const trial *self, int code) {
    const qk_type type = self->problem->weight;
    return qk_type_is_lut(type) ? self->table[code] : qk_value_of(type, (uint32_t)code) - self->problem->zero;
}

/* Gives the widest gap between neighbouring codes. */
static double measure_codes(const trial *self, extent *codes) {
    *codes = (extent){0, 0};
    double widest = 0;
    for (int code = 0; code < code_count(self); code++) {
        double gap = INFINITY;
        for (int other = 0; other < code_count(self); other++)
            if (code_value(self, other) > code_value(self, code))
                gap = fmin(gap, code_value(self, other) - code_value(self, code));
        if (isfinite(gap)) widest = fmax(widest, gap);
        *codes = widened(*codes, code_value(self, code));
    }
    return widest;
}

static double global_of(const trial *self, int64_t row) {
    if (!self->problem->global_scales) return 1;
    const int64_t *rows = self->host.part_rows;
    int part = 0;
    while ((row -= rows ? rows[part] : N / self->problem->global_scales) >= 0) part++;
    return ((const float *)self->host.global_scales)[part];
}

/* The least scale, times this row's global scale, that would cover the group, were there no rounding. A group that
 * spans parts must cover each row's weights over that row's own global scale. */
static double ideal_scale(const trial *self, extent codes, int64_t row, int64_t k) {
    const qk_problem *problem = self->problem;
    if (problem->scale_type == QK_TYPE_NONE && !problem->global_scales) return 1;
    const int64_t width = problem->group_size == QK_WHOLE_ROW ? K : problem->group_size,
                  height = problem->group_channels;
    extent range = {0, 0};
    for (int64_t r = row - row % height; r < qk_min(N, row - row % height + height); r++)
        for (int64_t i = k - k % width; i < qk_min(K, k - k % width + width); i++)
            range = widened(range, self->dense[r][i] * (global_of(self, row) / global_of(self, r)));
    if (problem->zeros != QK_ZEROS_CONSTANT) return (range.high - range.low) / (codes.high - codes.low);
    return fmax(range.high / codes.high, range.low / codes.low);
}

/* What storing can add to a scale: one last place, and as much again where an offset is rounded first. */
static double scale_growth(const qk_problem *problem, double ideal, double largest_ideal) {
    const double roundings = problem->zeros == QK_ZEROS_OFFSET ? 2.1 : 1.01;
    switch (problem->scale_type) {
    case QK_BF16: return roundings * ideal * 0x1p-7;
    case QK_F16: return roundings * fmax(ideal * 0x1p-10, 0x1p-24);
    case QK_E4M3: return fmax(ideal / 8, problem->global_scales ? 0 : 0x1p-9);
    case QK_E8M0: return ideal;
    case QK_LUT8: return roundings * fmax(largest_ideal - 0.5, 0.5) / 127.5;
    case QK_F32:
    case QK_TYPE_NONE: return ideal * 0x1p-20;
    default:
        return roundings * largest_ideal /
               ((1 << (qk_type_bits(problem->scale_type) - qk_type_is_signed(problem->scale_type))) - 1);
    }
}

/* No error is above half a step of the ideal scale, once that has been stored. */
static void expect_small_errors(const trial *self) {
    static double ideals[N][K];
    extent codes;
    const double gap = measure_codes(self, &codes);
    double largest = 0, got[K];
    for (int i = 0; i < N * K; i++) {
        const int row = i / K, k = i % K;
        ideals[row][k] = k % 16 ? ideals[row][k - 1] : ideal_scale(self, codes, row, k);
        largest = fmax(largest, ideals[row][k]);
    }
    for (int row = 0; row < N; row++) {
        OK(qk_reference_row(self->problem, &self->host, row, got));
        for (int k = 0; k < K; k++) {
            const double bound = gap / 2 * (ideals[row][k] + scale_growth(self->problem, ideals[row][k], largest));
            if (!(fabs(got[k] - self->dense[row][k]) <= bound))
                FAIL("%s: [%d,%d] is %.9g for %.9g, more than %.9g away", self->name, row, k, got[k],
                     self->dense[row][k], bound);
        }
    }
}

static void check_format(format given, size_t index) {
    trial *self = new_trial(given, (qk_type)(QK_F16 + index % 3));
    if (index % 2) memset(self->dense[2], 0, sizeof self->dense[2]);
    quantize(self);
    expect_nearest_codes(self);
    expect_small_errors(self);
    assert_int_equal(release_all(NULL), 0);
}

static TEST(every_code_type_rounds_to_nearest) {
    for (qk_type type = QK_UINT1; type <= QK_IQ4_NL; type++) {
        if (!qk_type_name(type)) continue;
        const qk_zeros zeros = qk_type_is_unsigned(type) ? QK_ZEROS_INT : QK_ZEROS_NONE;
        check_format((format){type, type % 2 ? QK_F16 : QK_F32, zeros, 0, 16 << type % 4, 1, 0}, type);
    }
}

static TEST(every_kind_of_scale_and_zero_fits_its_step) {
    static const format formats[] = {
        {QK_UINT4, QK_F16, QK_ZEROS_CONSTANT, 7, 32, 1, 0},
        {QK_UINT8, QK_BF16, QK_ZEROS_CONSTANT, 128, QK_WHOLE_ROW, 1, 0},
        {QK_INT3, QK_BF16, QK_ZEROS_INT, 0, 256, 1, 0},
        {QK_UINT4, QK_E4M3, QK_ZEROS_INT, 0, 64, 4, 0},
        {QK_UINT4, QK_F16, QK_ZEROS_FLOAT, 0, 64, 1, 0},
        {QK_INT8, QK_BF16, QK_ZEROS_FLOAT, 0, 128, 1, 2},
        {QK_UINT8, QK_BF16, QK_ZEROS_OFFSET, 0, 32, 1, 0},
        {QK_INT4, QK_F32, QK_ZEROS_OFFSET, 0, 128, 4, 0},
        {QK_UINT2, QK_F16, QK_ZEROS_OFFSET, 0, 16, 1, PARTS},
        {QK_E4M3, QK_F32, QK_ZEROS_NONE, 0, 128, 4, 0},
        {QK_INT8, QK_F32, QK_ZEROS_NONE, 0, QK_WHOLE_ROW, QK_ALL_CHANNELS, 0},
        {QK_UINT4, QK_F16, QK_ZEROS_INT, 0, QK_WHOLE_ROW, QK_ALL_CHANNELS, 1},
        {QK_INT4, QK_F16, QK_ZEROS_NONE, 0, QK_WHOLE_ROW, QK_ALL_CHANNELS, PARTS},
        {QK_UINT4, QK_F16, QK_ZEROS_INT, 0, QK_WHOLE_ROW, QK_ALL_CHANNELS, PARTS},
        {QK_UINT4, QK_F16, QK_ZEROS_FLOAT, 0, 64, 4, PARTS},
        {QK_UINT3, QK_F32, QK_ZEROS_OFFSET, 0, 32, 4, PARTS},
        {QK_E2M1, QK_E8M0, QK_ZEROS_NONE, 0, 32, 1, 0},
        {QK_E4M3, QK_E8M0, QK_ZEROS_NONE, 0, 32, 1, 1},
        {QK_E2M1, QK_E4M3, QK_ZEROS_NONE, 0, 16, 1, PARTS},
        {QK_E4M3, QK_E4M3, QK_ZEROS_NONE, 0, 16, 1, 2},
        {QK_E4M3, QK_TYPE_NONE, QK_ZEROS_NONE, 0, QK_WHOLE_ROW, 1, PARTS},
        {QK_INT5, QK_TYPE_NONE, QK_ZEROS_NONE, 0, QK_WHOLE_ROW, 1, 0},
        {QK_UINT5, QK_TYPE_NONE, QK_ZEROS_INT, 0, QK_WHOLE_ROW, QK_ALL_CHANNELS, 0},
        {QK_UINT2, QK_UINT4, QK_ZEROS_OFFSET, 0, 16, 1, 0},
        {QK_UINT3, QK_INT6, QK_ZEROS_CONSTANT, 4, 16, 1, 0},
        {QK_UINT4, QK_UINT6, QK_ZEROS_OFFSET, 0, 32, 1, 0},
        {QK_UINT6, QK_INT8, QK_ZEROS_CONSTANT, 32, 16, 1, 2},
        {QK_UINT5, QK_UINT6, QK_ZEROS_INT, 0, 128, 1, 0},
        {QK_IQ4_NL, QK_INT6, QK_ZEROS_NONE, 0, 32, 1, 0},
        {QK_NF4, QK_LUT8, QK_ZEROS_NONE, 0, 16, 1, 0},
        {QK_LUT4, QK_LUT8, QK_ZEROS_NONE, 0, 64, 1, 0},
    };
    for (size_t i = 0; i < QK_COUNT_OF(formats); i++) check_format(formats[i], i);
}

static TEST(nvfp4_has_its_usual_global_scales) {
    trial *self = new_trial((format){QK_E2M1, QK_E4M3, QK_ZEROS_NONE, 0, 16, 1, PARTS}, QK_BF16);
    self->dense[4][K - 1] = -21;
    memset(self->dense[5], 0, sizeof self->dense[5]);
    self->dense[6][0] = 42;
    quantize(self);
    const float expected[PARTS] = {21.0F / (6 * 448), 1, 42.0F / (6 * 448)};
    assert_memory_equal(self->host.global_scales, expected, sizeof expected);
}

static TEST(weights_that_fit_the_format_are_kept) {
    for (qk_zeros zeros = QK_ZEROS_CONSTANT; zeros <= QK_ZEROS_OFFSET; zeros++) {
        trial *self = new_trial((format){QK_UINT3, QK_F16, zeros, 3, 32, 1, 0}, QK_F32);
        for (int i = 0; i < N * K; i++) self->dense[i / K][i % K] = ldexp((i * 5 % 8 - 3) * (i % K >> 5 | 1), -6);
        quantize(self);
        double got[K];
        for (int row = 0; row < N; row++) {
            OK(qk_reference_row(self->problem, &self->host, row, got));
            assert_memory_equal(got, self->dense[row], sizeof got);
        }
    }
}

static TEST(nan_and_infinity_leave_their_neighbours_alone) {
    trial *self = new_trial((format){QK_INT4, QK_F16, QK_ZEROS_NONE, 0, 32, 1, 0}, QK_F16);
    memcpy(self->dense[0], (double[]){NAN, INFINITY, -INFINITY, 7}, sizeof(double[4]));
    quantize(self);
    double got[K];
    OK(qk_reference_row(self->problem, &self->host, 0, got));
    assert_true(got[0] == 0 && got[1] == 7 && got[2] == -8 && got[3] == 7);
}

#define REFUSED(change, status, message)                                                                               \
    do {                                                                                                               \
        qk_op_desc desc = desc_of(given);                                                                              \
        qk_source plain = self->device;                                                                                \
        struct {                                                                                                       \
            const void *at;                                                                                            \
            qk_type type;                                                                                              \
        } dense = {matrix, QK_F32};                                                                                    \
        change;                                                                                                        \
        expect_refusal(qk_quantize(new_op(&desc), dense.at, dense.type, &plain, rig.gpu.stream), status, message);     \
    } while (0)

static TEST(bad_requests_are_refused) {
    const format given = {QK_LUT2, QK_F16, QK_ZEROS_NONE, 0, 32, 1, PARTS};
    const trial *self = new_trial(given, QK_F32);
    const char *matrix = new_output(sizeof(float[N][K]));
    REFUSED(desc.flags = QK_OP_PAIR_TABLE, QK_ERR_UNSUPPORTED, "pair table");
    REFUSED(desc.flags = QK_OP_ACT_ORDER, QK_ERR_UNSUPPORTED, "act-order");
    REFUSED(plain.layout = QK_LAYOUT_ROWS, QK_ERR_UNSUPPORTED, "QK_LAYOUT_PLAIN");
    REFUSED(plain.scales = NULL, QK_ERR_NULL_POINTER, "scales is NULL");
    REFUSED(plain.table = NULL, QK_ERR_NULL_POINTER, "table is NULL");
    REFUSED(plain.part_rows = NULL, QK_ERR_SIZE, "part_rows");
    REFUSED(plain.codes = matrix, QK_ERR_UNSUPPORTED, "in place");
    REFUSED(dense.at = NULL, QK_ERR_NULL_POINTER, "dense is NULL");
    REFUSED(dense.at = matrix + 2, QK_ERR_MISALIGNED, "dense is");
    REFUSED(dense.type = QK_INT8, QK_ERR_UNSUPPORTED, "int8");
    REFUSED(dense.type = (qk_type)99, QK_ERR_ENUM, "type is 99");
    expect_refusal(qk_quantize(NULL, matrix, QK_F32, &self->device, rig.gpu.stream), QK_ERR_NULL_POINTER, "op is NULL");
    expect_refusal(qk_quantize(self->op, matrix, QK_F32, NULL, rig.gpu.stream), QK_ERR_NULL_POINTER, "plain is NULL");
}

int run_weight_tests(void) {
    const struct CMUnitTest tests[] = {RIG_TEST(every_code_type_rounds_to_nearest),
                                       RIG_TEST(every_kind_of_scale_and_zero_fits_its_step),
                                       RIG_TEST(nvfp4_has_its_usual_global_scales),
                                       RIG_TEST(weights_that_fit_the_format_are_kept),
                                       RIG_TEST(nan_and_infinity_leave_their_neighbours_alone),
                                       RIG_TEST(bad_requests_are_refused)};
    return cmocka_run_group_tests_name("weights", tests, NULL, NULL);
}
