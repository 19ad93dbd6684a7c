/* Bad and older arguments of the calls that launch. It needs the simulator, which counts launches. */
#include "tests/serving/rig.h"

#define BAD(call, change, status, words)                                                                               \
    do {                                                                                                               \
        call##_arguments a = good_##call();                                                                            \
        (change);                                                                                                      \
        EXPECT_ERROR(try_##call(&a), status, words);                                                                   \
    } while (0)

#define BAD_POINTER(call, field, offset, name)                                                                         \
    do {                                                                                                               \
        call##_arguments a = good_##call();                                                                            \
        a.field = (char *)a.field + (offset);                                                                          \
        EXPECT_ERROR(try_##call(&a), QK_ERR_MISALIGNED, name_and_address(name, a.field));                              \
    } while (0)

static const char *name_and_address(const char *name, const void *pointer) {
    static char words[64];
    snprintf(words, sizeof words, "%s is %p", name, pointer);
    return words;
}

static int64_t launches_before;

/* The mma loop, as it has a workspace. */
static void open_layer(void) {
    rig.layer_desc.backend = QK_BACKEND_MMA;
    rig.layer_desc.zeros = QK_ZEROS_INT;
    rig_open();
    if (!rig.gpu.simulated) FAIL("run this through ./dev sim");
    launches_before = rig.sim.calls("cuLaunchKernelEx");
}

static qk_op *variant;
static qk_op *current_op(void) { return variant ? variant : rig.packer->op; }

/* Sends later calls to an op of another format. They must all fail, as the rig's buffers do not suit it. */
#define USE_VARIANT(changes)                                                                                           \
    do {                                                                                                               \
        qk_op_desc desc = rig.layer_desc;                                                                              \
        (changes);                                                                                                     \
        qk_op_destroy(variant);                                                                                        \
        OK(qk_op_create(rig.packer->context, &desc, &variant));                                                        \
    } while (0)

static void expect_no_launch(void) {
    qk_op_destroy(variant);
    variant = NULL;
    assert_int_equal(rig.sim.calls("cuLaunchKernelEx"), launches_before);
}

typedef qk_args matmul_arguments;
static qk_args good_matmul(void) { return qk_trial_args(&rig.trial, 2); }
static qk_status try_matmul(const qk_args *args) { return qk_matmul(current_op(), args, rig.gpu.stream); }

static void bad_matmul(void) {
    open_layer();
    const qk_args good = good_matmul(), empty = qk_args_for(0, NULL, NULL, NULL);
    EXPECT_ERROR(qk_matmul(NULL, &good, NULL), QK_ERR_NULL_POINTER, "op");
    EXPECT_ERROR(try_matmul(NULL), QK_ERR_NULL_POINTER, "args");
    BAD(matmul, a.m = -1, QK_ERR_SIZE, "m is -1");
    BAD(matmul, a.m = (1 << 30) + 1, QK_ERR_OVERFLOW, "m is 1073741825");
    BAD(matmul, a.x = NULL, QK_ERR_NULL_POINTER, "x is NULL");
    BAD(matmul, a.weights = NULL, QK_ERR_NULL_POINTER, "weights is NULL");
    BAD(matmul, a.y = NULL, QK_ERR_NULL_POINTER, "y is NULL");
    BAD_POINTER(matmul, x, 8, "x");
    BAD_POINTER(matmul, weights, 8, "weights");
    BAD_POINTER(matmul, y, 1, "y");
    BAD_POINTER(matmul, bias, 1, "bias");
    BAD_POINTER(matmul, workspace, 8, "workspace");
    BAD(matmul, a.x_stride = 0, QK_ERR_SIZE, "x_stride is 0");
    BAD(matmul, a.x_stride = -8, QK_ERR_SIZE, "x_stride is -8");
    BAD(matmul, a.x_stride = 4100, QK_ERR_MISALIGNED, "x_stride is 4100");
    BAD(matmul, a.x_stride = INT64_MAX, QK_ERR_OVERFLOW, "x_stride is 9223372036854775807");
    BAD(matmul, a.y_stride = 71, QK_ERR_SIZE, "y_stride is 71");
    BAD(matmul, (a.m = 1 << 30, a.y_stride = INT64_C(1) << 36), QK_ERR_OVERFLOW, "y_stride is 68719476736");
    BAD(matmul, a.workspace_bytes = 16, QK_ERR_WORKSPACE, "workspace_bytes is 16");
    BAD(matmul, a.flags = 0x100, QK_ERR_ENUM, "0x100");
    BAD(matmul, a.y = (void *)a.x, QK_ERR_UNSUPPORTED, "in place");
    BAD(matmul, a.size = 32, QK_ERR_STRUCT_SIZE, "qk_args.size is 32");
    BAD(matmul, a.size += 8, QK_ERR_STRUCT_SIZE, "no newer than the library");
    OK(try_matmul(&empty));
    expect_no_launch();
    expect_product(rig.packer, 2);
}

static void bad_epilogue(void) {
    open_layer();
    const uint8_t *spare = rig.trial.x.data;
    BAD(matmul, a.residual = spare + 1, QK_ERR_MISALIGNED, name_and_address("residual", spare + 1));
    BAD(matmul, (a.residual = spare, a.residual_stride = 71), QK_ERR_SIZE, "residual_stride is 71");
    BAD(matmul, (a.residual = spare, a.residual_stride = INT64_MAX), QK_ERR_OVERFLOW, "residual_stride is 92233");
    BAD(matmul, (a.residual = a.y, a.residual_stride = 80), QK_ERR_SIZE, "the residual is y");
    USE_VARIANT(desc.gate = QK_GATE_SILU);
    BAD(matmul, a.y_stride = 35, QK_ERR_SIZE, "y_stride is 35, less than a row's 36");
    USE_VARIANT((desc.activation = QK_INT8, desc.scale_type = QK_TYPE_NONE, desc.zeros = QK_ZEROS_NONE,
                 desc.output = QK_INT32));
    BAD(matmul, a.bias = spare, QK_ERR_UNSUPPORTED, "int32");
    BAD(matmul, (a.bias = NULL, a.residual = spare), QK_ERR_UNSUPPORTED, "int32");
    BAD(matmul, (a.bias = NULL, a.scalar = 2), QK_ERR_UNSUPPORTED, "int32");
    expect_no_launch();
}

static void bad_activations(void) {
    open_layer();
    const uint8_t *spare = rig.trial.x.data;
    BAD(matmul, a.x_scales = spare, QK_ERR_UNSUPPORTED, "QK_X_SCALES_NONE");
    USE_VARIANT((desc.activation = QK_INT8, desc.x_scales = QK_X_SCALES_TOKEN));
    BAD(matmul, a.x_scales = NULL, QK_ERR_NULL_POINTER, "x_scales is NULL");
    BAD(matmul, a.x_scales = spare + 2, QK_ERR_MISALIGNED, name_and_address("x_scales", spare + 2));
    BAD(matmul, (a.x_scales = spare, a.x_stride = 2056), QK_ERR_MISALIGNED, "x_stride is 2056");
    BAD(matmul, (a.x_scales = spare, a.size = offsetof(qk_args, x_scales)), QK_ERR_NULL_POINTER, "x_scales is NULL");
    USE_VARIANT((desc.flags = QK_OP_ACT_ORDER, desc.backend = QK_BACKEND_DEFAULT));
    BAD(matmul, a.workspace = NULL, QK_ERR_WORKSPACE, "act-order needs");
    BAD(matmul, a.workspace_bytes = qk_workspace_size(variant, a.m) - 1, QK_ERR_WORKSPACE, "workspace_bytes is");
    expect_no_launch();
}

typedef struct pack_arguments {
    qk_source source;
    void *packed;
} pack_arguments;

/* Nothing is launched, so any aligned address will do. */
static pack_arguments good_pack(void) {
    const void *tensor = rig.trial.x.data;
    qk_source source = qk_source_for(QK_LAYOUT_GPTQ, tensor, tensor, tensor);
    source.table = source.super_scales = source.super_zeros = source.scale_table = source.global_scales = tensor;
    return (pack_arguments){source, rig.trial.packed.data};
}

static qk_status try_pack(const pack_arguments *a) { return qk_pack(current_op(), &a->source, a->packed, NULL); }

static void bad_pack(void) {
    open_layer();
    const pack_arguments good = good_pack();
    EXPECT_ERROR(qk_pack(NULL, &good.source, good.packed, NULL), QK_ERR_NULL_POINTER, "op");
    EXPECT_ERROR(qk_pack(rig.packer->op, NULL, good.packed, NULL), QK_ERR_NULL_POINTER, "source");
    BAD(pack, a.source.layout = (qk_layout)99, QK_ERR_ENUM, "layout is 99");
    BAD(pack, a.source.codes = NULL, QK_ERR_NULL_POINTER, "codes is NULL");
    BAD(pack, a.source.scales = NULL, QK_ERR_NULL_POINTER, "scales is NULL");
    BAD(pack, a.source.zeros = NULL, QK_ERR_NULL_POINTER, "zeros is NULL");
    BAD(pack, a.packed = NULL, QK_ERR_NULL_POINTER, "packed is NULL");
    BAD_POINTER(pack, source.codes, 2, "codes");
    BAD_POINTER(pack, source.scales, 1, "scales");
    BAD_POINTER(pack, source.zeros, 2, "zeros");
    BAD_POINTER(pack, packed, 8, "packed");
    BAD(pack, a.source.size = 24, QK_ERR_STRUCT_SIZE, "qk_source.size is 24");
    BAD(pack, a.source.size += 8, QK_ERR_STRUCT_SIZE, "no newer than the library");
    BAD(pack, a.source.size = offsetof(qk_source, zeros), QK_ERR_NULL_POINTER, "zeros is NULL");
    expect_no_launch();
}

#define BAD_TENSOR(field, offset)                                                                                      \
    do {                                                                                                               \
        BAD(pack, a.source.field = NULL, QK_ERR_NULL_POINTER, "source." #field " is NULL");                            \
        BAD_POINTER(pack, source.field, offset, #field);                                                               \
    } while (0)

static void bad_tensors_and_layouts(void) {
    open_layer();
    BAD(pack, a.source.layout = QK_LAYOUT_BITSANDBYTES, QK_ERR_UNSUPPORTED, "no integer zeros");
    BAD(pack, a.source.layout = QK_LAYOUT_GGUF_Q4_K, QK_ERR_UNSUPPORTED, "not Q4_K's");
    USE_VARIANT((desc.weight = QK_LUT3, desc.zeros = QK_ZEROS_NONE, desc.scale_type = QK_LUT8));
    BAD_TENSOR(table, 2);
    BAD_TENSOR(scale_table, 2);
    BAD_TENSOR(super_scales, 2);
    BAD(pack, a.source.size = offsetof(qk_source, table), QK_ERR_NULL_POINTER, "table is NULL");
    BAD(pack, a.source.layout = QK_LAYOUT_AWQ, QK_ERR_UNSUPPORTED, "codes of 3 bits");
    USE_VARIANT((desc.k = 288, qk_op_desc_set_gguf(&desc, QK_LAYOUT_GGUF_Q4_K)));
    BAD_TENSOR(super_scales, 1);
    BAD_TENSOR(super_zeros, 1);
    BAD(pack, a.source.layout = QK_LAYOUT_GGUF_Q4_K, QK_ERR_UNSUPPORTED, "k is 288");
    expect_no_launch();
}

static void bad_parts_and_groups(void) {
    open_layer();
    USE_VARIANT((desc.n = 71, desc.global_scales = 2));
    BAD_TENSOR(global_scales, 2);
    BAD(pack, a.source.part_rows = NULL, QK_ERR_SIZE, "hold 70 rows");
    BAD(pack, (a.source.part_rows = (int64_t[]){40, 40}), QK_ERR_SIZE, "hold 80 rows");
    BAD(pack, (a.source.part_rows = (int64_t[]){71, 0}), QK_ERR_SIZE, "part_rows[1] is 0");
    BAD(pack, (a.source.part_rows = (int64_t[]){INT64_MAX, 1}), QK_ERR_SIZE, "part_rows[0] is 92233");
    USE_VARIANT((desc.k = 256, desc.flags = QK_OP_ACT_ORDER));
    BAD(pack, a.source.g_idx = NULL, QK_ERR_NULL_POINTER, "g_idx is NULL");
    BAD(pack, a.source.g_idx = (int32_t[256]){[3] = -1}, QK_ERR_SIZE, "g_idx[3] is -1");
    BAD(pack, a.source.g_idx = (int32_t[256]){[3] = 2}, QK_ERR_SIZE, "g_idx[3] is 2");
    BAD(pack, a.source.g_idx = (int32_t[256]){0}, QK_ERR_SIZE, "group 0 more than");
    expect_no_launch();
}

typedef pack_arguments unpack_arguments;

static unpack_arguments good_unpack(void) {
    unpack_arguments good = good_pack();
    good.source.layout = QK_LAYOUT_PLAIN;
    return good;
}

static qk_status try_unpack(const unpack_arguments *a) { return qk_unpack(current_op(), a->packed, &a->source, NULL); }

static void bad_unpack(void) {
    open_layer();
    const unpack_arguments good = good_unpack();
    EXPECT_ERROR(qk_unpack(NULL, good.packed, &good.source, NULL), QK_ERR_NULL_POINTER, "op is NULL");
    EXPECT_ERROR(qk_unpack(current_op(), good.packed, NULL, NULL), QK_ERR_NULL_POINTER, "is NULL");
    BAD(unpack, a.source.layout = QK_LAYOUT_GPTQ, QK_ERR_UNSUPPORTED, "QK_LAYOUT_PLAIN");
    BAD(unpack, a.source.size += 8, QK_ERR_STRUCT_SIZE, "no newer than the library");
    BAD(unpack, a.packed = NULL, QK_ERR_NULL_POINTER, "packed is NULL");
    BAD_POINTER(unpack, packed, 8, "packed");
    BAD_POINTER(unpack, source.scales, 1, "scales");
    USE_VARIANT((desc.n = 71, desc.global_scales = 2));
    BAD(unpack, a.source.part_rows = NULL, QK_ERR_SIZE, "hold 70 rows");
    expect_no_launch();
}

typedef struct dequantize_arguments {
    qk_op *op;
    void *packed, *dense;
    qk_type type;
} dequantize_arguments;

static dequantize_arguments good_dequantize(void) {
    return (dequantize_arguments){rig.packer->op, rig.trial.packed.data, rig.trial.x.data, QK_F32};
}

static qk_status try_dequantize(const dequantize_arguments *a) {
    return qk_dequantize(a->op, a->packed, a->type, a->dense, NULL);
}

static void bad_dequantize(void) {
    open_layer();
    BAD(dequantize, a.op = NULL, QK_ERR_NULL_POINTER, "op is NULL");
    BAD(dequantize, a.packed = NULL, QK_ERR_NULL_POINTER, "packed is NULL");
    BAD(dequantize, a.dense = NULL, QK_ERR_NULL_POINTER, "dense is NULL");
    BAD(dequantize, a.type = (qk_type)99, QK_ERR_ENUM, "type is 99");
    BAD(dequantize, a.type = QK_UINT4, QK_ERR_UNSUPPORTED, "uint4");
    BAD_POINTER(dequantize, packed, 8, "packed");
    BAD_POINTER(dequantize, dense, 2, "dense");
    expect_no_launch();
}

static void older_structs_give_the_same_product(void) {
    rig_open();
    const qk_source host = qk_layer_source(&rig.layer);
    const qk_trial_desc without_bias = {.inputs = {.seed = 1, .max_m = 2}};
    qk_source source;
    qk_trial_free(&rig.trial);
    OK(qk_trial_create(&rig.gpu, rig.packer->op, &rig.layer, &without_bias, &rig.trial));
    OK(qk_gpu_clone_source(&rig.gpu, rig.packer->op, &host, &source));
    pack_arguments older = {source, rig.trial.packed.data};
    make_older(&older.source, offsetof(qk_source, zeros), sizeof source);
    OK(qk_gpu_fill(&rig.gpu, older.packed, QK_POISON, rig.trial.packed.bytes));
    OK(qk_pack(rig.packer->op, &older.source, older.packed, rig.gpu.stream));
    for (size_t size = offsetof(qk_args, x_stride); size <= sizeof(qk_args); size += 8) {
        qk_args args = qk_args_for(2, rig.trial.x.data, older.packed, qk_mirror_data(&rig.trial.y));
        make_older(&args, size, sizeof args);
        clear_output(2);
        OK(try_matmul(&args));
        expect_output(2);
    }
    qk_gpu_free_source(&rig.gpu, &source);
}

#define CALL_SCENARIOS(F)                                                                                              \
    F(bad_matmul)                                                                                                      \
    F(bad_epilogue)                                                                                                    \
    F(bad_activations)                                                                                                 \
    F(bad_pack)                                                                                                        \
    F(bad_tensors_and_layouts)                                                                                         \
    F(bad_parts_and_groups) F(bad_unpack) F(bad_dequantize) F(older_structs_give_the_same_product)

int main(int argc, char **argv) {
    (void)argc;
    static const scenario scenarios[] = {CALL_SCENARIOS(LIST_SCENARIO)};
    return run_scenarios(scenarios, QK_COUNT_OF(scenarios), true, argv);
}
