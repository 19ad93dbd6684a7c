/* The reference against examples that were worked out apart from its code. */
#include "support.h"

#include "base/numbers.h"
#include "harness/formats.h"
#include "harness/layer.h"
#include "reference/product.h"
#include "reference/values.h"

#include <math.h>

enum { F16_HALF = 0x3800, F16_ONE = 0x3c00, F16_TWO = 0x4000, F16_MINUS_FOUR = 0xc400 };

static qk_problem problem_of(int64_t n, int64_t k, int64_t group_size, qk_zeros zeros) {
    qk_op_desc desc = qk_op_desc_for(n, k, QK_UINT4, QK_F16);
    desc.group_size = group_size;
    desc.zeros = zeros;
    qk_problem problem;
    OK(qk_problem_from_desc(&desc, &problem));
    return problem;
}

static void expect_weight(const qk_problem *problem, qk_source source, int64_t channel, int k, double expected) {
    double weights[256];
    OK(qk_reference_row(problem, &source, channel, weights));
    if (weights[k] != expected) FAIL("weight [%d,%d] is %g, not %g", (int)channel, k, weights[k], expected);
}

static TEST(plain_counts_low_bits_and_has_a_short_last_group) {
    const qk_problem problem = problem_of(2, 40, 32, QK_ZEROS_INT);
    const uint8_t codes[2][40] = {{[0] = 0xa3, [32] = 15}, {[31] = 9, [39] = 0x70}}, zeros[] = {1, 0xf0, 15, 4};
    const uint16_t scales[] = {F16_HALF, F16_ONE, F16_TWO, F16_MINUS_FOUR};
    const qk_source source = qk_source_for(QK_LAYOUT_PLAIN, codes, scales, zeros);
    expect_weight(&problem, source, 0, 0, (3 - 1) * 0.5);
    expect_weight(&problem, source, 0, 32, 15);
    expect_weight(&problem, source, 1, 31, (9 - 15) * 2);
    expect_weight(&problem, source, 1, 39, (0 - 4) * -4);
}

static TEST(gptq_packs_codes_along_k_and_may_be_unaligned) {
    const qk_problem problem = problem_of(2, 40, 32, QK_ZEROS_INT);
    const struct __attribute__((packed)) {
        char misalignment;
        uint32_t codes[5][2], zeros[2];
        uint16_t scales[2][2];
    } file = {0,
              {[0] = {0x76543210, 0xfedcba98}, [4] = {0x000000c0, 0x50000000}},
              {0x27, 0x93},
              {{F16_HALF, F16_ONE}, {F16_TWO, F16_MINUS_FOUR}}};
    const char *bytes = (const char *)&file;
    const qk_source source = qk_source_for(QK_LAYOUT_GPTQ, bytes + 1, bytes + 49, bytes + 41);
    expect_weight(&problem, source, 0, 6, (6 - 8) * 0.5);
    expect_weight(&problem, source, 1, 2, 10 - 3);
    expect_weight(&problem, source, 0, 33, (12 - 4) * 2);
    expect_weight(&problem, source, 1, 39, (5 - 10) * -4);
}

/* The zero points 0, 5 and 15, as each kind of writer stores them. */
static TEST(gptq_versions_differ_in_their_zeros) {
    const qk_problem problem = problem_of(3, 8, QK_WHOLE_ROW, QK_ZEROS_INT);
    const uint32_t codes[3] = {0};
    const uint16_t scales[] = {F16_ONE, F16_ONE, F16_ONE};
    const uint32_t stored[] = {
        [QK_LAYOUT_GPTQ] = 0xe4f, [QK_LAYOUT_GPTQ_V2] = 0xf50, [QK_LAYOUT_GPTQ_BORROW] = 0xeeeefe3f};
    for (qk_layout layout = QK_LAYOUT_GPTQ; layout <= QK_LAYOUT_GPTQ_BORROW; layout++) {
        const qk_source source = qk_source_for(layout, codes, scales, &stored[layout]);
        expect_weight(&problem, source, 0, 0, 0);
        expect_weight(&problem, source, 1, 0, -5);
        expect_weight(&problem, source, 2, 0, -15);
    }
}

static TEST(awq_interleaves_eight_channels) {
    const qk_problem problem = problem_of(10, 8, QK_WHOLE_ROW, QK_ZEROS_INT);
    /* At k = 3 the code is the channel's number, and the zero is always 15 less that number. */
    const uint32_t codes[8][2] = {[3] = {0x75316420, 0x00090008}}, zeros[] = {0x8ace9bdf, 0x00060007};
    uint16_t scales[10];
    for (int i = 0; i < 10; i++) scales[i] = F16_TWO;
    const qk_source source = qk_source_for(QK_LAYOUT_AWQ, codes, scales, zeros);
    for (int channel = 0; channel < 10; channel++) {
        expect_weight(&problem, source, channel, 3, (channel - (15 - channel)) * 2);
        expect_weight(&problem, source, channel, 4, (channel - 15) * 2);
    }
}

static TEST(codes_have_their_published_values) {
    const struct {
        qk_type type;
        uint32_t bits;
        double value;
    } codes[] = {{QK_UINT3, 0xfd, 5},    {QK_INT3, 4, -4},           {QK_INT8, 0xff, -1},      {QK_INT1, 0, -1},
                 {QK_TERNARY, 2, 1},     {QK_E4M3, 0x7e, 448},       {QK_E4M3, 0x81, -0x1p-9}, {QK_E5M2, 0x7b, 57344},
                 {QK_E5M2, 1, 0x1p-16},  {QK_E5M2, 0xfc, -INFINITY}, {QK_E2M3, 31, 7.5},       {QK_E2M3, 33, -0.125},
                 {QK_E3M2, 31, 28},      {QK_E3M2, 1, 0.0625},       {QK_E2M1, 5, 3},          {QK_E2M1, 9, -0.5},
                 {QK_E8M0, 0, 0x1p-127}, {QK_E8M0, 130, 8},          {QK_NF4, 7, 0},           {QK_IQ4_NL, 15, 113}};
    for (size_t i = 0; i < QK_COUNT_OF(codes); i++)
        if (qk_value_of(codes[i].type, codes[i].bits) != codes[i].value) FAIL("code %zu is not %g", i, codes[i].value);
    assert_true(isnan(qk_value_of(QK_E4M3, 0xff)) && isnan(qk_value_of(QK_E8M0, 255)));
    for (uint32_t bits = 0; bits < 255; bits++)
        if (bits != 0x7f) assert_int_equal(qk_nearest_bits(QK_E4M3, qk_value_of(QK_E4M3, bits)), bits);
}

static qk_problem problem_in(qk_format format, int64_t n, int64_t k) {
    const qk_op_desc desc = qk_format_desc(&format, n, k);
    qk_problem problem;
    OK(qk_problem_from_desc(&desc, &problem));
    return problem;
}

/* The code at k = 10 is 5. */
static TEST(three_bit_codes_straddle_words_unless_padded) {
    const qk_problem problem =
        problem_in((qk_format){.weight = QK_UINT3, .group_size = 16, .scale_type = QK_TYPE_NONE}, 2, 16);
    const uint32_t rows[] = {0, 0, 0x40000000, 1}, columns[] = {0, 0x40000000, 0, 1}, padded[] = {0, 0, 0xc0000000, 5};
    const uint8_t bytes[12] = {[9] = 0x40, [10] = 1};
    expect_weight(&problem, qk_source_for(QK_LAYOUT_COMPRESSED_TENSORS, rows, NULL, NULL), 1, 10, 5);
    expect_weight(&problem, qk_source_for(QK_LAYOUT_COLUMNS, columns, NULL, NULL), 1, 10, 5);
    expect_weight(&problem, qk_source_for(QK_LAYOUT_COMPRESSED_TENSORS_PADDED, padded, NULL, NULL), 1, 10, 5);
    expect_weight(&problem, qk_source_for(QK_LAYOUT_ROWS, bytes, NULL, NULL), 1, 10, 5);
}

/* Weight 163 is in group 5, whose scale is 0x23 and whose offset is 0x19. */
static TEST(q4_k_joins_the_pieces_of_its_scales) {
    const qk_problem problem = problem_in((qk_format){.layout = QK_LAYOUT_GGUF_Q4_K}, 1, 256);
    const uint8_t block[144] = {
        [1] = F16_HALF >> 8, [3] = F16_TWO >> 8, [5] = 0x80, [9] = 0x40, [13] = 0x93, [83] = 0x70};
    expect_weight(&problem, qk_source_for(QK_LAYOUT_GGUF_Q4_K, block, NULL, NULL), 0, 163, 0.5 * 0x23 * 7 - 2 * 0x19);
}

/* The product's 2^-24 is rounded away before the offset takes away its 1. */
static TEST(bitsandbytes_rounds_each_step_of_a_scale) {
    const qk_problem problem = problem_in(*qk_find_format(qk_named_formats, "bnb-nf4"), 1, 8);
    const uint8_t codes[4] = {0xf0}, scale = 3;
    const float table[256] = {[3] = 1 + 0x1p-12F}, super_scale = 1 + 0x1p-12F;
    qk_source source = qk_source_for(QK_LAYOUT_BITSANDBYTES, codes, &scale, NULL);
    source.scale_table = table;
    source.super_scales = &super_scale;
    source.scale_offset = -1;
    expect_weight(&problem, source, 0, 0, 0x1p-11);
    expect_weight(&problem, source, 0, 1, -0x1p-11);
}

static TEST(gates_have_their_published_values) {
    const double at_one[] = {
        [QK_GATE_SILU] = 0.7310585786, [QK_GATE_GELU] = 0.8413447461, [QK_GATE_GELU_TANH] = 0.8411919906};
    const qk_epilogue epilogue = {.sums = {{4, 0}, {2, 0}}, .scalar = 0.5, .biases = {-1, 2}, .residual = 10};
    for (qk_gate gate = QK_GATE_SILU; gate <= QK_GATE_GELU_TANH; gate++) {
        const qk_problem problem =
            problem_in((qk_format){.weight = QK_INT8, .group_size = 32, .output = QK_F32, .gate = gate}, 2, 8);
        const qk_expected y = qk_reference_output(&problem, &epilogue);
        assert_true(fabs(y.value - (3 * at_one[gate] + 10)) < 1e-9 && y.bound < 1e-5);
    }
}

static TEST(the_clamped_gate_cuts_both_inputs_at_seven) {
    const qk_problem problem =
        problem_in((qk_format){.weight = QK_INT8, .group_size = 32, .output = QK_F32, .gate = QK_GATE_CLAMPED}, 2, 8);
    const double rows[][3] = {
        {1, 3, 3.383183064}, {9, 9, 55.99962503}, {9, -9, -41.99971877}, {-9, 0, -2.003177987e-06}};
    for (size_t i = 0; i < QK_COUNT_OF(rows); i++) {
        const qk_epilogue epilogue = {.sums = {{rows[i][0], 0}, {rows[i][1], 0}}, .scalar = 1};
        assert_true(fabs(qk_reference_output(&problem, &epilogue).value / rows[i][2] - 1) < 1e-8);
    }
}

static TEST(a_product_adds_the_bias_and_its_bound_is_about_one_rounding) {
    const qk_problem problem = problem_of(1, 8, QK_WHOLE_ROW, QK_ZEROS_CONSTANT);
    const uint8_t codes[] = {9, 10, 11, 8, 8, 8, 8, 0};
    const uint16_t scale = F16_HALF;
    const qk_source source = qk_source_for(QK_LAYOUT_PLAIN, codes, &scale, NULL);
    const double x[2][8] = {{2, 3, 4}, {[7] = -1}};
    qk_expected column[2];
    OK(qk_reference_sums(&problem, &source, 0, x[0], 2, column));
    for (int i = 0; i < 2; i++)
        column[i] = qk_reference_output(&problem, &(qk_epilogue){.sums = {column[i]}, .scalar = 1, .biases = {0.25}});
    assert_true(column[0].value == 1 + 3 + 6 + 0.25 && column[1].value == 4 + 0.25);
    assert_true(column[0].bound > 10.25 * 0x1p-11 && column[0].bound < 10.25 * 0x1.1p-11);
}

static TEST(bad_requests_are_refused) {
    const qk_problem problem = problem_of(1, 8, QK_WHOLE_ROW, QK_ZEROS_INT);
    const uint8_t bytes[8] = {0};
    double weights[8];
    qk_source source = qk_source_for(QK_LAYOUT_PLAIN, bytes, bytes, NULL);
    assert_int_equal(qk_reference_row(&problem, &source, 0, weights), QK_ERR_NULL_POINTER);
    source.zeros = bytes;
    assert_int_equal(qk_reference_row(&problem, &source, 1, weights), QK_ERR_SIZE);
    source.layout = (qk_layout)99;
    assert_int_equal(qk_reference_row(&problem, &source, 0, weights), QK_ERR_ENUM);
}

static TEST(a_converted_layer_has_the_same_weights) {
    const qk_problem problem = problem_of(19, 56, 32, QK_ZEROS_INT);
    qk_layer plain, converted;
    OK(qk_layer_random(&problem, QK_LAYOUT_PLAIN, QK_VALUES_RANDOM, 1, &plain));
    const qk_source source = qk_layer_source(&plain);
    for (qk_layout layout = QK_LAYOUT_GPTQ; layout < QK_LAYOUT_BITSANDBYTES; layout++) {
        OK(qk_layer_convert(&plain, layout, &converted));
        for (int64_t channel = 0; channel < problem.n; channel++) {
            double weights[56];
            OK(qk_reference_row(&problem, &source, channel, weights));
            for (int k = 0; k < 56; k++) expect_weight(&problem, qk_layer_source(&converted), channel, k, weights[k]);
        }
        qk_layer_free(&converted);
    }
    qk_layer_free(&plain);
}

static TEST(the_quantiser_is_within_half_a_step) {
    enum { K = 56 };
    float dense[K];
    for (int k = 0; k < K; k++) dense[k] = sinf((float)k) + 0.25F;
    for (qk_zeros zeros = QK_ZEROS_CONSTANT; zeros <= QK_ZEROS_INT; zeros++) {
        const qk_problem problem = problem_of(1, K, 32, zeros);
        qk_layer layer;
        OK(qk_layer_quantise(&problem, dense, &layer));
        const qk_source source = qk_layer_source(&layer);
        double weights[K];
        OK(qk_reference_row(&problem, &source, 0, weights));
        for (size_t k = 0; k < K; k++) {
            const double step = qk_load_float(QK_F16, layer.scales, k / 32);
            assert_true(step < 1.26 / 7 && fabs(weights[k] - dense[k]) <= step / 2);
        }
        qk_layer_free(&layer);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(plain_counts_low_bits_and_has_a_short_last_group),
                                       cmocka_unit_test(gptq_packs_codes_along_k_and_may_be_unaligned),
                                       cmocka_unit_test(gptq_versions_differ_in_their_zeros),
                                       cmocka_unit_test(awq_interleaves_eight_channels),
                                       cmocka_unit_test(a_product_adds_the_bias_and_its_bound_is_about_one_rounding),
                                       cmocka_unit_test(codes_have_their_published_values),
                                       cmocka_unit_test(three_bit_codes_straddle_words_unless_padded),
                                       cmocka_unit_test(q4_k_joins_the_pieces_of_its_scales),
                                       cmocka_unit_test(bitsandbytes_rounds_each_step_of_a_scale),
                                       cmocka_unit_test(gates_have_their_published_values),
                                       cmocka_unit_test(the_clamped_gate_cuts_both_inputs_at_seven),
                                       cmocka_unit_test(bad_requests_are_refused),
                                       cmocka_unit_test(a_converted_layer_has_the_same_weights),
                                       cmocka_unit_test(the_quantiser_is_within_half_a_step)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
