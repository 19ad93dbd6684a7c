#include "suite.h"

#include "harness/batch.h"

static const struct {
    int64_t group_size;
    qk_zeros zeros;
    int zero;
    qk_type activation, scale_type, output;
    uint64_t flags;
} formats[FORMAT_COUNT] = {
    [USUAL] = {128, QK_ZEROS_CONSTANT, 8, QK_F16, QK_F16, QK_F16, 0},
    [G32_INT_BF16] = {32, QK_ZEROS_INT, 0, QK_BF16, QK_F16, QK_F32, 0},
    [ROW_NO_ZEROS] = {QK_WHOLE_ROW, QK_ZEROS_NONE, 0, QK_F16, QK_BF16, QK_BF16, 0},
    [G256_INT_TO_F32] = {256, QK_ZEROS_INT, 0, QK_F16, QK_F16, QK_F32, 0},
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

/* The formats take turns at being wide. */
static qk_status create_example(format_id format, qk_op **op) {
    const qk_op_desc desc =
        layer_desc(format, format % 2 ? WIDE_N : 64, 2048 + 128); /* as ragged Ks, in single steps */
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

void compile_formats(void) {
    static qk_batch batch;
    for (format_id format = 0; format < FORMAT_COUNT; format++) {
        qk_op *op = NULL;
        if (!backend_has(format) || create_example(format, &op) != QK_OK) continue;
        qk_tiling_range tilings[QK_MAX_TILINGS];
        qk_batch_add_packing(&batch, op, true);
        for (int i = qk_list_tilings(qk_op_problem(op), qk_op_target(op), tilings); i-- > 0;)
            qk_batch_add_plan(&batch, op, &(qk_plan){.tiling = tilings[i].tiling, .split = 2, .teams = 1});
        qk_op_destroy(op);
    }
    qk_batch_compile(&batch);
}
