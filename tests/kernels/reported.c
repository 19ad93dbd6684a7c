/* Layers that engines use, and on which other libraries have failed. */
#include "cases.h"

#include "reference/values.h"
#include "tests/support.h"

static void add_shape(const qk_format *format, int64_t n, int64_t k) {
    layer_case shape = case_of(format, n, k);
    memcpy(shape.tokens, (int64_t[]){2, sized(0, 130), 0}, 3 * sizeof(int64_t));
    add_case(shape);
}

TEST(reported_formats) {
    qk_format mxfp4 = *qk_find_format(qk_named_formats, "mxfp4");
    mxfp4.activation = QK_BF16;
    const qk_format fp8 = {.weight = QK_E4M3, .group_size = QK_WHOLE_ROW, .scale_type = QK_F32};
    add_shape(&(qk_format){.weight = QK_UINT4, .group_size = 64, .zeros = QK_ZEROS_INT, .activation = QK_BF16},
              sized(64, 1024), 8256);
    add_shape(&fp8, 464, 232); /* shards of experts */
    add_shape(&fp8, 8, 4096);
    add_shape(&mxfp4, sized(96, 2880), 2880);                           /* gpt-oss */
    add_shape(qk_find_format(qk_named_formats, "fp8-block"), 320, 256); /* a shard that ends inside a block */
    add_shape(&(qk_format){.weight = QK_UINT2, .group_size = 128, .zeros = QK_ZEROS_INT}, 3072, 256);

    /* A quarter of K, with uneven parts of the groups of the whole; and a shard that is shorter than one group. */
    for (int64_t k = 24; k <= 1024; k += 1000) {
        layer_case shard = case_of(&(qk_format){.layout = QK_LAYOUT_GPTQ,
                                                .weight = QK_UINT4,
                                                .group_size = 32,
                                                .zeros = QK_ZEROS_INT,
                                                .flags = QK_OP_ACT_ORDER},
                                   sized(40, 4096), k);
        shard.desc.group_count = 4096 / 32;
        shard.tokens[0] = 2;
        shard.unpack = true;
        add_case(shard);
    }
    expect_cases();
}

static void fill_field(qk_layer *layer, qk_field field, double value) {
    const qk_field_view view = qk_layer_view(layer, field);
    const uint32_t bits = qk_nearest_bits(view.shape.type, value);
    for (int64_t i = 0; i < view.shape.rows * view.shape.columns; i++)
        qk_write_field(&view, i / view.shape.columns, i % view.shape.columns, bits);
}

static void make_ones(qk_layer *layer) { fill_field(layer, QK_FIELD_CODE, 1); }

static void make_largest_nvfp4(qk_layer *layer) {
    fill_field(layer, QK_FIELD_CODE, 6);
    fill_field(layer, QK_FIELD_SCALE, 448);
    layer->global_scales[0] = 0x1p-10F;
}

static void expect_constant(layer_case constant, void (*edit)(qk_layer *), double output) {
    constant.tokens[0] = 2;
    constant.trial.inputs.ones = constant.only_exact = true;
    constant.edit = edit;
    constant.every_output = output;
    add_case(constant);
    expect_cases();
}

TEST(k_shorter_than_an_8_bit_step) {
    const qk_format format = {.weight = QK_INT4,
                              .group_size = QK_WHOLE_ROW,
                              .scale_type = QK_TYPE_NONE,
                              .activation = QK_INT8,
                              .output = QK_INT32};
    expect_constant(case_of(&format, 32, 16), make_ones, 16);
    expect_constant(case_of(&format, 32, 8), make_ones, 8);
}

/* Before it, the sum is ten times fp16's largest number. */
TEST(global_scale_comes_before_rounding) {
    expect_constant(case_of(qk_find_format(qk_named_formats, "nvfp4"), 64, 256), make_largest_nvfp4, 672);
}

static void add_engine_layer(const qk_format *format, int64_t n, int64_t k, qk_residual residual) {
    layer_case layer = case_of(format, sized(n / 128, n), sized(k / 8, k));
    memcpy(layer.tokens, (int64_t[]){1, sized(0, 300), 0}, 3 * sizeof(int64_t));
    layer.trial.inputs = (qk_inputs){.residual = residual, .brief = true};
    add_case(layer);
}

TEST(engine_layers) {
    layer_case rescaled =
        case_of(&(qk_format){.layout = QK_LAYOUT_ROWS, .weight = QK_UINT4, .group_size = 256, .zeros = QK_ZEROS_OFFSET},
                sized(96, 768), 768);
    rescaled.tokens[0] = 2;
    rescaled.tokens[1] = 12;
    add_case(rescaled);

    qk_format mlc = {
        .layout = QK_LAYOUT_ROWS, .weight = QK_UINT4, .group_size = 32, .zeros = QK_ZEROS_CONSTANT, .zero = 7};
    add_engine_layer(&mlc, 22016, 4096, QK_RESIDUAL_NONE);
    add_engine_layer(&mlc, 4096, 11008, QK_RESIDUAL_APART);
    add_engine_layer(&mlc, 4096, 11008, QK_RESIDUAL_IN_PLACE);
    mlc.layout = QK_LAYOUT_COLUMNS;
    add_engine_layer(&mlc, 22016, 4096, QK_RESIDUAL_NONE);
    add_engine_layer(&(qk_format){.layout = QK_LAYOUT_GPTQ,
                                  .weight = QK_UINT4,
                                  .group_size = 128,
                                  .zeros = QK_ZEROS_INT,
                                  .flags = QK_OP_ACT_ORDER},
                     4096, 4096, QK_RESIDUAL_APART);
    expect_cases();
}

static int64_t kernels_fetched(void) {
    int64_t compiled = 0, cached = 0;
    OK(qk_context_counter(suite.context, QK_COUNTER_COMPILES, &compiled));
    OK(qk_context_counter(suite.context, QK_COUNTER_CACHE_HITS, &cached));
    return compiled + cached;
}

/* In a context of its own, as kernels that earlier tests loaded would not be counted. */
TEST(another_vocabulary_compiles_nothing) {
    qk_context *shared = suite.context;
    OK(qk_context_create(NULL, &suite.context));
    subject s;
    subject_open(&s, layer_desc(G256_INT_TO_F32, sized(320, 32000), sized(512, 4096)), QK_VALUES_EXACT, 16);
    OK(qk_op_prepare(s.op, 16));
    expect_product(&s, NULL, 1);
    expect_product(&s, NULL, 16);
    subject_close(&s);
    const int64_t before = kernels_fetched();
    expect_layer(layer_desc(G256_INT_TO_F32, sized(503, 50257), sized(512, 4096)), QK_VALUES_EXACT,
                 (int64_t[]){1, 16, 0});
    const int64_t after = kernels_fetched();
    qk_context_destroy(suite.context);
    suite.context = shared;
    assert_true(before > 0);
    assert_int_equal(after, before);
}

TEST(bad_g_idx_is_refused) {
    qk_op_desc desc = layer_desc(USUAL, 16, 256);
    desc.flags = QK_OP_ACT_ORDER;
    subject s;
    subject_open(&s, desc, QK_VALUES_EXACT, 3);
    qk_source source = qk_layer_source(&s.layer);
    const int32_t good = s.layer.g_idx[200];
    const struct {
        int32_t group;
        const char *words;
    } faults[] = {{-1, "g_idx[200] is -1"},
                  {2, "g_idx[200] is 2"},
                  {INT32_MAX, "2147483647"},
                  {1 - good, "more than group_size"}};
    for (size_t i = 0; i < QK_COUNT_OF(faults); i++) {
        s.layer.g_idx[200] = faults[i].group;
        EXPECT_ERROR(qk_gpu_pack(&suite.gpu, s.op, &source, s.trial.packed.data), QK_ERR_SIZE, faults[i].words);
    }
    source.g_idx = NULL;
    EXPECT_ERROR(qk_gpu_pack(&suite.gpu, s.op, &source, s.trial.packed.data), QK_ERR_NULL_POINTER, "g_idx");
    expect_product(&s, NULL, 3); /* the refusals wrote nothing */

    qk_args args = qk_trial_args(&s.trial, 3);
    args.workspace = NULL;
    args.workspace_bytes = 0;
    EXPECT_ERROR(qk_matmul(s.op, &args, suite.gpu.stream), QK_ERR_WORKSPACE, "workspace");
    subject_close(&s);
}

/* Where K is one group, the op has no act-order even if it was asked for. */
TEST(g_idx_must_agree_with_a_plain_order) {
    for (int64_t k = 128; k <= 256; k += 128) {
        qk_op_desc desc = layer_desc(USUAL, 16, k);
        if (k == 128) desc.flags = QK_OP_ACT_ORDER;
        subject s;
        subject_open(&s, desc, QK_VALUES_EXACT, 3);
        int32_t g_idx[256];
        for (int i = 0; i < k; i++) g_idx[i] = i / 128;
        qk_source source = qk_layer_source(&s.layer);
        source.g_idx = g_idx;
        OK(qk_gpu_pack(&suite.gpu, s.op, &source, s.trial.packed.data));
        g_idx[100] = 1;
        EXPECT_ERROR(qk_gpu_pack(&suite.gpu, s.op, &source, s.trial.packed.data), QK_ERR_SIZE, "g_idx[100] is 1");
        expect_product(&s, NULL, 3);
        subject_close(&s);
    }
}

TEST(g_idx_means_nothing_without_scales) {
    qk_op_desc desc = layer_desc(USUAL, 16, 256);
    desc.scale_type = QK_TYPE_NONE;
    subject s;
    subject_open(&s, desc, QK_VALUES_EXACT, 0);
    qk_source source = qk_layer_source(&s.layer);
    source.g_idx = (const int32_t[256]){[128] = 1};
    OK(qk_gpu_pack(&suite.gpu, s.op, &source, s.trial.packed.data));
    subject_close(&s);
}
