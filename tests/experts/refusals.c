/* Calls that must launch nothing. */
#include "rig.h"

enum { HIDDEN = 136, WIDTH = 144 };

/* Never read: every call here is refused, or has no tokens. */
static _Alignas(16) char memory[64];
#define SOMEWHERE ((void *)memory)
#define ELSEWHERE ((void *)(memory + 16))
#define ASKEW ((void *)(memory + 1))

static qk_op *op_of(int64_t experts, int64_t n, int64_t k, qk_gate gate) {
    qk_op_desc desc = expert_desc(&usual_format, rig.backends[0], experts, n, k);
    desc.gate = gate;
    return new_op(&desc);
}

static qk_op *gate_up_of(int64_t experts) { return op_of(experts, 2 * (int64_t)WIDTH, HIDDEN, QK_GATE_SILU); }
static qk_op *down_of(int64_t experts) { return op_of(experts, HIDDEN, WIDTH, QK_GATE_NONE); }
static int64_t launches(void) { return rig.gpu.simulated ? rig.simulator.count(QK_SIM_KERNELS_RUN) : 0; }

static qk_expert_layer_args layer_args(void) {
    return qk_expert_layer_args_for(SOMEWHERE, SOMEWHERE, SOMEWHERE, ELSEWHERE, SOMEWHERE, SIZE_MAX);
}

TEST(no_tokens_launch_nothing) {
    qk_op *gate_up = gate_up_of(9), *down = down_of(9);
    const qk_routing routing = qk_routing_for(0, 2, NULL, NULL);
    const qk_args args = qk_args_for(0, NULL, NULL, NULL);
    const qk_expert_layer_args layer = qk_expert_layer_args_for(NULL, NULL, NULL, NULL, NULL, 0);
    const qk_group_args group = qk_group_args_for(NULL, NULL, NULL, NULL);
    const qk_combine_args combine = qk_combine_args_for(NULL, NULL, NULL);
    const int64_t before = launches();
    OK(qk_matmul_grouped(down, &args, NULL, rig.gpu.stream));
    OK(qk_matmul_batched(down, &args, NULL, rig.gpu.stream));
    OK(qk_matmul_routed(down, &args, &routing, rig.gpu.stream));
    OK(qk_expert_layer(gate_up, down, &layer, &routing, rig.gpu.stream));
    OK(qk_group_tokens(gate_up, &group, &routing, rig.gpu.stream));
    OK(qk_combine(down, &combine, &routing, rig.gpu.stream));
    OK(qk_gpu_wait(&rig.gpu));
    assert_int_equal(launches(), before);
    assert_int_equal(qk_expert_layer_workspace_size(gate_up, down, 0, 2), 0);
}

TEST(wrong_ops_are_refused) {
    qk_op *gate_up = gate_up_of(9), *down = down_of(9), *plain = down_of(0);
    const qk_routing routing = qk_routing_for(1, 2, SOMEWHERE, NULL);
    const qk_args args = qk_args_for(1, SOMEWHERE, SOMEWHERE, ELSEWHERE);
    const qk_source source = qk_source_for(QK_LAYOUT_PLAIN, SOMEWHERE, SOMEWHERE, NULL);
    const qk_expert_layer_args layer = layer_args();
    qk_op_desc bf16 = *qk_op_problem(down);
    bf16.activation = QK_BF16;
    EXPECT_ERROR(qk_matmul(down, &args, NULL), QK_ERR_UNSUPPORTED, "use qk_matmul_grouped");
    EXPECT_ERROR(qk_pack(down, &source, SOMEWHERE, NULL), QK_ERR_UNSUPPORTED, "use qk_pack_expert");
    EXPECT_ERROR(qk_unpack(down, SOMEWHERE, &source, NULL), QK_ERR_UNSUPPORTED, "use qk_unpack_expert");
    EXPECT_ERROR(qk_dequantize(down, SOMEWHERE, QK_F32, ELSEWHERE, NULL), QK_ERR_UNSUPPORTED, "9 experts");
    EXPECT_ERROR(qk_pack_expert(down, 9, &source, SOMEWHERE, NULL), QK_ERR_SIZE, "expert is 9");
    EXPECT_ERROR(qk_unpack_expert(down, -1, SOMEWHERE, &source, NULL), QK_ERR_SIZE, "expert is -1");
    EXPECT_ERROR(qk_pack_expert(plain, 0, &source, SOMEWHERE, NULL), QK_ERR_UNSUPPORTED, "no experts");
    EXPECT_ERROR(qk_matmul_grouped(plain, &args, SOMEWHERE, NULL), QK_ERR_UNSUPPORTED, "no experts");
    EXPECT_ERROR(qk_matmul_routed(NULL, &args, &routing, NULL), QK_ERR_NULL_POINTER, "op");
    EXPECT_ERROR(qk_expert_layer(gate_up, NULL, &layer, &routing, NULL), QK_ERR_NULL_POINTER, "down");
    EXPECT_ERROR(qk_expert_layer(gate_up, down_of(8), &layer, &routing, NULL), QK_ERR_SIZE, "down has 8");
    EXPECT_ERROR(qk_expert_layer(gate_up, gate_up, &layer, &routing, NULL), QK_ERR_SIZE, "makes 144 channels");
    EXPECT_ERROR(qk_expert_layer(gate_up, new_op(&bf16), &layer, &routing, NULL), QK_ERR_UNSUPPORTED, "bf16");
    assert_int_equal(qk_expert_layer_workspace_size(gate_up, plain, 1, 2), 0);
    assert_int_equal(qk_routed_workspace_size(down, INT64_MAX, 2), 0);
    assert_int_equal(qk_expert_stride(plain), 0);
    assert_true(qk_packed_layout_id(down) != qk_packed_layout_id(down_of(8)));
}

#define REFUSED(change, status, words)                                                                                 \
    do {                                                                                                               \
        qk_routing routing = qk_routing_for(3, 2, SOMEWHERE, SOMEWHERE);                                               \
        qk_expert_layer_args args = layer_args();                                                                      \
        change;                                                                                                        \
        EXPECT_ERROR(qk_expert_layer(gate_up, down, &args, &routing, rig.gpu.stream), status, words);                  \
    } while (0)

static void refuse_routings(qk_op *gate_up, qk_op *down) {
    REFUSED(routing.size = 8, QK_ERR_STRUCT_SIZE, "qk_routing");
    REFUSED(routing.tokens = -1, QK_ERR_SIZE, "tokens is -1");
    REFUSED(routing.top_k = 0, QK_ERR_SIZE, "top_k is 0");
    REFUSED(routing.top_k = INT64_MAX, QK_ERR_OVERFLOW, "2^30");
    REFUSED(routing.flags = 4, QK_ERR_ENUM, "0x4");
    REFUSED(routing.ids = NULL, QK_ERR_NULL_POINTER, "ids");
    REFUSED((routing.ids = memory + 4, routing.flags = QK_ROUTING_INT64_IDS), QK_ERR_MISALIGNED, "ids");
    REFUSED(routing.weights = ASKEW, QK_ERR_MISALIGNED, "weights");
    REFUSED(routing.weight_type = QK_INT8, QK_ERR_UNSUPPORTED, "weight_type");
    REFUSED(routing.expert_map = SOMEWHERE, QK_ERR_SIZE, "map_size is 0");
}

static void refuse_layers(qk_op *gate_up, qk_op *down) {
    const size_t needed = qk_expert_layer_workspace_size(gate_up, down, 3, 2);
    REFUSED(args.size += 8, QK_ERR_STRUCT_SIZE, "qk_expert_layer_args");
    REFUSED(args.x = NULL, QK_ERR_NULL_POINTER, "x is");
    REFUSED(args.x_stride = HIDDEN + 1, QK_ERR_MISALIGNED, "x_stride");
    REFUSED(args.x_type = QK_BF16, QK_ERR_UNSUPPORTED, "x_type");
    REFUSED(args.x_scales = SOMEWHERE, QK_ERR_UNSUPPORTED, "x_scales");
    REFUSED(args.down_x_scale = SOMEWHERE, QK_ERR_UNSUPPORTED, "down_x_scale");
    REFUSED(args.workspace = NULL, QK_ERR_WORKSPACE, "workspace is NULL");
    REFUSED(args.workspace_bytes = needed - 1, QK_ERR_WORKSPACE, "3 tokens need");
    REFUSED(args.down_weights = NULL, QK_ERR_NULL_POINTER, "down_weights");
    REFUSED(args.y = NULL, QK_ERR_NULL_POINTER, "y is");
    REFUSED(args.y_stride = HIDDEN - 1, QK_ERR_SIZE, "y_stride");
    REFUSED(args.flags = 2, QK_ERR_ENUM, "0x2");
}

TEST(wrong_arguments_are_refused) {
    qk_op *gate_up = gate_up_of(9), *down = down_of(9);
    const qk_routing few = qk_routing_for(3, 2, SOMEWHERE, NULL), many = qk_routing_for(600, 2, SOMEWHERE, NULL);
    const qk_args args = qk_args_for(4, SOMEWHERE, SOMEWHERE, ELSEWHERE);
    const qk_group_args group = qk_group_args_for(SOMEWHERE, SOMEWHERE, ELSEWHERE, ELSEWHERE);
    const qk_combine_args combine = qk_combine_args_for(ELSEWHERE, SOMEWHERE, ELSEWHERE);
    const int64_t before = launches();
    refuse_routings(gate_up, down);
    refuse_layers(gate_up, down);
    EXPECT_ERROR(qk_matmul_grouped(down, &args, NULL, NULL), QK_ERR_NULL_POINTER, "offsets");
    EXPECT_ERROR(qk_matmul_batched(down, &args, NULL, NULL), QK_ERR_SIZE, "each of 9 experts");
    EXPECT_ERROR(qk_matmul_routed(down, &args, &few, NULL), QK_ERR_SIZE, "m is 4");
    EXPECT_ERROR(qk_group_tokens(down, &group, &few, NULL), QK_ERR_UNSUPPORTED, "in place");
    EXPECT_ERROR(qk_group_tokens(down, &group, &many, NULL), QK_ERR_WORKSPACE, "600 tokens");
    EXPECT_ERROR(qk_combine(down, &combine, &few, NULL), QK_ERR_UNSUPPORTED, "in place");
    assert_int_equal(launches(), before);
}

/* What lies beyond a struct's size would be refused if it were read. */
TEST(older_structs_take_defaults) {
    qk_op *gate_up = gate_up_of(9), *down = down_of(9);
    qk_routing routing = qk_routing_for(0, 2, NULL, NULL);
    qk_expert_layer_args layer = layer_args();
    qk_group_args group = qk_group_args_for(NULL, NULL, NULL, NULL);
    qk_combine_args combine = qk_combine_args_for(NULL, NULL, NULL);
    routing.flags = layer.flags = group.flags = combine.flags = UINT64_MAX;
    routing.size = offsetof(qk_routing, flags);
    EXPECT_ERROR(qk_expert_layer(gate_up, down, &layer, &routing, NULL), QK_ERR_ENUM, "flags");
    layer.size = offsetof(qk_expert_layer_args, flags);
    group.size = offsetof(qk_group_args, flags);
    combine.size = offsetof(qk_combine_args, flags);
    OK(qk_expert_layer(gate_up, down, &layer, &routing, NULL));
    OK(qk_group_tokens(gate_up, &group, &routing, NULL));
    OK(qk_combine(down, &combine, &routing, NULL));
}

static int64_t counter(const qk_context *context, qk_counter which) {
    int64_t value = 0;
    OK(qk_context_counter(context, which, &value));
    return value;
}

static bool is_prepared_for(const qk_op *op, int64_t m) {
    const qk_plan plan = qk_op_plan(op, m);
    for (int i = 0; i < qk_op_kernel_count(op); i++)
        if (strcmp(qk_op_kernel_name(op, i), qk_op_plan_kernel(op, &plan)) == 0)
            return qk_op_kernel_serves(op, i, m, m);
    return false;
}

/* A plan serves a whole bucket of M, whose edges are not those of its tiling unless E is a power of two. */
TEST(preparing_covers_every_plan) {
    static const int64_t counts[] = {1, 3, 9, 36, 60, 72, 128, 160, 288};
    for (size_t i = 0; i < 2 * QK_COUNT_OF(counts); i++) {
        const int64_t experts = counts[i / 2];
        const qk_op_desc desc =
            expert_desc(&usual_format, i % 2 ? QK_BACKEND_MMA : QK_BACKEND_DEFAULT, experts, 2816, 2048);
        const qk_op *op = new_op(&desc);
        for (int64_t m = 1; m <= 300 * experts; m++)
            if (!is_prepared_for(op, m)) FAIL("%d experts: a launch of %d rows would compile", (int)experts, (int)m);
        release_all(state);
    }
}

/* In a context of its own, which has loaded nothing and may not compile for a launch. */
TEST(preparing_covers_a_layer) {
    const int64_t tokens = rig.brief ? 3 : 600;
    qk_context_desc desc = qk_context_desc_default();
    qk_context *strict = NULL;
    desc.on_miss = QK_MISS_REFUSE;
    OK(qk_context_create(&desc, &strict));
    qk_op *ops[] = {gate_up_of(9), down_of(9)};
    qk_bank banks[2];
    for (int i = 0; i < 2; i++) {
        OK(qk_op_create(strict, qk_op_problem(ops[i]), &ops[i]));
        OK(qk_op_prepare(ops[i], 2 * tokens));
        OK(qk_bank_create(&rig.gpu, ops[i], usual_format.layout, false, 1, &banks[i]));
    }
    check_mixture(
        new_mixture(&(qk_mixture_desc){.first = &banks[0], .second = &banks[1], .tokens = tokens, .top_k = 2}), NULL,
        "prepared");
    assert_int_equal(counter(strict, QK_COUNTER_LATE_LOADS), 0);
    for (int i = 0; i < 2; i++) {
        qk_bank_free(&banks[i]);
        qk_op_destroy(ops[i]);
    }
    qk_context_destroy(strict);
}
