/* What needs no device: the ABI, refusals, plans, and the real compiler's account of the kernels. */
#include "tests/unit/offline.h"
#include "harness/gemv_trial.h"
#include "jit/compiler.h"

#define AT(type, field, offset) assert_int_equal(offsetof(type, field), offset)

/* Add to these; never change an entry. */
static TEST(abi) {
    assert_int_equal(QK_GEMV_NK, 0);
    assert_int_equal(QK_GEMV_KN, 1);
    assert_int_equal(QK_GEMV_BATCH_INVARIANT, 1);
    AT(qk_gemv_desc, type, 8), AT(qk_gemv_desc, layout, 12), AT(qk_gemv_desc, output, 16);
    AT(qk_gemv_desc, bias_type, 20), AT(qk_gemv_desc, mask_type, 24), AT(qk_gemv_desc, flags, 28);
    AT(qk_gemv_args, n, 8), AT(qk_gemv_args, k, 16), AT(qk_gemv_args, matrix, 24), AT(qk_gemv_args, x, 32);
    AT(qk_gemv_args, y, 40), AT(qk_gemv_args, batch, 48), AT(qk_gemv_args, row_stride, 56);
    AT(qk_gemv_args, matrix_stride, 64), AT(qk_gemv_args, x_stride, 72), AT(qk_gemv_args, y_stride, 80);
    AT(qk_gemv_args, indices, 88), AT(qk_gemv_args, matrix_count, 96), AT(qk_gemv_args, bias, 104);
    AT(qk_gemv_args, bias_stride, 112), AT(qk_gemv_args, residual, 120), AT(qk_gemv_args, residual_stride, 128);
    AT(qk_gemv_args, mask, 136), AT(qk_gemv_args, mask_stride, 144), AT(qk_gemv_args, scalar, 152);
    AT(qk_gemv_args, lower_clamp, 160), AT(qk_gemv_args, flags, 168);
    assert_int_equal(sizeof(qk_gemv_desc), 32);
    assert_int_equal(sizeof(qk_gemv_args), 176);
}

#define BAD_DESC(change, status, words)                                                                                \
    do {                                                                                                               \
        qk_gemv_desc desc = qk_gemv_desc_for(QK_F16, QK_GEMV_NK);                                                      \
        change;                                                                                                        \
        EXPECT_ERROR(qk_gemv_create(context, &desc, &gemv), status, words);                                            \
        assert_null(gemv);                                                                                             \
    } while (0)

static TEST(bad_descriptions) {
    qk_context *context = offline_context("sm_80");
    qk_gemv *gemv = NULL;
    BAD_DESC(desc.size = 0, QK_ERR_STRUCT_SIZE, "qk_gemv_desc");
    BAD_DESC(desc.type = QK_TYPE_DEFAULT, QK_ERR_ENUM, "type is 0");
    BAD_DESC(desc.type = QK_F32, QK_ERR_UNSUPPORTED, "type cannot be f32");
    BAD_DESC(desc.layout = (qk_gemv_layout)2, QK_ERR_ENUM, "layout is 2");
    BAD_DESC(desc.output = QK_INT32, QK_ERR_UNSUPPORTED, "output cannot be int32");
    BAD_DESC(desc.bias_type = (qk_type)999, QK_ERR_ENUM, "bias_type is 999");
    BAD_DESC(desc.mask_type = QK_UINT8, QK_ERR_UNSUPPORTED, "mask_type cannot be uint8");
    BAD_DESC(desc.flags = 2, QK_ERR_ENUM, "flags");
    EXPECT_ERROR(qk_gemv_create(context, NULL, &gemv), QK_ERR_NULL_POINTER, "desc");
    EXPECT_ERROR(qk_gemv_create(NULL, NULL, &gemv), QK_ERR_NULL_POINTER, "context");
    EXPECT_ERROR(qk_gemv_create(context, NULL, NULL), QK_ERR_NULL_POINTER, "gemv");
    EXPECT_ERROR(qk_gemv_prepare(NULL), QK_ERR_NULL_POINTER, "gemv");
    EXPECT_ERROR(qk_gemv_run(NULL, NULL, NULL), QK_ERR_NULL_POINTER, "gemv");
    qk_gemv_destroy(NULL);
    qk_context_destroy(context);
}

/* Arguments that pass every check fail only for the lack of a device. */
#define WITH(changes, status, words)                                                                                   \
    do {                                                                                                               \
        qk_gemv_args args = qk_gemv_args_for(24, 64, memory, memory + 16, memory + 32);                                \
        args.batch = 2;                                                                                                \
        changes;                                                                                                       \
        EXPECT_ERROR(qk_gemv_run(gemv, &args, NULL), status, words);                                                   \
    } while (0)

static TEST(bad_arguments) {
    static _Alignas(16) char memory[64];
    qk_context *context = offline_context("sm_80");
    const qk_gemv_desc desc = qk_gemv_desc_for(QK_BF16, QK_GEMV_KN);
    qk_gemv *gemv = NULL;
    OK(qk_gemv_create(context, &desc, &gemv));
    WITH(args.row_stride = 24, QK_ERR_NO_DEVICE, "");
    WITH(make_older(&args, offsetof(qk_gemv_args, batch), sizeof args), QK_ERR_NO_DEVICE, "");
    WITH(args.size += 8, QK_ERR_STRUCT_SIZE, "qk_gemv_args");
    WITH(args.n = -1, QK_ERR_SIZE, "n is -1");
    WITH(args.k = INT64_MAX, QK_ERR_OVERFLOW, "k is");
    WITH(args.batch = -2, QK_ERR_SIZE, "batch is -2");
    WITH(args.flags = 1U << 20, QK_ERR_ENUM, "flags");
    WITH(args.matrix = NULL, QK_ERR_NULL_POINTER, "matrix is NULL");
    WITH(args.x = memory + 1, QK_ERR_MISALIGNED, "x is");
    WITH(args.y = NULL, QK_ERR_NULL_POINTER, "y is NULL");
    WITH(args.x = args.y, QK_ERR_UNSUPPORTED, "x and y");
    WITH(args.matrix = args.y, QK_ERR_UNSUPPORTED, "matrix and y");
    WITH(args.row_stride = 23, QK_ERR_SIZE, "row_stride is 23");
    WITH(args.row_stride = INT64_MAX, QK_ERR_OVERFLOW, "row_stride");
    WITH(args.matrix_stride = -8, QK_ERR_SIZE, "matrix_stride is -8");
    WITH((args.batch = 1 << 30, args.x_stride = 1 << 30), QK_ERR_OVERFLOW, "x_stride");
    WITH(args.y_stride = 0, QK_ERR_SIZE, "y_stride is 0");
    WITH(args.indices = (const void *)memory, QK_ERR_SIZE, "matrix_count is 0");
    WITH((args.indices = (const void *)memory, args.matrix_count = -1), QK_ERR_SIZE, "matrix_count is -1");
    WITH(args.bias = memory + 1, QK_ERR_MISALIGNED, "bias is");
    WITH((args.mask = memory, args.mask_stride = -2), QK_ERR_SIZE, "mask_stride is -2");
    WITH((args.residual = args.y, args.residual_stride = 0), QK_ERR_SIZE, "the residual is y");
    WITH(args.scalar = 1e39, QK_ERR_SIZE, "scalar");
    WITH(args.lower_clamp = NAN, QK_ERR_SIZE, "lower_clamp");
    const qk_gemv_args nothing = qk_gemv_args_for(0, 64, NULL, NULL, NULL);
    OK(qk_gemv_run(gemv, &nothing, NULL));
    qk_gemv_destroy(gemv);
    qk_context_destroy(context);
}

static TEST(plans_fill_the_card) {
    enum { SM_COUNT = 132 };
    for (const qk_gemv_case *of = qk_gemv_suite; of->name; of++) {
        const qk_gemv_shape shape = {of->layout, of->n, of->k, of->batch, of->matrices > 0};
        for (int max_split = 1; max_split <= 16; max_split++) {
            const qk_gemv_plan plan = qk_gemv_choose(&shape, SM_COUNT, max_split);
            assert_in_range(1 << plan.split_log2, 1, max_split < QK_GEMV_MAX_SPLIT ? max_split : QK_GEMV_MAX_SPLIT);
            if (max_split >= QK_GEMV_MAX_SPLIT)
                assert_in_range(qk_gemv_blocks(&shape, plan), SM_COUNT * 9 / 10, INT32_MAX);
        }
    }
}

/* The fastest of all plans, as timed on an H100. */
static TEST(plans_are_those_that_won) {
    static const struct {
        qk_gemv_shape shape;
        int lanes, split;
    } winners[] = {{{QK_GEMV_NK, 4096, 128, 32, false}, 16, 1},  {{QK_GEMV_NK, 4096, 4096, 1, false}, 256, 2},
                   {{QK_GEMV_KN, 128, 4096, 32, false}, 32, 8},  {{QK_GEMV_KN, 128, 32768, 32, false}, 16, 4},
                   {{QK_GEMV_KN, 4096, 4096, 1, false}, 32, 8},  {{QK_GEMV_KN, 6144, 4096, 1, false}, 32, 8},
                   {{QK_GEMV_KN, 4096, 14336, 1, false}, 16, 4}, {{QK_GEMV_KN, 16384, 4096, 1, false}, 16, 8}};
    for (size_t i = 0; i < QK_COUNT_OF(winners); i++) {
        const qk_gemv_plan plan = qk_gemv_choose(&winners[i].shape, 132, QK_GEMV_MAX_SPLIT);
        assert_int_equal(1 << plan.k_lanes_log2, winners[i].lanes);
        assert_int_equal(1 << plan.split_log2, winners[i].split);
    }
}

static void expect_no_spill(const qk_kernel *kernel) {
    const qk_target *target = &kernel->context->target;
    char *source = NULL, *report = NULL;
    qk_binary binary = {0};
    OK(qk_kernel_source(&kernel->spec, target, &source));
    OK(qk_compile(kernel->name, source, target, &binary, &report));
    if (!strstr(report, " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"))
        FAIL("%s %s:\n%s", target->name, kernel->name, report);
    free(binary.bytes);
    free(report);
    free(source);
}

/* Every kernel for Hopper, and the wide ones of one type for each of the others. */
static TEST(kernels_do_not_spill) {
    static const char *const targets[] = {"sm_90a", "sm_80", "sm_86", "sm_89", "sm_100", "sm_120"};
    for (size_t target = 0; target < QK_COUNT_OF(targets); target++) {
        qk_context *context = offline_context(targets[target]);
        qk_kernel *kernels[QK_ALL_GEMV_KERNELS];
        OK(qk_all_gemv_kernels(context, kernels));
        for (size_t i = 0; i < QK_ALL_GEMV_KERNELS; i++)
            if (target == 0 || getenv("QKILN_TEST_LONG") || (i % 2 == QK_GEMV_WIDE && i / 4 == target % 2))
                expect_no_spill(kernels[i]);
        qk_context_destroy(context);
    }
}

static TEST(prepare_needs_no_gpu) {
    qk_context *context = offline_context("sm_80");
    const qk_gemv_desc desc = qk_gemv_desc_for(QK_F16, QK_GEMV_NK);
    qk_gemv *gemv = NULL;
    int64_t compiles = 0;
    OK(qk_gemv_create(context, &desc, &gemv));
    OK(qk_gemv_prepare(gemv));
    OK(qk_context_counter(context, QK_COUNTER_COMPILES, &compiles));
    assert_int_equal(compiles, QK_GEMV_KERNELS);
    qk_gemv_destroy(gemv);
    qk_context_destroy(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(abi),
                                       cmocka_unit_test(bad_descriptions),
                                       cmocka_unit_test(bad_arguments),
                                       cmocka_unit_test(plans_fill_the_card),
                                       cmocka_unit_test(plans_are_those_that_won),
                                       cmocka_unit_test(kernels_do_not_spill),
                                       cmocka_unit_test(prepare_needs_no_gpu)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
