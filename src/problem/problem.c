#include "problem/problem.h"

#include "base/integers.h"
#include "base/numbers.h"

#include <inttypes.h>

/* More weights than any card could hold, and few enough that sizes in bytes stay far from overflow. */
#define MAX_WEIGHTS (INT64_C(1) << 42)

static qk_status check_extent(const char *name, int64_t value) {
    if (value < 1) return QK_FAIL(QK_ERR_SIZE, "%s is %" PRId64 ", but must be at least 1", name, value);
    if (value > QK_MAX_EXTENT)
        return QK_FAIL(QK_ERR_OVERFLOW, "%s is %" PRId64 ", above the limit of 2^30", name, value);
    return QK_OK;
}

static qk_status check_shape(const qk_problem *problem) {
    QK_TRY(check_extent("n", problem->n));
    QK_TRY(check_extent("k", problem->k));
    if (problem->n * problem->k > MAX_WEIGHTS)
        return QK_FAIL(QK_ERR_OVERFLOW, "n %" PRId64 " by k %" PRId64 " is above the limit of 2^42 weights", problem->n,
                       problem->k);
    if (problem->k % 8 != 0)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "k is %" PRId64 ", but must be a multiple of 8: pad it to %" PRId64,
                       problem->k, qk_round_up(problem->k, 8));
    return QK_OK;
}

/* `allowed` ends with QK_TYPE_DEFAULT. */
static qk_status check_type(const char *field, qk_type type, const qk_type *allowed, const char *advice) {
    if (!qk_type_name(type)) return QK_FAIL(QK_ERR_ENUM, "%s is %d, which is no qk_type", field, (int)type);
    for (; *allowed != QK_TYPE_DEFAULT; allowed++)
        if (*allowed == type) return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED, "%s cannot be %s: use %s", field, qk_type_name(type), advice);
}

static qk_status settle_types(qk_problem *problem) {
    static const qk_type codes[] = {QK_UINT4, QK_TYPE_DEFAULT};
    static const qk_type halves[] = {QK_F16, QK_BF16, QK_TYPE_DEFAULT};
    static const qk_type floats[] = {QK_F16, QK_BF16, QK_F32, QK_TYPE_DEFAULT};
    if (problem->scale_type == QK_TYPE_DEFAULT) problem->scale_type = problem->activation;
    if (problem->output == QK_TYPE_DEFAULT) problem->output = problem->activation;
    if (problem->bias_type == QK_TYPE_DEFAULT) problem->bias_type = problem->activation;
    QK_TRY(check_type("weight", problem->weight, codes, "uint4"));
    QK_TRY(check_type("activation", problem->activation, halves, "f16 or bf16"));
    QK_TRY(check_type("scale_type", problem->scale_type, halves, "f16 or bf16"));
    QK_TRY(check_type("output", problem->output, floats, "f16, bf16 or f32"));
    return check_type("bias_type", problem->bias_type, floats, "f16, bf16 or f32");
}

static qk_status settle_group(qk_problem *problem) {
    const int64_t size = problem->group_size;
    if (size < 1 && size != QK_WHOLE_ROW)
        return QK_FAIL(QK_ERR_SIZE, "group_size is %" PRId64 ", but must be positive, or -1 for a whole row", size);
    if (size >= problem->k) problem->group_size = QK_WHOLE_ROW;
    if (problem->group_size == QK_WHOLE_ROW || size == 32 || size == 64 || size % 128 == 0) return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED,
                   "group_size is %" PRId64 ": use 32, 64, a multiple of 128, or -1 for a whole row", size);
}

static qk_status settle_zeros(qk_problem *problem) {
    switch (problem->zeros) {
    case QK_ZEROS_NONE:
        problem->zeros = QK_ZEROS_CONSTANT;
        problem->zero = 0;
        return QK_OK;
    case QK_ZEROS_INT: problem->zero = 0; return QK_OK;
    case QK_ZEROS_CONSTANT:
        if (problem->zero >= 0 && problem->zero <= 15) return QK_OK;
        return QK_FAIL(QK_ERR_SIZE, "zero is %d, but 4-bit codes run from 0 to 15", (int)problem->zero);
    }
    return QK_FAIL(QK_ERR_ENUM, "zeros is %d, which is no qk_zeros", (int)problem->zeros);
}

static qk_status check_modes(const qk_problem *problem) {
    if ((unsigned)problem->backend > QK_BACKEND_MMA)
        return QK_FAIL(QK_ERR_ENUM, "backend is %d, which is no qk_backend", (int)problem->backend);
    if (problem->flags & ~(uint64_t)(QK_OP_BATCH_INVARIANT | QK_OP_F16_ACCUMULATE))
        return QK_FAIL(QK_ERR_ENUM, "flags is 0x%" PRIx64 ", which has bits that are no QK_OP_* flag", problem->flags);
    if (problem->flags & QK_OP_F16_ACCUMULATE && problem->activation != QK_F16)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "fp16 accumulation needs f16 activations, not %s",
                       qk_type_name(problem->activation));
    return QK_OK;
}

qk_status qk_problem_from_desc(const qk_op_desc *desc, qk_problem *problem) {
    QK_REQUIRE(desc);
    *problem = qk_op_desc_for(0, 0, QK_TYPE_DEFAULT, QK_TYPE_DEFAULT);
    QK_TRY(qk_read_struct("qk_op_desc", desc, problem, offsetof(qk_op_desc, group_size), sizeof *problem));
    problem->size = sizeof *problem;
    QK_TRY(check_shape(problem));
    QK_TRY(settle_types(problem));
    QK_TRY(settle_group(problem));
    QK_TRY(settle_zeros(problem));
    return check_modes(problem);
}

int64_t qk_group_count(const qk_problem *problem) {
    return problem->group_size == QK_WHOLE_ROW ? 1 : qk_ceil_div(problem->k, problem->group_size);
}

qk_status qk_source_sizes_of(const qk_problem *problem, qk_layout layout, qk_source_sizes *sizes) {
    const size_t n = (size_t)problem->n, k = (size_t)problem->k, groups = (size_t)qk_group_count(problem);
    const size_t packed_row = (size_t)qk_ceil_div(problem->n, 8) * 4;
    if ((unsigned)layout > QK_LAYOUT_AWQ)
        return QK_FAIL(QK_ERR_ENUM, "layout is %d, which is no qk_layout", (int)layout);
    sizes->codes = layout == QK_LAYOUT_PLAIN ? n * k : layout == QK_LAYOUT_AWQ ? k * packed_row : n * k / 2;
    sizes->scales = n * groups * qk_type_bytes(problem->scale_type);
    sizes->zeros = problem->zeros == QK_ZEROS_INT ? groups * (layout == QK_LAYOUT_PLAIN ? n : packed_row) : 0;
    return QK_OK;
}
