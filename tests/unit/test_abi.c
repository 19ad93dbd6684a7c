/* The numbers that compiled programs hold. Add to these lists; never change an entry. */
#include "qkiln_experts.h"
#include "qkiln_model.h"
#include "tests/support.h"

#include <stdio.h>

#define PIN(constant, value) assert_int_equal(constant, value)
#define PIN_STATUS(status, value) (PIN(status, value), assert_string_equal(qk_status_name(status), #status))
#define AT(type, field, offset) PIN(offsetof(type, field), offset)

static TEST(statuses) {
    PIN_STATUS(QK_OK, 0);
    PIN_STATUS(QK_ERR_NULL_POINTER, 10);
    PIN_STATUS(QK_ERR_MISALIGNED, 11);
    PIN_STATUS(QK_ERR_SIZE, 12);
    PIN_STATUS(QK_ERR_OVERFLOW, 13);
    PIN_STATUS(QK_ERR_ENUM, 14);
    PIN_STATUS(QK_ERR_STRUCT_SIZE, 15);
    PIN_STATUS(QK_ERR_UNSUPPORTED, 16);
    PIN_STATUS(QK_ERR_WORKSPACE, 17);
    PIN_STATUS(QK_ERR_NO_COMPILER, 20);
    PIN_STATUS(QK_ERR_COMPILE, 21);
    PIN_STATUS(QK_ERR_NOT_CACHED, 22);
    PIN_STATUS(QK_ERR_NO_DRIVER, 30);
    PIN_STATUS(QK_ERR_NO_DEVICE, 31);
    PIN_STATUS(QK_ERR_WRONG_CONTEXT, 32);
    PIN_STATUS(QK_ERR_DRIVER, 33);
    PIN_STATUS(QK_ERR_DEVICE_LOST, 34);
    PIN_STATUS(QK_ERR_FORKED, 35);
    PIN_STATUS(QK_ERR_OUT_OF_MEMORY, 40);
    PIN_STATUS(QK_ERR_IO, 41);
    PIN_STATUS(QK_ERR_TRUNCATED, 42);
    PIN_STATUS(QK_ERR_MALFORMED, 43);
    PIN_STATUS(QK_ERR_NOT_FOUND, 44);
    assert_string_equal(qk_status_name((qk_status)999), "unknown status");
}

static TEST(constants) {
    PIN(QK_AUTO, -1), PIN(QK_WHOLE_ROW, -1);
    PIN(QK_MISS_DEFAULT, 0), PIN(QK_MISS_COMPILE, 1), PIN(QK_MISS_REFUSE, 2), PIN(QK_MISS_BACKGROUND, 3);
    PIN(QK_LOG_WARNING, 1), PIN(QK_LOG_INFO, 2), PIN(QK_LOG_DEBUG, 3);
    PIN(QK_COUNTER_CACHE_HITS, 0), PIN(QK_COUNTER_COMPILES, 1), PIN(QK_COUNTER_COMPILE_MICROSECONDS, 2);
    PIN(QK_COUNTER_LATE_COMPILES, 3), PIN(QK_COUNTER_LATE_LOADS, 4), PIN(QK_COUNTER_STAND_IN_LAUNCHES, 5);
    PIN(QK_COUNTER_FAILED_STORES, 6);
    PIN(QK_ZEROS_NONE, 0), PIN(QK_ZEROS_CONSTANT, 1), PIN(QK_ZEROS_INT, 2), PIN(QK_ZEROS_FLOAT, 3);
    PIN(QK_ZEROS_OFFSET, 4);
    PIN(QK_X_SCALES_NONE, 0), PIN(QK_X_SCALES_TENSOR, 1), PIN(QK_X_SCALES_TOKEN, 2), PIN(QK_X_SCALES_BLOCK, 3);
    PIN(QK_GATE_NONE, 0), PIN(QK_GATE_SILU, 1), PIN(QK_GATE_GELU, 2), PIN(QK_GATE_GELU_TANH, 3);
    PIN(QK_GATE_CLAMPED, 4), PIN(QK_ROUTING_INT64_IDS, 1), PIN(QK_ROUTING_WEIGHTS_ON_INPUT, 2);
    PIN(QK_BACKEND_DEFAULT, 0), PIN(QK_BACKEND_WGMMA, 1), PIN(QK_BACKEND_MMA, 2);
    PIN(QK_OP_BATCH_INVARIANT, 1), PIN(QK_OP_F16_ACCUMULATE, 2), PIN(QK_OP_ACT_ORDER, 4);
    PIN(QK_OP_GATE_INTERLEAVED, 8), PIN(QK_OP_PAIR_TABLE, 16), PIN(QK_ARGS_NO_OVERLAP, 1);
    PIN(QK_ALL_CHANNELS, -1), PIN(QK_MAX_GLOBAL_SCALES, 8), PIN(QK_MAX_SIBLINGS, 3), PIN(QK_MAX_EXPERTS, 4096);
}

static TEST(types) {
    PIN(QK_TYPE_DEFAULT, 0), PIN(QK_F16, 1), PIN(QK_BF16, 2), PIN(QK_F32, 3);
    PIN(QK_INT32, 4), PIN(QK_E8M0, 5), PIN(QK_TYPE_NONE, 6);
    PIN(QK_UINT1, 17), PIN(QK_UINT2, 18), PIN(QK_UINT3, 19), PIN(QK_UINT4, 20);
    PIN(QK_UINT5, 21), PIN(QK_UINT6, 22), PIN(QK_UINT7, 23), PIN(QK_UINT8, 24);
    PIN(QK_INT1, 33), PIN(QK_INT2, 34), PIN(QK_INT3, 35), PIN(QK_INT4, 36);
    PIN(QK_INT5, 37), PIN(QK_INT6, 38), PIN(QK_INT7, 39), PIN(QK_INT8, 40), PIN(QK_TERNARY, 41);
    PIN(QK_E4M3, 48), PIN(QK_E5M2, 49), PIN(QK_E2M3, 50), PIN(QK_E3M2, 51), PIN(QK_E2M1, 52);
    PIN(QK_LUT1, 65), PIN(QK_LUT2, 66), PIN(QK_LUT3, 67), PIN(QK_LUT4, 68), PIN(QK_LUT8, 72);
    PIN(QK_NF4, 80), PIN(QK_IQ4_NL, 81);
}

static TEST(layouts) {
    PIN(QK_LAYOUT_PLAIN, 0), PIN(QK_LAYOUT_GPTQ, 1), PIN(QK_LAYOUT_GPTQ_V2, 2), PIN(QK_LAYOUT_COLUMNS, 2);
    PIN(QK_LAYOUT_GPTQ_BORROW, 3), PIN(QK_LAYOUT_AWQ, 4), PIN(QK_LAYOUT_ROWS, 5);
    PIN(QK_LAYOUT_COMPRESSED_TENSORS, 6), PIN(QK_LAYOUT_COMPRESSED_TENSORS_PADDED, 7);
    PIN(QK_LAYOUT_BITSANDBYTES, 8), PIN(QK_LAYOUT_GGUF_Q4_0, 66), PIN(QK_LAYOUT_GGUF_Q4_1, 67);
    PIN(QK_LAYOUT_GGUF_Q5_0, 70), PIN(QK_LAYOUT_GGUF_Q5_1, 71), PIN(QK_LAYOUT_GGUF_Q8_0, 72);
    PIN(QK_LAYOUT_GGUF_Q2_K, 74), PIN(QK_LAYOUT_GGUF_Q3_K, 75), PIN(QK_LAYOUT_GGUF_Q4_K, 76);
    PIN(QK_LAYOUT_GGUF_Q5_K, 77), PIN(QK_LAYOUT_GGUF_Q6_K, 78), PIN(QK_LAYOUT_GGUF_IQ4_NL, 84);
    PIN(QK_LAYOUT_GGUF_IQ4_XS, 87), PIN(QK_LAYOUT_GGUF_MXFP4, 103);
}

static TEST(roles) {
    PIN(QK_ROLE_OTHER, 0), PIN(QK_ROLE_ROUTER, 1), PIN(QK_ROLE_Q_LATENT, 2), PIN(QK_ROLE_KV_LATENT, 3);
    PIN(QK_ROLE_Q, 4), PIN(QK_ROLE_K, 5), PIN(QK_ROLE_V, 6), PIN(QK_ROLE_QKV, 7), PIN(QK_ROLE_O, 8);
    PIN(QK_ROLE_GATE, 9), PIN(QK_ROLE_UP, 10), PIN(QK_ROLE_GATE_UP, 11);
    PIN(QK_ROLE_GATE_UP_INTERLEAVED, 12), PIN(QK_ROLE_DOWN, 13), PIN(QK_ROLE_HEAD, 14);
}

/* A struct may grow at its end, and then its size is raised here. */
static TEST(struct_layouts) {
    AT(qk_context_desc, size, 0), AT(qk_context_desc, target, 8);
    AT(qk_context_desc, cache_path, 16), AT(qk_context_desc, readonly_cache_paths, 24);
    AT(qk_context_desc, cache_max_bytes, 32), AT(qk_context_desc, dump_path, 40);
    AT(qk_context_desc, log, 48), AT(qk_context_desc, log_user, 56);
    AT(qk_context_desc, log_level, 64), AT(qk_context_desc, on_miss, 68);
    PIN(sizeof(qk_context_desc), 72);

    AT(qk_op_desc, size, 0), AT(qk_op_desc, n, 8), AT(qk_op_desc, k, 16);
    AT(qk_op_desc, weight, 24), AT(qk_op_desc, activation, 28), AT(qk_op_desc, group_size, 32);
    AT(qk_op_desc, zeros, 40), AT(qk_op_desc, zero, 44), AT(qk_op_desc, scale_type, 48);
    AT(qk_op_desc, output, 52), AT(qk_op_desc, bias_type, 56), AT(qk_op_desc, backend, 60);
    AT(qk_op_desc, flags, 64), AT(qk_op_desc, group_channels, 72);
    AT(qk_op_desc, group_count, 80), AT(qk_op_desc, global_scales, 88);
    AT(qk_op_desc, x_scales, 96), AT(qk_op_desc, gate, 100);
    AT(qk_op_desc, experts, 104);
    PIN(sizeof(qk_op_desc), 112);

    AT(qk_source, size, 0), AT(qk_source, layout, 8), AT(qk_source, codes, 16);
    AT(qk_source, scales, 24), AT(qk_source, zeros, 32);
    AT(qk_source, table, 40), AT(qk_source, super_scales, 48);
    AT(qk_source, super_zeros, 56), AT(qk_source, scale_table, 64);
    AT(qk_source, scale_offset, 72), AT(qk_source, global_scales, 80);
    AT(qk_source, part_rows, 88), AT(qk_source, g_idx, 96);
    PIN(sizeof(qk_source), 104);

    AT(qk_args, size, 0), AT(qk_args, m, 8), AT(qk_args, x, 16);
    AT(qk_args, weights, 24), AT(qk_args, y, 32), AT(qk_args, x_stride, 40);
    AT(qk_args, y_stride, 48), AT(qk_args, bias, 56), AT(qk_args, workspace, 64);
    AT(qk_args, workspace_bytes, 72), AT(qk_args, flags, 80);
    AT(qk_args, x_scales, 88), AT(qk_args, residual, 96);
    AT(qk_args, residual_stride, 104), AT(qk_args, scalar, 112);
    PIN(sizeof(qk_args), 120);

    AT(qk_quantize_x_args, size, 0), AT(qk_quantize_x_args, m, 8);
    AT(qk_quantize_x_args, x, 16), AT(qk_quantize_x_args, codes, 24);
    AT(qk_quantize_x_args, scales, 32), AT(qk_quantize_x_args, type, 40);
    AT(qk_quantize_x_args, x_stride, 48), AT(qk_quantize_x_args, codes_stride, 56);
    AT(qk_quantize_x_args, flags, 64), PIN(sizeof(qk_quantize_x_args), 72);
}

static TEST(expert_struct_layouts) {
    AT(qk_routing, size, 0), AT(qk_routing, tokens, 8);
    AT(qk_routing, top_k, 16), AT(qk_routing, ids, 24);
    AT(qk_routing, weights, 32), AT(qk_routing, weight_type, 40);
    AT(qk_routing, flags, 48), AT(qk_routing, expert_map, 56);
    AT(qk_routing, map_size, 64);
    PIN(sizeof(qk_routing), 72);

    AT(qk_expert_layer_args, size, 0), AT(qk_expert_layer_args, x, 8);
    AT(qk_expert_layer_args, gate_up_weights, 16), AT(qk_expert_layer_args, down_weights, 24);
    AT(qk_expert_layer_args, y, 32), AT(qk_expert_layer_args, workspace, 40);
    AT(qk_expert_layer_args, workspace_bytes, 48), AT(qk_expert_layer_args, x_stride, 56);
    AT(qk_expert_layer_args, y_stride, 64), AT(qk_expert_layer_args, gate_up_bias, 72);
    AT(qk_expert_layer_args, down_bias, 80), AT(qk_expert_layer_args, residual, 88);
    AT(qk_expert_layer_args, residual_stride, 96), AT(qk_expert_layer_args, scalar, 104);
    AT(qk_expert_layer_args, flags, 112), AT(qk_expert_layer_args, x_type, 120);
    AT(qk_expert_layer_args, x_scales, 128), AT(qk_expert_layer_args, down_x_scale, 136);
    PIN(sizeof(qk_expert_layer_args), 144);

    AT(qk_group_args, size, 0), AT(qk_group_args, offsets, 8);
    AT(qk_group_args, places, 16), AT(qk_group_args, x, 24);
    AT(qk_group_args, rows, 32), AT(qk_group_args, workspace, 40);
    AT(qk_group_args, workspace_bytes, 48), AT(qk_group_args, x_stride, 56);
    AT(qk_group_args, rows_stride, 64), AT(qk_group_args, x_scales, 72);
    AT(qk_group_args, row_scales, 80), AT(qk_group_args, flags, 88);
    PIN(sizeof(qk_group_args), 96);

    AT(qk_combine_args, size, 0), AT(qk_combine_args, rows, 8);
    AT(qk_combine_args, places, 16), AT(qk_combine_args, y, 24);
    AT(qk_combine_args, rows_stride, 32), AT(qk_combine_args, y_stride, 40);
    AT(qk_combine_args, residual, 48), AT(qk_combine_args, residual_stride, 56);
    AT(qk_combine_args, scalar, 64), AT(qk_combine_args, flags, 72);
    PIN(sizeof(qk_combine_args), 80);

    AT(qk_expert_layer_info, size, 0), AT(qk_expert_layer_info, name, 8);
    AT(qk_expert_layer_info, experts, 16), AT(qk_expert_layer_info, top_k, 24);
    AT(qk_expert_layer_info, hidden, 32), AT(qk_expert_layer_info, width, 40);
    AT(qk_expert_layer_info, gate, 48), AT(qk_expert_layer_info, gate_flags, 56);
    PIN(sizeof(qk_expert_layer_info), 64);
    AT(qk_model_info, expert_layer_count, 40), PIN(sizeof(qk_model_info), 48);
}

static TEST(model_struct_layouts) {
    AT(qk_layer_info, size, 0), AT(qk_layer_info, name, 8);
    AT(qk_layer_info, format, 16), AT(qk_layer_info, n, 24);
    AT(qk_layer_info, k, 32), AT(qk_layer_info, weight, 40);
    AT(qk_layer_info, scale_type, 44), AT(qk_layer_info, group_size, 48);
    AT(qk_layer_info, stored_bytes, 56), AT(qk_layer_info, role, 64);
    AT(qk_layer_info, expert, 72), PIN(sizeof(qk_layer_info), 80);

    AT(qk_rank, size, 0), AT(qk_rank, tp_rank, 8);
    AT(qk_rank, tp_size, 16), AT(qk_rank, ep_rank, 24);
    AT(qk_rank, ep_size, 32), PIN(sizeof(qk_rank), 40);

    AT(qk_weights_info, size, 0), AT(qk_weights_info, bias, 8);
    AT(qk_weights_info, bias_bytes, 16), AT(qk_weights_info, x_scale, 24);
    AT(qk_weights_info, scratch_bytes, 32), PIN(sizeof(qk_weights_info), 40);
}

static TEST(version) {
    char expected[32];
    snprintf(expected, sizeof expected, "%d.%d.%d", QK_VERSION_MAJOR, QK_VERSION_MINOR, QK_VERSION_PATCH);
    assert_string_equal(qk_version(), expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(statuses),       cmocka_unit_test(constants),
                                       cmocka_unit_test(types),          cmocka_unit_test(layouts),
                                       cmocka_unit_test(roles),          cmocka_unit_test(model_struct_layouts),
                                       cmocka_unit_test(struct_layouts), cmocka_unit_test(expert_struct_layouts),
                                       cmocka_unit_test(version)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
