/* What each checkpoint layout can hold, and how large its tensors are. */
#include "base/integers.h"
#include "base/numbers.h"
#include "problem/problem.h"

#include <inttypes.h>

typedef struct gguf_type {
    const char *name;
    qk_layout layout;
    qk_type weight, scale_type;
    qk_zeros zeros;
    int zero, group_size, block_weights, block_bytes;
} gguf_type;

static const gguf_type gguf_types[] = {
    {"Q4_0", QK_LAYOUT_GGUF_Q4_0, QK_UINT4, QK_F16, QK_ZEROS_CONSTANT, 8, 32, 32, 18},
    {"Q4_1", QK_LAYOUT_GGUF_Q4_1, QK_UINT4, QK_F16, QK_ZEROS_OFFSET, 0, 32, 32, 20},
    {"Q5_0", QK_LAYOUT_GGUF_Q5_0, QK_UINT5, QK_F16, QK_ZEROS_CONSTANT, 16, 32, 32, 22},
    {"Q5_1", QK_LAYOUT_GGUF_Q5_1, QK_UINT5, QK_F16, QK_ZEROS_OFFSET, 0, 32, 32, 24},
    {"Q8_0", QK_LAYOUT_GGUF_Q8_0, QK_INT8, QK_F16, QK_ZEROS_CONSTANT, 0, 32, 32, 34},
    {"Q2_K", QK_LAYOUT_GGUF_Q2_K, QK_UINT2, QK_UINT4, QK_ZEROS_OFFSET, 0, 16, 256, 84},
    {"Q3_K", QK_LAYOUT_GGUF_Q3_K, QK_UINT3, QK_INT6, QK_ZEROS_CONSTANT, 4, 16, 256, 110},
    {"Q4_K", QK_LAYOUT_GGUF_Q4_K, QK_UINT4, QK_UINT6, QK_ZEROS_OFFSET, 0, 32, 256, 144},
    {"Q5_K", QK_LAYOUT_GGUF_Q5_K, QK_UINT5, QK_UINT6, QK_ZEROS_OFFSET, 0, 32, 256, 176},
    {"Q6_K", QK_LAYOUT_GGUF_Q6_K, QK_UINT6, QK_INT8, QK_ZEROS_CONSTANT, 32, 16, 256, 210},
    {"IQ4_NL", QK_LAYOUT_GGUF_IQ4_NL, QK_IQ4_NL, QK_F16, QK_ZEROS_CONSTANT, 0, 32, 32, 18},
    {"IQ4_XS", QK_LAYOUT_GGUF_IQ4_XS, QK_IQ4_NL, QK_INT6, QK_ZEROS_CONSTANT, 0, 32, 256, 136},
    {"MXFP4", QK_LAYOUT_GGUF_MXFP4, QK_E2M1, QK_E8M0, QK_ZEROS_CONSTANT, 0, 32, 32, 17},
};

static qk_status find_gguf_type(qk_layout layout, const gguf_type **type) {
    for (*type = gguf_types; *type < gguf_types + QK_COUNT_OF(gguf_types); ++*type)
        if ((*type)->layout == layout) return QK_OK;
    if ((unsigned)layout <= QK_LAYOUT_BITSANDBYTES)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "layout is %d, which is no QK_LAYOUT_GGUF_* layout", (int)layout);
    return QK_FAIL(QK_ERR_ENUM, "layout is %d, which is no qk_layout", (int)layout);
}

qk_status qk_op_desc_set_gguf(qk_op_desc *desc, qk_layout layout) {
    QK_REQUIRE(desc);
    qk_op_desc whole;
    const gguf_type *type = NULL;
    QK_TRY(qk_read_struct("qk_op_desc", desc, &whole, offsetof(qk_op_desc, group_count), sizeof whole));
    QK_TRY(find_gguf_type(layout, &type));
    desc->weight = type->weight;
    desc->scale_type = type->scale_type;
    desc->zeros = type->zeros;
    desc->zero = type->zero;
    desc->group_size = type->group_size;
    desc->group_channels = 1;
    return QK_OK;
}

static qk_status gguf_sizes(const qk_problem *problem, qk_layout layout, qk_source_sizes *sizes) {
    const gguf_type *type = NULL;
    QK_TRY(find_gguf_type(layout, &type));
    const int64_t group_size = problem->group_size == QK_WHOLE_ROW ? problem->k : problem->group_size;
    if (problem->k % type->block_weights)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "k is %" PRId64 ", but a row of %s is whole blocks of %d", problem->k,
                       type->name, type->block_weights);
    if (problem->weight != type->weight || problem->scale_type != type->scale_type || problem->zeros != type->zeros ||
        problem->zero != type->zero || group_size != type->group_size || problem->group_channels != 1 ||
        problem->flags & QK_OP_ACT_ORDER)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "the op's format is not %s's: describe it with qk_op_desc_set_gguf",
                       type->name);
    sizes->codes = (size_t)(problem->n * (problem->k / type->block_weights) * type->block_bytes);
    return QK_OK;
}

/* Bytes of one stream. */
static int64_t stream_bytes(qk_layout layout, int64_t length, int bits) {
    if (layout == QK_LAYOUT_PLAIN) return length;
    if (layout == QK_LAYOUT_ROWS || layout == QK_LAYOUT_BITSANDBYTES) return qk_ceil_div(length * bits, 8);
    if (layout == QK_LAYOUT_COMPRESSED_TENSORS_PADDED) return 4 * qk_ceil_div(length, 32 / bits);
    return 4 * qk_ceil_div(length * bits, 32);
}

static qk_status check_layout(const qk_problem *problem, qk_layout layout) {
    const int bits = qk_type_bits(problem->weight);
    if ((layout == QK_LAYOUT_AWQ || layout == QK_LAYOUT_BITSANDBYTES) && bits != 4)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "%s cannot hold codes of %d bits, only of 4: use QK_LAYOUT_ROWS",
                       layout == QK_LAYOUT_AWQ ? "QK_LAYOUT_AWQ" : "QK_LAYOUT_BITSANDBYTES", bits);
    if (layout == QK_LAYOUT_GPTQ_BORROW && bits != 2 && bits != 4 && bits != 8)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "QK_LAYOUT_GPTQ_BORROW cannot hold codes of %d bits: use QK_LAYOUT_GPTQ",
                       bits);
    if (layout == QK_LAYOUT_BITSANDBYTES && problem->zeros == QK_ZEROS_INT)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "QK_LAYOUT_BITSANDBYTES has no integer zeros: use QK_LAYOUT_ROWS");
    return QK_OK;
}

static void add_scale_sizes(const qk_problem *problem, qk_layout layout, qk_source_sizes *sizes) {
    const int64_t rows = qk_ceil_div(problem->n, problem->group_channels), groups = problem->group_count;
    sizes->scales = (size_t)(rows * groups) * qk_type_bytes(problem->scale_type);
    if (problem->zeros == QK_ZEROS_INT)
        sizes->zeros = (size_t)(groups * stream_bytes(layout, rows, qk_type_bits(problem->weight)));
    else if (problem->zeros != QK_ZEROS_CONSTANT) sizes->zeros = sizes->scales;
    if (qk_type_is_integer(problem->scale_type)) {
        sizes->super_scales = (size_t)(problem->n * qk_ceil_div(problem->k, 256) * 2);
        if (problem->zeros == QK_ZEROS_OFFSET) sizes->super_zeros = sizes->super_scales;
    } else if (problem->scale_type == QK_LUT8) {
        sizes->super_scales = (size_t)qk_ceil_div(problem->n * groups, 256) * sizeof(float);
        sizes->scale_table = 256 * sizeof(float);
    }
}

qk_status qk_source_sizes_of(const qk_problem *problem, qk_layout layout, qk_source_sizes *sizes) {
    const int bits = qk_type_bits(problem->weight);
    *sizes = (qk_source_sizes){.global_scales = (size_t)problem->global_scales * sizeof(float)};
    if ((unsigned)layout > QK_LAYOUT_BITSANDBYTES) return gguf_sizes(problem, layout, sizes);
    QK_TRY(check_layout(problem, layout));
    sizes->codes = (size_t)(layout == QK_LAYOUT_AWQ ? problem->k * stream_bytes(layout, problem->n, bits)
                                                    : problem->n * stream_bytes(layout, problem->k, bits));
    if (qk_type_is_lut(problem->weight))
        sizes->table = sizeof(float) << (problem->flags & QK_OP_PAIR_TABLE ? 2 * bits + 1 : bits);
    add_scale_sizes(problem, layout, sizes);
    return QK_OK;
}
