/* What can be known of the formats without a device: their sizes, and what is refused. */
#include "tests/support.h"

#include "harness/formats.h"
#include "harness/tensors.h"
#include "problem/packed.h"

static qk_context *context;

static size_t size_of_an_op(const qk_problem *problem) {
    qk_op *op = NULL;
    OK(qk_op_create(context, problem, &op));
    const size_t size = qk_packed_size(op);
    qk_op_destroy(op);
    return size;
}

/* For thousands of formats, whose ops would be slow to plan. */
static size_t size_of_a_packing(const qk_problem *problem) { return (size_t)qk_packing_of(problem).bytes; }

static bool is_compact(const qk_format *format, size_t (*packed_size)(const qk_problem *)) {
    for (int layer = 0; layer < QK_MODEL_LAYERS; layer++) {
        const qk_op_desc desc = qk_format_desc(format, qk_llama3_8b[layer][0], qk_llama3_8b[layer][1]);
        qk_problem problem;
        qk_source_sizes sizes;
        OK(qk_problem_from_desc(&desc, &problem));
        OK(qk_source_sizes_of(&problem, format->layout, &sizes));
        const double ratio = (double)packed_size(&problem) / (double)qk_checkpoint_bytes(&problem, &sizes);
        if (ratio <= 1.05) continue;
        char flags[QK_FLAGS_TEXT_BYTES];
        qk_flags_of(&problem, format->layout, flags);
        print_error("%.3f times the checkpoint's bytes: %s\n", ratio, flags);
        return false;
    }
    return true;
}

static TEST(packed_weights_are_hardly_larger_than_checkpoints) {
    int large = 0;
    for (int i = 0; qk_family(i); i++) large += !is_compact(qk_family(i), size_of_an_op);
    for (const qk_format *format = qk_named_formats; format->name; format++)
        large += !is_compact(format, size_of_an_op);
    assert_int_equal(large, 0);
}

/* Takes the next digit of *index, in the base `count`. */
static size_t next_digit(size_t *index, size_t count) {
    const size_t digit = *index % count;
    *index /= count;
    return digit;
}

#define PICK(choices, index) (choices)[next_digit(index, QK_COUNT_OF(choices))]

/* False past the last. Most are refused. */
static bool nth_format(size_t index, qk_format *format) {
    static const qk_type weights[] = {QK_UINT1, QK_UINT2, QK_UINT3, QK_UINT4, QK_UINT5, QK_UINT6,
                                      QK_UINT7, QK_UINT8, QK_LUT1,  QK_LUT4,  QK_LUT8};
    static const qk_type scales[] = {QK_F16,   QK_BF16,  QK_F32,  QK_E4M3, QK_E8M0, QK_TYPE_NONE,
                                     QK_UINT4, QK_UINT6, QK_INT6, QK_INT8, QK_LUT8};
    static const qk_zeros zeros[] = {QK_ZEROS_NONE, QK_ZEROS_INT, QK_ZEROS_FLOAT, QK_ZEROS_OFFSET};
    static const int64_t sizes[] = {16, 32, 64, 128, 256, 384, 512, 1024, 2048, QK_WHOLE_ROW};
    static const int64_t channels[] = {1, 2, 128, QK_ALL_CHANNELS};
    *format = (qk_format){.layout = QK_LAYOUT_ROWS};
    format->weight = PICK(weights, &index);
    format->scale_type = PICK(scales, &index);
    format->zeros = PICK(zeros, &index);
    format->group_size = PICK(sizes, &index);
    format->group_channels = PICK(channels, &index);
    format->global_scales = (int64_t)next_digit(&index, 2);
    /* Act-order pads a short last group to a whole one. */
    if (next_digit(&index, 2) && format->group_size != 384) format->flags = QK_OP_ACT_ORDER;
    return index == 0;
}

static TEST(no_combination_packs_much_larger) {
    int valid = 0, large = 0;
    qk_format format;
    for (size_t i = 0; nth_format(i, &format); i++) {
        const qk_op_desc desc = qk_format_desc(&format, 4096, 14336);
        qk_problem problem;
        if (qk_problem_from_desc(&desc, &problem) != QK_OK) continue;
        valid++;
        large += !is_compact(&format, size_of_a_packing);
    }
    assert_true(valid > 10000);
    assert_int_equal(large, 0);
}

#define LAYER(weight_, group_size_) .weight = (weight_), .group_size = (group_size_)

/* Each name is a part of the message: the field at fault, or the nearest thing that works. */
static const qk_format meaningless[] = {
    {"weight cannot be f16", LAYER(QK_F16, 128)},
    {"weight cannot be e8m0", LAYER(QK_E8M0, 128)},
    {"activation cannot be e5m2: use f16, bf16, int8 or e4m3", LAYER(QK_UINT4, 128), .activation = QK_E5M2},
    {"scale_type cannot be e2m1", LAYER(QK_UINT4, 128), .scale_type = QK_E2M1},
    {"output cannot be int8", LAYER(QK_UINT4, 128), .output = QK_INT8},
    {"group_size is 48: use 16, 32, 64", LAYER(QK_UINT4, 48)},
    {"zeros cannot go with weight e4m3: use none", LAYER(QK_E4M3, 128), .zeros = QK_ZEROS_INT},
    {"zeros cannot go with weight nf4", LAYER(QK_NF4, 64), .zeros = QK_ZEROS_CONSTANT, .zero = 1},
    {"zeros cannot go with weight ternary", LAYER(QK_TERNARY, 64), .zeros = QK_ZEROS_FLOAT},
    {"scale_type e8m0: use f16, bf16 or f32", LAYER(QK_UINT4, 32), .scale_type = QK_E8M0, .zeros = QK_ZEROS_OFFSET},
    {"scale_type uint6", LAYER(QK_UINT4, 32), .scale_type = QK_UINT6, .zeros = QK_ZEROS_FLOAT},
    {"scale_type none: use a constant zero", LAYER(QK_UINT4, 128), .scale_type = QK_TYPE_NONE, .zeros = QK_ZEROS_INT,
     .group_channels = QK_ALL_CHANNELS},
    {"scale_type none: use a constant zero", LAYER(QK_UINT4, QK_WHOLE_ROW), .scale_type = QK_TYPE_NONE,
     .zeros = QK_ZEROS_INT},
    {"group_channels is 128", LAYER(QK_UINT4, 32), .scale_type = QK_LUT8, .group_channels = 128},
    {"two-level scales: use scale_type f32", LAYER(QK_UINT4, 32), .scale_type = QK_INT8, .flags = QK_OP_ACT_ORDER},
    {"group_size must be 16, 32, 64 or 128", LAYER(QK_UINT4, 256), .scale_type = QK_INT6},
    {"weight lut8: use lut1", LAYER(QK_LUT8, 128), .flags = QK_OP_PAIR_TABLE},
    {"use a plain table", LAYER(QK_LUT2, 128), .flags = QK_OP_PAIR_TABLE | QK_OP_ACT_ORDER},
    {"x_scales cannot go with activation f16", LAYER(QK_INT8, 128), .x_scales = QK_X_SCALES_TOKEN},
    {"group_size is 16", LAYER(QK_INT4, 16), .activation = QK_INT8},
    {"group_size is 16", LAYER(QK_E2M1, 16), .activation = QK_E4M3},
    {"weight e4m3 cannot go with int8", LAYER(QK_E4M3, 128), .activation = QK_INT8},
    {"weight lut4 cannot go with int8", LAYER(QK_LUT4, 128), .activation = QK_INT8},
    {"use a constant zero of 128", LAYER(QK_UINT8, 128), .activation = QK_INT8, .zeros = QK_ZEROS_INT},
    {"weight int8 cannot go with e4m3", LAYER(QK_INT8, 128), .activation = QK_E4M3},
    {"use a constant zero, or activation int8", LAYER(QK_UINT4, 128), .activation = QK_E4M3, .zeros = QK_ZEROS_INT},
    {"use integer zeros", LAYER(QK_UINT4, 128), .activation = QK_INT8, .zeros = QK_ZEROS_FLOAT},
    {"use a constant zero", LAYER(QK_UINT8, 128), .activation = QK_INT8, .zeros = QK_ZEROS_FLOAT},
    {"use a constant zero, or activation f16", LAYER(QK_UINT4, 128), .activation = QK_E4M3, .zeros = QK_ZEROS_OFFSET},
    {"use a scale for each token", LAYER(QK_INT4, 128), .activation = QK_INT8, .x_scales = QK_X_SCALES_BLOCK,
     .flags = QK_OP_ACT_ORDER},
    {"need a gate", LAYER(QK_UINT4, 128), .flags = QK_OP_GATE_INTERLEAVED},
    {"output int32", LAYER(QK_INT8, 128), .activation = QK_INT8, .output = QK_INT32},
    {"output int32", LAYER(QK_INT8, 128), .scale_type = QK_TYPE_NONE, .output = QK_INT32},
    {"needs f16 activations", LAYER(QK_INT8, 128), .activation = QK_INT8, .flags = QK_OP_F16_ACCUMULATE},
    {"use fp32 accumulation", LAYER(QK_E2M1, 16), .global_scales = 1, .flags = QK_OP_F16_ACCUMULATE},
};

static void expect_refusal(qk_op_desc desc, qk_status status, const char *words) {
    qk_op *op = NULL;
    EXPECT_ERROR(qk_op_create(context, &desc, &op), status, words);
    assert_null(op);
}

static TEST(meaningless_combinations_are_refused) {
    for (size_t i = 0; i < QK_COUNT_OF(meaningless); i++)
        expect_refusal(qk_format_desc(&meaningless[i], 256, 1024), QK_ERR_UNSUPPORTED, meaningless[i].name);
    expect_refusal(qk_format_desc(&(qk_format){LAYER(QK_UINT4, 128), .gate = QK_GATE_SILU}, 255, 1024),
                   QK_ERR_UNSUPPORTED, "n is 255");
    expect_refusal(qk_format_desc(&(qk_format){LAYER(QK_INT8, QK_WHOLE_ROW), .activation = QK_INT8}, 8, 1 << 17),
                   QK_ERR_UNSUPPORTED, "overflow int32");
}

static TEST(values_out_of_range_are_refused) {
    static const qk_format wrong[] = {
        {"zero is 8, but uint3 codes run from 0 to 7", LAYER(QK_UINT3, 128), .zeros = QK_ZEROS_CONSTANT, .zero = 8},
        {"zero is -9", LAYER(QK_INT4, 128), .zeros = QK_ZEROS_CONSTANT, .zero = -9},
        {"group_channels is -2", LAYER(QK_UINT4, 128), .group_channels = -2},
        {"global_scales is 9", LAYER(QK_UINT4, 128), .global_scales = 9}};
    for (size_t i = 0; i < QK_COUNT_OF(wrong); i++)
        expect_refusal(qk_format_desc(&wrong[i], 256, 1024), QK_ERR_SIZE, wrong[i].name);
    qk_op_desc desc = qk_op_desc_for(256, 1024, QK_UINT4, QK_F16);
    desc.group_count = 9;
    expect_refusal(desc, QK_ERR_SIZE, "only act-order");
    desc.flags = QK_OP_ACT_ORDER;
    desc.group_count = 7;
    expect_refusal(desc, QK_ERR_SIZE, "group_count is 7");
    desc.group_size = QK_WHOLE_ROW;
    expect_refusal(desc, QK_ERR_SIZE, "a whole row is one group");
}

static void expect_layout_refusal(const qk_format *format, int64_t k, qk_layout layout, const char *words) {
    const qk_op_desc desc = qk_format_desc(format, 16, k);
    qk_problem problem;
    qk_source_sizes sizes;
    OK(qk_problem_from_desc(&desc, &problem));
    EXPECT_ERROR(qk_source_sizes_of(&problem, layout, &sizes), QK_ERR_UNSUPPORTED, words);
}

static TEST(layouts_refuse_what_they_cannot_hold) {
    const qk_format three_bits = {LAYER(QK_UINT3, 32)}, *q4_k = qk_find_format(qk_named_formats, "q4_k");
    expect_layout_refusal(&three_bits, 256, QK_LAYOUT_AWQ, "QK_LAYOUT_AWQ cannot hold codes of 3 bits");
    expect_layout_refusal(&three_bits, 256, QK_LAYOUT_GPTQ_BORROW, "3 bits: use QK_LAYOUT_GPTQ");
    expect_layout_refusal(&(qk_format){LAYER(QK_UINT4, 32), .zeros = QK_ZEROS_INT}, 256, QK_LAYOUT_BITSANDBYTES,
                          "zeros");
    expect_layout_refusal(q4_k, 256, QK_LAYOUT_GGUF_Q5_K, "qk_op_desc_set_gguf");
    expect_layout_refusal(q4_k, 384, QK_LAYOUT_GGUF_Q4_K, "whole blocks of 256");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packed_weights_are_hardly_larger_than_checkpoints),
        cmocka_unit_test(no_combination_packs_much_larger), cmocka_unit_test(meaningless_combinations_are_refused),
        cmocka_unit_test(values_out_of_range_are_refused), cmocka_unit_test(layouts_refuse_what_they_cannot_hold)};
    qk_context_desc desc = qk_context_desc_default();
    desc.target = "sm_90a";
    desc.cache_path = "";
    if (qk_context_create(&desc, &context) != QK_OK) return EXIT_FAILURE;
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    qk_context_destroy(context);
    return failed;
}
