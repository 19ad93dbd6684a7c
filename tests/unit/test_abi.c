/* The numbers that compiled programs hold. Add to these lists; never change an entry. */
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
    PIN(QK_TYPE_DEFAULT, 0), PIN(QK_F16, 1), PIN(QK_BF16, 2), PIN(QK_F32, 3), PIN(QK_UINT4, 20);
    PIN(QK_ZEROS_NONE, 0), PIN(QK_ZEROS_CONSTANT, 1), PIN(QK_ZEROS_INT, 2);
    PIN(QK_BACKEND_DEFAULT, 0), PIN(QK_BACKEND_WGMMA, 1), PIN(QK_BACKEND_MMA, 2);
    PIN(QK_LAYOUT_PLAIN, 0), PIN(QK_LAYOUT_GPTQ, 1), PIN(QK_LAYOUT_GPTQ_V2, 2), PIN(QK_LAYOUT_GPTQ_BORROW, 3);
    PIN(QK_LAYOUT_AWQ, 4);
    PIN(QK_OP_BATCH_INVARIANT, 1), PIN(QK_OP_F16_ACCUMULATE, 2), PIN(QK_ARGS_NO_OVERLAP, 1);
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
    AT(qk_op_desc, flags, 64), PIN(sizeof(qk_op_desc), 72);

    AT(qk_source, size, 0), AT(qk_source, layout, 8), AT(qk_source, codes, 16);
    AT(qk_source, scales, 24), AT(qk_source, zeros, 32), PIN(sizeof(qk_source), 40);

    AT(qk_args, size, 0), AT(qk_args, m, 8), AT(qk_args, x, 16);
    AT(qk_args, weights, 24), AT(qk_args, y, 32), AT(qk_args, x_stride, 40);
    AT(qk_args, y_stride, 48), AT(qk_args, bias, 56), AT(qk_args, workspace, 64);
    AT(qk_args, workspace_bytes, 72), AT(qk_args, flags, 80), PIN(sizeof(qk_args), 88);

    AT(qk_layer_info, size, 0), AT(qk_layer_info, name, 8);
    AT(qk_layer_info, n, 16), AT(qk_layer_info, k, 24);
    AT(qk_layer_info, weight, 32), AT(qk_layer_info, scale_type, 36);
    AT(qk_layer_info, group_size, 40), AT(qk_layer_info, stored_bytes, 48);
    PIN(sizeof(qk_layer_info), 56);

    AT(qk_layer_data, size, 0), AT(qk_layer_data, codes_bytes, 8);
    AT(qk_layer_data, scales_bytes, 16), AT(qk_layer_data, zeros_bytes, 24);
    AT(qk_layer_data, bias, 32), AT(qk_layer_data, bias_bytes, 40);
    PIN(sizeof(qk_layer_data), 48);
}

static TEST(version) {
    char expected[32];
    snprintf(expected, sizeof expected, "%d.%d.%d", QK_VERSION_MAJOR, QK_VERSION_MINOR, QK_VERSION_PATCH);
    assert_string_equal(qk_version(), expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(statuses), cmocka_unit_test(constants),
                                       cmocka_unit_test(struct_layouts), cmocka_unit_test(version)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
