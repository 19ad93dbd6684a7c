/* Bad and older descriptions of contexts and ops, and the calls that need no device. */
#include "offline.h"
#include "qkiln_model.h"
#include "runtime/tools.h"

#include <stdio.h>
#include <unistd.h>

static qk_context *context;

static qk_context_desc good_context(void) {
    qk_context_desc desc = qk_context_desc_default();
    desc.target = "sm_80";
    desc.cache_path = "";
    return desc;
}

static qk_op_desc good_op(void) { return qk_op_desc_for(64, 512, QK_UINT4, QK_F16); }

/* Also demands that a failure leaves the handle NULL. */
static qk_status try_context(const qk_context_desc *desc) {
    qk_context *made = context;
    const qk_status status = qk_context_create(desc, &made);
    assert_int_equal(made != NULL, status == QK_OK);
    qk_context_destroy(made);
    return status;
}

static qk_status try_op(const qk_op_desc *desc) {
    qk_op *made = (qk_op *)context;
    const qk_status status = qk_op_create(context, desc, &made);
    assert_int_equal(made != NULL, status == QK_OK);
    qk_op_destroy(made);
    return status;
}

#define BAD(kind, change, status, words)                                                                               \
    do {                                                                                                               \
        qk_##kind##_desc desc = good_##kind();                                                                         \
        (change);                                                                                                      \
        EXPECT_ERROR(try_##kind(&desc), status, words);                                                                \
    } while (0)

static TEST(bad_context_fields) {
    BAD(context, desc.target = "sm_75", QK_ERR_UNSUPPORTED, "sm_75");
    BAD(context, desc.target = "compute_80", QK_ERR_ENUM, "compute_80");
    BAD(context, desc.target = "sm_90x", QK_ERR_ENUM, "sm_90x");
    BAD(context, desc.target = "", QK_ERR_ENUM, "\"\"");
    BAD(context, desc.cache_max_bytes = -2, QK_ERR_SIZE, "cache_max_bytes is -2");
    BAD(context, desc.log_level = (qk_log_level)0, QK_ERR_ENUM, "log_level is 0");
    BAD(context, desc.log_level = (qk_log_level)4, QK_ERR_ENUM, "log_level is 4");
    BAD(context, desc.on_miss = (qk_miss_policy)4, QK_ERR_ENUM, "on_miss is 4");
    BAD(context, desc.on_miss = (qk_miss_policy)-1, QK_ERR_ENUM, "on_miss is -1");
    EXPECT_ERROR(qk_context_create(NULL, NULL), QK_ERR_NULL_POINTER, "context");
}

static TEST(bad_variables) {
    BAD(context, setenv("QKILN_ON_MISS", "wait", 1), QK_ERR_ENUM, "QKILN_ON_MISS is \"wait\"");
    unsetenv("QKILN_ON_MISS");
    BAD(context, setenv("QKILN_LOG", "loud", 1), QK_ERR_ENUM, "QKILN_LOG is \"loud\"");
    unsetenv("QKILN_LOG");
}

static TEST(bad_shapes) {
    BAD(op, desc.n = 0, QK_ERR_SIZE, "n is 0");
    BAD(op, desc.n = -5, QK_ERR_SIZE, "n is -5");
    BAD(op, desc.k = 0, QK_ERR_SIZE, "k is 0");
    BAD(op, desc.k = INT64_MIN, QK_ERR_SIZE, "k is -9223372036854775808");
    BAD(op, desc.n = INT64_MAX, QK_ERR_OVERFLOW, "n is 9223372036854775807");
    BAD(op, desc.k = (1 << 30) + 8, QK_ERR_OVERFLOW, "k is 1073741832");
    BAD(op, desc.n = desc.k = 1 << 30, QK_ERR_OVERFLOW, "n 1073741824 by k 1073741824");
    BAD(op, desc.k = 516, QK_ERR_UNSUPPORTED, "k is 516");
    BAD(op, desc.group_size = 0, QK_ERR_SIZE, "group_size is 0");
    BAD(op, desc.group_size = -2, QK_ERR_SIZE, "group_size is -2");
    BAD(op, desc.group_size = 48, QK_ERR_UNSUPPORTED, "group_size is 48");
}

static TEST(bad_formats) {
    BAD(op, desc.weight = (qk_type)99, QK_ERR_ENUM, "weight is 99");
    BAD(op, desc.activation = (qk_type)99, QK_ERR_ENUM, "activation is 99");
    BAD(op, desc.activation = QK_TYPE_DEFAULT, QK_ERR_ENUM, "activation is 0");
    BAD(op, desc.scale_type = (qk_type)-1, QK_ERR_ENUM, "scale_type is -1");
    BAD(op, desc.output = (qk_type)99, QK_ERR_ENUM, "output is 99");
    BAD(op, desc.bias_type = (qk_type)99, QK_ERR_ENUM, "bias_type is 99");
    BAD(op, desc.zeros = (qk_zeros)77, QK_ERR_ENUM, "zeros is 77");
    BAD(op, desc.backend = (qk_backend)77, QK_ERR_ENUM, "backend is 77");
    BAD(op, desc.flags = UINT64_C(1) << 63, QK_ERR_ENUM, "0x8000000000000000");
    BAD(op, desc.zero = 16, QK_ERR_SIZE, "zero is 16");
    BAD(op, desc.zero = -1, QK_ERR_SIZE, "zero is -1");
    BAD(op, desc.weight = QK_F32, QK_ERR_UNSUPPORTED, "weight cannot be f32");
    BAD(op, desc.activation = QK_F32, QK_ERR_UNSUPPORTED, "activation cannot be f32");
    BAD(op, desc.scale_type = QK_UINT3, QK_ERR_UNSUPPORTED, "scale_type cannot be uint3");
    BAD(op, desc.output = QK_UINT4, QK_ERR_UNSUPPORTED, "output cannot be uint4");
    BAD(op, desc.backend = QK_BACKEND_WGMMA, QK_ERR_UNSUPPORTED, "sm_80");
    BAD(op, (desc.flags = QK_OP_F16_ACCUMULATE, desc.activation = QK_BF16), QK_ERR_UNSUPPORTED, "bf16");
}

static TEST(bad_scales_and_gates) {
    BAD(op, desc.group_channels = 0, QK_ERR_SIZE, "group_channels is 0");
    BAD(op, desc.group_count = 5, QK_ERR_SIZE, "group_count is 5");
    BAD(op, (desc.flags = QK_OP_ACT_ORDER, desc.group_count = 3), QK_ERR_SIZE, "group_count is 3");
    BAD(op, (desc.flags = QK_OP_ACT_ORDER, desc.group_count = 1 << 21), QK_ERR_OVERFLOW, "group_count is 2097152");
    BAD(op, desc.global_scales = -1, QK_ERR_SIZE, "global_scales is -1");
    BAD(op, desc.global_scales = 9, QK_ERR_SIZE, "global_scales is 9");
    BAD(op, desc.x_scales = (qk_x_scales)4, QK_ERR_ENUM, "x_scales is 4");
    BAD(op, desc.gate = (qk_gate)5, QK_ERR_ENUM, "gate is 5");
    BAD(op, desc.experts = -1, QK_ERR_SIZE, "experts is -1");
    BAD(op, desc.experts = 4097, QK_ERR_SIZE, "experts is 4097");
    BAD(op, (desc.experts = 8, desc.n = desc.k = 1 << 20), QK_ERR_OVERFLOW, "8 experts");
    BAD(op, (desc.gate = QK_GATE_SILU, desc.n = 63), QK_ERR_UNSUPPORTED, "n is 63");
    BAD(op, desc.flags = QK_OP_GATE_INTERLEAVED, QK_ERR_UNSUPPORTED, "need a gate");
}

#define CLASH(changes, words) BAD(op, changes, QK_ERR_UNSUPPORTED, words)

static TEST(fields_that_clash) {
    CLASH(desc.weight = QK_NF4, "zeros cannot go with weight nf4");
    CLASH((desc.zeros = QK_ZEROS_FLOAT, desc.scale_type = QK_E8M0), "scale_type e8m0");
    CLASH((desc.scale_type = QK_UINT6, desc.group_channels = 2), "group_channels is 2");
    CLASH((desc.scale_type = QK_UINT6, desc.group_size = 256), "for scale_type uint6");
    CLASH((desc.scale_type = QK_LUT8, desc.flags = QK_OP_ACT_ORDER), "two-level");
    CLASH(desc.flags = QK_OP_PAIR_TABLE, "pair table cannot go with weight uint4");
    CLASH((desc.weight = QK_LUT2, desc.zero = 0, desc.flags = QK_OP_PAIR_TABLE | QK_OP_ACT_ORDER), "split the pairs");
    CLASH(desc.x_scales = QK_X_SCALES_TOKEN, "x_scales cannot go with activation f16");
    CLASH(desc.output = QK_INT32, "output int32 needs");
    CLASH((desc.flags = QK_OP_F16_ACCUMULATE, desc.global_scales = 1), "global_scales");
    CLASH((desc.activation = QK_INT8, desc.group_size = 16), "group_size is 16");
    CLASH((desc.activation = QK_INT8, desc.zeros = QK_ZEROS_OFFSET), "8-bit activations");
    CLASH((desc.activation = QK_INT8, desc.weight = QK_E2M1, desc.zero = 0), "weight e2m1");
    CLASH((desc.activation = QK_INT8, desc.weight = QK_UINT8), "zero of 128");
    CLASH((desc.activation = QK_INT8, desc.group_size = QK_WHOLE_ROW, desc.k = 1 << 17), "k is 131072");
    CLASH((desc.activation = QK_INT8, desc.x_scales = QK_X_SCALES_BLOCK, desc.flags = QK_OP_ACT_ORDER),
          "mix the blocks");
    CLASH(desc.activation = QK_E4M3, "sm_89");
    CLASH((desc.activation = QK_E4M3, desc.weight = QK_UINT5), "weight uint5");
    CLASH((desc.activation = QK_E4M3, desc.zeros = QK_ZEROS_INT), "zeros for each group");
}

static TEST(bad_gguf_descriptions) {
    qk_op_desc desc = good_op();
    EXPECT_ERROR(qk_op_desc_set_gguf(NULL, QK_LAYOUT_GGUF_Q4_K), QK_ERR_NULL_POINTER, "desc");
    EXPECT_ERROR(qk_op_desc_set_gguf(&desc, QK_LAYOUT_AWQ), QK_ERR_UNSUPPORTED, "layout is 4");
    EXPECT_ERROR(qk_op_desc_set_gguf(&desc, (qk_layout)68), QK_ERR_ENUM, "layout is 68");
    desc.size = offsetof(qk_op_desc, group_channels); /* too short for a field that it sets */
    EXPECT_ERROR(qk_op_desc_set_gguf(&desc, QK_LAYOUT_GGUF_Q4_K), QK_ERR_STRUCT_SIZE, "qk_op_desc.size is 72");
}

static TEST(bad_struct_sizes) {
    BAD(context, desc.size = 0, QK_ERR_STRUCT_SIZE, "qk_context_desc.size is 0");
    BAD(context, desc.size = 12, QK_ERR_STRUCT_SIZE, "qk_context_desc.size is 12");
    BAD(context, desc.size += 8, QK_ERR_STRUCT_SIZE, "no newer than the library");
    BAD(op, desc.size = 24, QK_ERR_STRUCT_SIZE, "qk_op_desc.size is 24");
    BAD(op, desc.size += 8, QK_ERR_STRUCT_SIZE, "no newer than the library");
}

static TEST(older_context_descs_get_defaults) {
    for (size_t size = offsetof(qk_context_desc, readonly_cache_paths); size <= sizeof(qk_context_desc); size += 8) {
        qk_context_desc desc = good_context();
        make_older(&desc, size, sizeof desc);
        OK(try_context(&desc));
    }
}

static TEST(older_op_descs_get_defaults) {
    qk_op_desc newest = good_op();
    newest.group_size = 64;
    newest.zero = 3;
    newest.output = newest.bias_type = QK_F32;
    newest.flags = QK_OP_ACT_ORDER;
    newest.group_channels = 2;
    newest.group_count = 11;
    newest.global_scales = 3;
    newest.gate = QK_GATE_GELU;
    for (size_t size = offsetof(qk_op_desc, group_size); size <= sizeof newest; size += 8) {
        qk_op_desc older = newest;
        make_older(&older, size, sizeof older);
        qk_op *op = NULL;
        OK(qk_op_create(context, &older, &op));
        const qk_problem *got = qk_op_problem(op);
        assert_int_equal(got->group_size, size > offsetof(qk_op_desc, group_size) ? 64 : 128);
        assert_int_equal(got->zero, size > offsetof(qk_op_desc, zero) ? 3 : 8);
        assert_int_equal(got->output, size > offsetof(qk_op_desc, output) ? QK_F32 : QK_F16);
        assert_int_equal(got->bias_type, size > offsetof(qk_op_desc, bias_type) ? QK_F32 : QK_F16);
        assert_int_equal(got->flags, size > offsetof(qk_op_desc, flags) ? QK_OP_ACT_ORDER : 0);
        assert_int_equal(got->group_channels, size > offsetof(qk_op_desc, group_channels) ? 2 : 1);
        assert_int_equal(got->group_count, size > offsetof(qk_op_desc, group_count) ? 11 : got->k / got->group_size);
        assert_int_equal(got->global_scales, size > offsetof(qk_op_desc, global_scales) ? 3 : 0);
        assert_int_equal(got->x_scales, QK_X_SCALES_NONE);
        assert_int_equal(got->gate, size > offsetof(qk_op_desc, gate) ? QK_GATE_GELU : QK_GATE_NONE);
        qk_op_destroy(op);
    }
}

static TEST(null_handles) {
    const qk_op_desc desc = good_op();
    qk_op *op = NULL;
    int64_t value = 0;
    EXPECT_ERROR(qk_op_create(NULL, &desc, &op), QK_ERR_NULL_POINTER, "context");
    EXPECT_ERROR(qk_op_create(context, NULL, &op), QK_ERR_NULL_POINTER, "desc");
    EXPECT_ERROR(qk_op_create(context, &desc, NULL), QK_ERR_NULL_POINTER, "op");
    EXPECT_ERROR(qk_op_prepare(NULL, 1), QK_ERR_NULL_POINTER, "op");
    EXPECT_ERROR(qk_op_kernel_compile(NULL, 0), QK_ERR_NULL_POINTER, "op");
    EXPECT_ERROR(qk_context_counter(NULL, QK_COUNTER_COMPILES, &value), QK_ERR_NULL_POINTER, "context");
    EXPECT_ERROR(qk_context_counter(context, QK_COUNTER_COMPILES, NULL), QK_ERR_NULL_POINTER, "value");
    EXPECT_ERROR(qk_context_counter(context, (qk_counter)99, &value), QK_ERR_ENUM, "counter is 99");
    assert_null(qk_context_target(NULL));
    assert_null(qk_op_kernel_name(NULL, 0));
    assert_true(!qk_packed_size(NULL) && !qk_packed_layout_id(NULL) && !qk_workspace_size(NULL, 1));
    assert_true(!qk_op_kernel_count(NULL) && !qk_op_kernel_serves(NULL, 0, 1, 1));
}

static TEST(an_op_without_device_or_compiler) {
    const qk_op_desc desc = good_op();
    qk_op *op = NULL;
    char *source = NULL;
    int cached = 0;
    OK(qk_op_create(context, &desc, &op));
    EXPECT_ERROR(qk_op_prepare(op, -1), QK_ERR_SIZE, "max_m is -1");
    EXPECT_ERROR(qk_op_kernel_source(op, -1, &source), QK_ERR_SIZE, "index is -1");
    EXPECT_ERROR(qk_op_kernel_cached(op, 99, &cached), QK_ERR_SIZE, "index is 99");
    EXPECT_ERROR(qk_op_kernel_compile(op, qk_op_kernel_count(op)), QK_ERR_SIZE, "index is");
    EXPECT_ERROR(qk_op_kernel_source(op, 0, NULL), QK_ERR_NULL_POINTER, "source");
    EXPECT_ERROR(qk_op_kernel_cached(op, 0, NULL), QK_ERR_NULL_POINTER, "cached");
    _Alignas(16) static char memory[32];
    const qk_args args = qk_args_for(1, memory, memory, memory + 16);
    EXPECT_ERROR(qk_matmul(op, &args, NULL), QK_ERR_NO_DEVICE, "sm_80");
    EXPECT_ERROR(qk_op_prepare(op, 1), QK_ERR_NO_COMPILER, "absent.so");
    setenv("QKILN_NVRTC_LIB", "libm.so.6", 1);
    EXPECT_ERROR(qk_op_kernel_compile(op, 0), QK_ERR_NO_COMPILER, "libm.so.6 is not NVRTC");
    qk_op_destroy(op);
}

static void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    if (!file) FAIL("cannot write %s", path);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static TEST(truncated_file) {
    char folder[] = "/tmp/qkiln-unit-XXXXXX";
    assert_true(mkdtemp(folder) && chdir(folder) == 0);
    write_text("quantize_config.json", "{\"bits\": 4, \"group_size\": 128}");
    write_text("model.safetensors", "cut");
    qk_model *model = NULL;
    const qk_status status = qk_model_open(".", &model);
    assert_int_equal(remove("quantize_config.json") | remove("model.safetensors") | chdir("/") | rmdir(folder), 0);
    assert_int_equal(status, QK_ERR_TRUNCATED);
    assert_non_null(strstr(qk_model_last_error(), "model.safetensors: truncated: 3 bytes"));
}

static int open_context(void **state) {
    (void)state;
    setenv("QKILN_NVRTC_LIB", "./absent.so", 1);
    context = offline_context("sm_80");
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(bad_context_fields),
                                       cmocka_unit_test(bad_variables),
                                       cmocka_unit_test(bad_shapes),
                                       cmocka_unit_test(bad_formats),
                                       cmocka_unit_test(bad_scales_and_gates),
                                       cmocka_unit_test(fields_that_clash),
                                       cmocka_unit_test(bad_gguf_descriptions),
                                       cmocka_unit_test(bad_struct_sizes),
                                       cmocka_unit_test(older_context_descs_get_defaults),
                                       cmocka_unit_test(older_op_descs_get_defaults),
                                       cmocka_unit_test(null_handles),
                                       cmocka_unit_test(an_op_without_device_or_compiler),
                                       cmocka_unit_test(truncated_file)};
    const int failed = cmocka_run_group_tests(tests, open_context, NULL);
    qk_context_destroy(context);
    return failed;
}
