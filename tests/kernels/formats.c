#include "suite.h"

#include "harness/parallel.h"

static const struct {
    int64_t group_size;
    qk_zeros zeros;
    int zero;
    qk_type activation, scale_type, output;
    uint64_t flags;
} formats[FORMAT_COUNT] = {
    [USUAL] = {128, QK_ZEROS_CONSTANT, 8, QK_F16, QK_F16, QK_F16, 0},
    [G32_INT_BF16] = {32, QK_ZEROS_INT, 0, QK_BF16, QK_F16, QK_F32, 0},
    [G64_INT_BF16] = {64, QK_ZEROS_INT, 0, QK_BF16, QK_BF16, QK_BF16, 0},
    [ROW_NO_ZEROS] = {QK_WHOLE_ROW, QK_ZEROS_NONE, 0, QK_F16, QK_BF16, QK_BF16, 0},
    [G256_INT_TO_F32] = {256, QK_ZEROS_INT, 0, QK_F16, QK_F16, QK_F32, 0},
    [G32_ZERO_15] = {32, QK_ZEROS_CONSTANT, 15, QK_F16, QK_BF16, QK_F16, 0},
    [G384_ZERO_7_BF16] = {384, QK_ZEROS_CONSTANT, 7, QK_BF16, QK_F16, QK_F16, 0},
    [ROW_INT_BF16] = {QK_WHOLE_ROW, QK_ZEROS_INT, 0, QK_BF16, QK_BF16, QK_F32, 0},
    [F16_SUMS] = {128, QK_ZEROS_INT, 0, QK_F16, QK_F16, QK_F32, QK_OP_F16_ACCUMULATE},
    [INVARIANT] = {128, QK_ZEROS_CONSTANT, 8, QK_F16, QK_F16, QK_F16, QK_OP_BATCH_INVARIANT},
};

bool backend_has(format_id format) {
    return suite.backend == QK_BACKEND_MMA || !(formats[format].flags & QK_OP_F16_ACCUMULATE);
}

qk_op_desc layer_desc(format_id format, int64_t n, int64_t k) {
    qk_op_desc desc = qk_op_desc_for(n, k, QK_UINT4, formats[format].activation);
    desc.group_size = formats[format].group_size;
    desc.zeros = formats[format].zeros;
    desc.zero = formats[format].zero;
    desc.scale_type = formats[format].scale_type;
    desc.output = formats[format].output;
    desc.flags = formats[format].flags;
    desc.backend = suite.backend;
    return desc;
}

int64_t least_k(format_id format) {
    return formats[format].group_size == QK_WHOLE_ROW ? 8 : formats[format].group_size + 8;
}

static qk_status create_example(format_id format, qk_op **op) {
    const qk_op_desc desc = layer_desc(format, 64, 1024);
    return qk_op_create(suite.context, &desc, op);
}

int tilings_of(format_id format, qk_tiling tilings[QK_MAX_TILINGS]) {
    qk_op *op = NULL;
    OK(create_example(format, &op));
    qk_tiling_range all[QK_MAX_TILINGS];
    const int count = qk_list_tilings(qk_op_problem(op), qk_op_target(op), all);
    qk_op_destroy(op);
    for (int i = 0; i < count; i++) tilings[i] = all[i].tiling;
    return count;
}

enum { MOST_KERNELS = 2 * QK_MAX_TILINGS };

static qk_status compile_one(void *user, int64_t index) {
    qk_op *op = ((qk_op **)user)[index % FORMAT_COUNT];
    const int kernel = (int)(index / FORMAT_COUNT);
    return kernel < qk_op_kernel_count(op) ? qk_op_kernel_compile(op, kernel) : QK_OK;
}

qk_status compile_formats(void) {
    qk_op *ops[FORMAT_COUNT] = {0};
    qk_status status = QK_OK;
    for (format_id format = 0; format < FORMAT_COUNT && status == QK_OK; format++)
        if (backend_has(format)) status = create_example(format, &ops[format]);
    if (status == QK_OK) status = qk_parallel_for(FORMAT_COUNT * MOST_KERNELS, qk_core_count(), compile_one, ops);
    for (format_id format = 0; format < FORMAT_COUNT; format++) qk_op_destroy(ops[format]);
    return status;
}
