/* Every code and every scale byte, through qk_unpack, qk_dequantize and one-hot products. */
#include "cases.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "reference/values.h"

#include <math.h>

enum { K = 128, NOT_FINITE_ROWS = 8 };

static bool is_finite_code(qk_type type, uint32_t code) { return isfinite(qk_value_of(type, code)); }

static bool has_pairs(const qk_op_desc *desc) { return desc->flags & QK_OP_PAIR_TABLE; }

static int64_t finite_rows(const qk_op_desc *desc) {
    return qk_max(16, 1 << (qk_type_bits(desc->weight) * (has_pairs(desc) ? 2 : 1)));
}

/* Each k meets every code, or each even k every pair, in some row. A code that is not finite would spoil its whole row,
 * so those get a row each at the end. Scales are 1, and no two entries of a table are equal. */
static void list_codes(qk_layer *layer) {
    const qk_problem *problem = &layer->problem;
    const qk_field_view codes = qk_layer_view(layer, QK_FIELD_CODE), scales = qk_layer_view(layer, QK_FIELD_SCALE);
    for (int64_t i = 0; i < problem->n * K; i++) {
        const int64_t row = i / K, k = i % K;
        const uint32_t code =
            (uint32_t)(has_pairs(problem) ? (row + k / 2 * 37) >> (k % 2 * codes.bits) : row + 37 * k);
        qk_write_field(&codes, row, k, is_finite_code(problem->weight, code) ? code : 0);
    }
    for (uint32_t code = 0, row = 0; code < 1U << codes.bits; code++)
        if (!is_finite_code(problem->weight, code))
            qk_write_field(&codes, finite_rows(problem) + row++, code % K, code);
    for (int64_t i = 0; i < problem->n * problem->group_count; i++)
        qk_write_field(&scales, i / problem->group_count, i % problem->group_count,
                       qk_nearest_bits(problem->scale_type, 1));
    const int entries = has_pairs(problem) ? 2 << 2 * codes.bits : 1 << codes.bits;
    for (int i = 0; i < entries && layer->table; i++) layer->table[i] = (float)(2 * i - entries) / 8;
}

/* Unsigned codes have integer zeros where the activations allow it. */
static bool describe_codes(qk_type type, uint64_t flags, qk_type activation, qk_op_desc *desc) {
    qk_problem problem;
    *desc = qk_op_desc_for(0, K, type, activation);
    desc->flags = flags;
    desc->n = finite_rows(desc) + NOT_FINITE_ROWS;
    desc->group_size = 64;
    desc->scale_type = QK_F16;
    desc->output = QK_F32;
    if (qk_type_is_unsigned(type) && !qk_has_8_bit_x(desc)) desc->zeros = QK_ZEROS_INT;
    return qk_type_name(type) && qk_problem_from_desc(desc, &problem) == QK_OK;
}

static layer_case one_hot_case(qk_op_desc desc, void (*edit)(qk_layer *)) {
    return (layer_case){.desc = desc,
                        .trial.inputs = {.one_hot_every = 1, .not_finite = true},
                        .tokens = {desc.k},
                        .tiling = 3,
                        .unpack = is_last_backend(),
                        .edit = edit};
}

/* The loops share their decoders, so the simulator gives each decoder to one of them, where there are two. */
static bool is_this_loops_turn(int turn) {
    return suite.large || !suite.has_two_loops || turn % 2 == is_last_backend();
}

static const qk_type activations[] = {QK_F16, QK_BF16, QK_INT8, QK_E4M3};

/* 29 types, of which 4 may be pair tables, go with each 16-bit activation; 17 with int8, and 11 with e4m3. */
enum { DECODERS = 2 * (29 + 4) + 17 + 11 };

TEST(every_code) {
    int count = 0;
    for (qk_type type = QK_UINT1; type <= QK_IQ4_NL; type++) {
        for (int i = 0; i < 2 * (int)QK_COUNT_OF(activations); i++) {
            qk_op_desc desc;
            if (!qk_type_name(type) || !describe_codes(type, i % 2 ? QK_OP_PAIR_TABLE : 0, activations[i / 2], &desc))
                continue;
            layer_case listed = one_hot_case(desc, list_codes);
            listed.only_exact = true;
            if (!is_this_loops_turn((int)type + i / 2)) listed.tokens[0] = 0;
            if (listed.tokens[0] || listed.unpack) add_case(listed);
            count++;
        }
    }
    assert_int_equal(count, DECODERS);
    expect_cases();
}

/* With e4m3 activations a nibble's sign is found apart from its size, and by its top bit only if the zero is 8. */
TEST(signs_around_other_zeros) {
    const int zeros[] = {0, 1, 7, 9, 15};
    for (int i = 0; i < (int)QK_COUNT_OF(zeros); i++) {
        qk_op_desc desc;
        assert_true(describe_codes(QK_UINT4, 0, QK_E4M3, &desc));
        desc.zero = zeros[i];
        layer_case listed = one_hot_case(desc, list_codes);
        listed.only_exact = true;
        if (is_this_loops_turn(i)) add_case(listed);
    }
    expect_cases();
}

/* Each pair of channels has its own pair of zeros, and meets every pair of codes along K. */
static void list_codes_and_zeros(qk_layer *layer) {
    const qk_problem *problem = &layer->problem;
    const qk_field_view codes = qk_layer_view(layer, QK_FIELD_CODE), zeros = qk_layer_view(layer, QK_FIELD_ZERO);
    const uint32_t mask = (1U << codes.bits) - 1;
    for (int64_t row = 0; row < problem->n; row++) {
        const int64_t shift = row % 2 * codes.bits;
        for (int64_t k = 0; k < problem->k; k++)
            qk_write_field(&codes, row, k, (uint32_t)((k + row / 2) >> shift) & mask);
        for (int64_t group = 0; group < problem->group_count; group++)
            qk_write_field(&zeros, row, group, (uint32_t)(row / 2 >> shift) & mask);
    }
}

static bool is_low(const qk_problem *problem, const qk_tiling *tiling) {
    (void)problem;
    return is_thorough() ? tiling->tokens <= 32 : tiling->tokens == 16 && tiling->n_warps <= 4;
}

/* Low tiles decode a byte of two channels' codes together. */
TEST(neighbouring_codes_and_zeros) {
    const qk_format formats[] = {{QK_FORMAT(UINT2, 16, F16, INT), .output = QK_F32},
                                 {QK_FORMAT(UINT4, 128, F16, INT), .output = QK_F32}};
    for (size_t i = 0; i < QK_COUNT_OF(formats); i++) {
        layer_case listed = one_hot_case(qk_format_desc(&formats[i], 2 << 2 * qk_type_bits(formats[i].weight), 256),
                                         list_codes_and_zeros);
        listed.only_exact = true;
        listed.unpack = false;
        add_for_tilings(listed, is_low);
    }
    expect_cases();
}

/* N and K end inside a word of the layouts that pack along them. */
TEST(every_code_in_every_layout) {
    for (qk_type type = QK_UINT1; type <= QK_IQ4_NL && is_last_backend(); type++) {
        layer_case laid = {.only_random = true, .unpack = true};
        if (!qk_type_name(type) || !describe_codes(type, 0, QK_F16, &laid.desc)) continue;
        laid.desc.n = sized(43, 331);
        laid.desc.k = 168;
        qk_problem problem;
        qk_layout layouts[QK_MAX_LAYOUTS];
        OK(qk_problem_from_desc(&laid.desc, &problem));
        for (int i = qk_layouts_of(&problem, layouts); i-- > 0;) {
            laid.layout = layouts[i];
            add_case(laid);
        }
    }
    expect_cases();
}

/* A row for each byte. Under the two largest e8m0 scales, only codes up to 1 give weights that fp32 holds. */
static void list_scales(qk_layer *layer) {
    const qk_problem *problem = &layer->problem;
    for (int64_t i = 0; i < problem->n * problem->group_count; i++)
        layer->scales[i] = (uint8_t)(i / problem->group_count);
    for (int64_t i = 253 * problem->k; problem->scale_type == QK_E8M0 && i < 255 * problem->k; i++)
        layer->codes[i] &= 0xa;
}

static layer_case scales_case(qk_type scale_type, qk_type activation) {
    const qk_format format = {
        .weight = QK_E2M1, .group_size = 32, .scale_type = scale_type, .output = QK_F32, .activation = activation};
    layer_case listed = one_hot_case(qk_format_desc(&format, 256, 64), list_scales);
    listed.only_random = true;
    /* So that the largest weights stay finite. */
    listed.trial.inputs.ones = true;
    return listed;
}

TEST(every_scale_byte) {
    const qk_type types[] = {QK_E4M3, QK_E8M0, QK_UINT4, QK_UINT6, QK_INT6, QK_INT8, QK_LUT8};
    for (int i = 0; i < 3 * (int)QK_COUNT_OF(types); i++) {
        layer_case listed = scales_case(types[i / 3], (qk_type[]){QK_F16, QK_BF16, QK_E4M3}[i % 3]);
        if (!is_this_loops_turn(i)) listed.tokens[0] = 0;
        add_case(listed);
    }
    expect_cases();
}

/* Targets below sm_89 have a decoder of their own for these, and cannot run all of the tests above. */
TEST(e4m3_codes_and_scales) {
    for (qk_type activation = QK_F16; activation <= QK_BF16; activation++) {
        qk_op_desc desc;
        assert_true(describe_codes(QK_E4M3, 0, activation, &desc));
        layer_case codes = one_hot_case(desc, list_codes), scales = scales_case(QK_E4M3, activation);
        codes.only_exact = true;
        add_case(codes);
        add_case(scales);
    }
    expect_cases();
}
