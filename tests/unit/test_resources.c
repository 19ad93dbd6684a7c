/* test_resources [PATTERN]: compiles kernels with the real NVRTC, and fails on what would make them slow or keep them
 * from launching. It takes a sample, which QKILN_TEST_SEED shifts. QKILN_TEST_LONG=1 takes all, and a pattern all whose
 * "TARGET NAME" match it. */
#include "base/text.h"
#include "harness/formats.h"
#include "harness/parallel.h"
#include "jit/compiler.h"
#include "offline.h"
#include "plan/geometry.h"
#include "runtime/tools.h"

#include <fnmatch.h>
#include <stdatomic.h>
#include <stdio.h>

/* The limits are NVIDIA's, and on purpose not read from the library's own table. */
static const struct card {
    const char *target;
    qk_backend backend;
    int shared_kib;
    bool single_steps; /* 256 does not divide K, which changes the lowest tiles of the wgmma loop */
} cards[] = {{"sm_90a", QK_BACKEND_WGMMA, 227, false}, {"sm_90a", QK_BACKEND_MMA, 227, false},
             {"sm_80", QK_BACKEND_MMA, 163, false},    {"sm_86", QK_BACKEND_MMA, 99, false},
             {"sm_89", QK_BACKEND_MMA, 99, false},     {"sm_100", QK_BACKEND_MMA, 227, false},
             {"sm_120", QK_BACKEND_MMA, 99, false},    {"sm_90a", QK_BACKEND_WGMMA, 227, true}};

#define X8(type, scales) .activation = QK_##type, .x_scales = QK_X_SCALES_##scales

/* The first is the commonest. Most of the rest are here for the registers that they take. */
static const qk_format formats[] = {
    {QK_FORMAT(UINT4, 128, F16, CONSTANT), .zero = 8},
    {QK_FORMAT(UINT4, 32, BF16, INT), .activation = QK_BF16},
    {QK_FORMAT(UINT4, 128, F16, INT), .activation = QK_BF16, .flags = QK_OP_BATCH_INVARIANT | QK_OP_ACT_ORDER},
    {QK_FORMAT(UINT4, 128, F16, INT), .flags = QK_OP_F16_ACCUMULATE},
    {QK_FORMAT(UINT4, 128, F16, INT), .gate = QK_GATE_GELU, .output = QK_F32},
    {QK_FORMAT(UINT4, 128, BF16, INT), .activation = QK_BF16, .gate = QK_GATE_SILU},
    {QK_FORMAT(UINT3, 64, BF16, INT), .gate = QK_GATE_GELU_TANH},
    {QK_FORMAT(UINT4, 16, F32, FLOAT), .activation = QK_BF16},
    {QK_FORMAT(UINT7, 32, F32, OFFSET), .flags = QK_OP_F16_ACCUMULATE},
    {QK_FORMAT(UINT8, 16, F32, FLOAT)},
    {QK_FORMAT(INT8, 16, F16, INT), .activation = QK_BF16},
    {QK_FORMAT(INT8, QK_WHOLE_ROW, BF16, NONE), .activation = QK_BF16},
    {QK_FORMAT(E4M3, 128, F32, NONE), .activation = QK_BF16},
    {QK_FORMAT(E3M2, 32, E8M0, NONE), .activation = QK_BF16},
    {QK_FORMAT(E2M1, 16, E4M3, NONE)},
    {QK_FORMAT(E2M1, 32, E8M0, NONE)},
    {QK_FORMAT(E2M1, 32, E8M0, NONE), .activation = QK_BF16},
    {QK_FORMAT(NF4, 64, LUT8, NONE), .activation = QK_BF16},
    {QK_FORMAT(LUT8, 16, LUT8, NONE)},
    {.layout = QK_LAYOUT_GGUF_Q2_K},
    {.layout = QK_LAYOUT_GGUF_Q4_K},
    {.layout = QK_LAYOUT_GGUF_Q5_K, .activation = QK_BF16},
    {.layout = QK_LAYOUT_GGUF_Q6_K},
    {QK_FORMAT(INT8, QK_WHOLE_ROW, F32, NONE), X8(INT8, TOKEN), .gate = QK_GATE_SILU},
    {QK_FORMAT(INT8, 32, F32, NONE), X8(INT8, BLOCK)},
    {QK_FORMAT(UINT4, 128, F16, INT), X8(INT8, TOKEN)},
    {QK_FORMAT(UINT6, 32, INT8, INT), X8(INT8, TOKEN)},
    {QK_FORMAT(E4M3, QK_WHOLE_ROW, F32, NONE), X8(E4M3, TOKEN)},
    {QK_FORMAT(E4M3, 128, F32, NONE), X8(E4M3, BLOCK)},
    {QK_FORMAT(E2M1, 32, E8M0, NONE), X8(E4M3, BLOCK), .gate = QK_GATE_GELU},
    {QK_FORMAT(UINT4, 128, F16, CONSTANT), .zero = 8, .gate = QK_GATE_SILU, .experts = 8},
    {QK_FORMAT(UINT4, 128, F16, INT), .activation = QK_BF16, .output = QK_F32, .experts = 8},
    {QK_FORMAT(E2M1, 32, E8M0, NONE), .activation = QK_BF16, .gate = QK_GATE_CLAMPED, .experts = 8},
    {QK_FORMAT(E4M3, 128, F32, NONE), X8(E4M3, BLOCK), .gate = QK_GATE_SILU, .experts = 8},
    {.layout = QK_LAYOUT_GGUF_Q4_K, .experts = 8},
    {QK_FORMAT(NF4, 64, LUT8, NONE), .activation = QK_BF16, .experts = 8},
    {QK_FORMAT(INT8, QK_WHOLE_ROW, F32, NONE), X8(INT8, TOKEN), .experts = 8},
    {QK_FORMAT(UINT1, QK_WHOLE_ROW, F16, CONSTANT), .zero = 1},
    {QK_FORMAT(UINT1, 128, F16, CONSTANT), .zero = 1},
    {QK_FORMAT(INT1, QK_WHOLE_ROW, BF16, NONE), .activation = QK_BF16},
    {QK_FORMAT(LUT1, 128, F16, NONE), .experts = 8},
    {QK_FORMAT(UINT3, 32, F16, NONE), X8(INT8, BLOCK), .output = QK_F32, .experts = 33},
    {QK_FORMAT(UINT1, 32, F16, INT)},
    /* Their groups are apart from the tiles. */
    {QK_FORMAT(UINT3, 1024, F16, INT)},
    {QK_FORMAT(UINT2, 256, F16, INT), .experts = 8},
    {QK_FORMAT(UINT4, 256, F32, FLOAT), .activation = QK_BF16, .gate = QK_GATE_SILU},
    {QK_FORMAT(UINT4, 16, F32, FLOAT), .group_channels = 16},
    {QK_FORMAT(UINT4, 128, F32, NONE), X8(E4M3, BLOCK), .group_channels = 128, .experts = 8},
    {QK_FORMAT(INT8, 32, F32, NONE), X8(INT8, BLOCK), .group_channels = 32},
    /* These take double steps with a table or with scales on the weights, or would spill if they did. */
    {QK_FORMAT(LUT2, 128, F16, NONE)},
    {.layout = QK_LAYOUT_GGUF_Q3_K, .activation = QK_BF16},
    {QK_FORMAT(UINT2, 64, F16, FLOAT), .gate = QK_GATE_SILU},
    {QK_FORMAT(UINT2, 16, F32, FLOAT), .activation = QK_BF16},
    {QK_FORMAT(UINT3, 32, UINT6, OFFSET)},
    /* The highest tile has few registers left for the scales of its tokens. */
    {QK_FORMAT(UINT4, QK_WHOLE_ROW, F16, CONSTANT), .zero = 8, X8(INT8, TOKEN)},
    {QK_FORMAT(INT8, QK_WHOLE_ROW, BF16, NONE), X8(INT8, TOKEN), .output = QK_BF16}};

typedef struct job {
    const struct card *card;
    qk_op *op;
    int kernel;
} job;

static job jobs[QK_COUNT_OF(cards) * QK_COUNT_OF(formats) * (QK_MAX_TILINGS + 9)];
static int job_count;
static atomic_int faulty;

/* The number that stands before `words`, as in "16 bytes spill stores"; -1 if they are absent. */
static long number_before(const char *report, const char *words) {
    const char *at = strstr(report, words);
    if (!at) return -1;
    while (at > report && at[-1] >= '0' && at[-1] <= '9') at--;
    return strtol(at, NULL, 10);
}

static const char *fault_in(const char *report, long spare_shared_bytes) {
    if (strstr(report, "Potential Performance Loss") || strstr(report, "setmaxnreg")) return "ptxas warns";
    if (number_before(report, " registers") <= 0) return "the report gives no count of registers";
    if (number_before(report, " bytes spill stores") || number_before(report, " bytes spill loads")) return "it spills";
    if (number_before(report, " bytes stack frame")) return "it has a stack frame";
    if (spare_shared_bytes < 0 || number_before(report, " bytes smem") > spare_shared_bytes)
        return "it takes too much shared memory";
    return NULL;
}

/* A matmul kernel is allowed all of the target's dynamic shared memory, whatever its plan takes. */
static long dynamic_shared_bytes(const job *work) {
    const char *name = qk_op_kernel_name(work->op, work->kernel);
    const qk_packing packing = qk_packing_of(qk_op_problem(work->op));
    long most = strstr(name, "mma_") ? qk_op_target(work->op)->shared_bytes : 0;
    for (int bucket = 0; bucket < qk_bucket_count(qk_op_problem(work->op)); bucket++) {
        const qk_plan plan = qk_op_plan(work->op, qk_bucket_top(qk_op_problem(work->op), bucket));
        const long bytes = qk_shared_bytes(qk_op_problem(work->op), &packing, &plan);
        if (strcmp(qk_op_plan_kernel(work->op, &plan), name) == 0 && bytes > most) most = bytes;
    }
    return most;
}

static qk_status examine(void *unused, int64_t index) {
    (void)unused;
    const job *work = &jobs[index];
    const char *name = qk_op_kernel_name(work->op, work->kernel);
    char *source = NULL, *report = NULL;
    qk_binary binary = {0};
    QK_TRY(qk_op_kernel_source(work->op, work->kernel, &source));
    const qk_status status = qk_compile(name, source, qk_op_target(work->op), &binary, &report);
    const char *fault = report ? fault_in(report, work->card->shared_kib * 1024L - dynamic_shared_bytes(work)) : NULL;
    if (fault) printf("%s %s: %s\n%s\n", work->card->target, name, fault, report);
    faulty += fault != NULL;
    free(binary.bytes);
    free(report);
    free(source);
    return status;
}

static const char *pattern;
static size_t seed;

static bool routes_tokens(const char *label) {
    return strstr(label, "qk_group") || strstr(label, "_chunks") || strstr(label, "qk_combine");
}

/* The sample has the commonest format whole for wgmma, the kernels that route tokens, every format in both loops, and
 * most kernels of every card. */
static bool is_picked(size_t card, size_t format, const job *work) {
    char label[256];
    snprintf(label, sizeof label, "%s %s", work->card->target, qk_op_kernel_name(work->op, work->kernel));
    if (pattern) return fnmatch(pattern, label, 0) == 0;
    if (qk_environment("QKILN_TEST_LONG") || card + format + seed == 0) return true;
    if (card == 0 && routes_tokens(label) && formats[format].gate == QK_GATE_CLAMPED) return true;
    const size_t one_in = card == 0 ? 11 : 37, from_last = (size_t)(qk_op_kernel_count(work->op) - work->kernel);
    return (format + from_last + 6 * card + 3 * seed) % one_in == 0;
}

/* NULL if the card or its loop lacks the format. */
static qk_op *add_jobs(qk_context *context, size_t card, size_t format) {
    if (cards[card].single_steps && !formats[format].group_size) return NULL; /* GGUF has whole blocks of 256 */
    const int64_t k = cards[card].single_steps ? 4096 + 128 : 4096;
    qk_op_desc desc = qk_format_desc(&formats[format], (format + seed) % 2 ? 32768 : 4096, k);
    desc.backend = cards[card].backend;
    if (desc.backend == QK_BACKEND_WGMMA && desc.flags & QK_OP_F16_ACCUMULATE) return NULL;
    if (!suits(&desc, cards[card].target)) return NULL;
    qk_op *op = NULL;
    OK(qk_op_create(context, &desc, &op));
    for (int kernel = 0; kernel < qk_op_kernel_count(op); kernel++) {
        const job work = {&cards[card], op, kernel};
        if (is_picked(card, format, &work)) jobs[job_count++] = work;
    }
    return op;
}

static TEST(kernels_fit_their_targets) {
    qk_context *contexts[QK_COUNT_OF(cards)];
    qk_op *ops[QK_COUNT_OF(cards)][QK_COUNT_OF(formats)];
    for (size_t card = 0; card < QK_COUNT_OF(cards); card++) {
        contexts[card] = offline_context(cards[card].target);
        for (size_t format = 0; format < QK_COUNT_OF(formats); format++)
            ops[card][format] = add_jobs(contexts[card], card, format);
    }
    OK(qk_parallel_for(job_count, qk_core_count(), examine, NULL));
    for (size_t card = 0; card < QK_COUNT_OF(cards); card++) {
        for (size_t format = 0; format < QK_COUNT_OF(formats); format++) qk_op_destroy(ops[card][format]);
        qk_context_destroy(contexts[card]);
    }
    printf("%d of %d kernels have a fault\n", faulty, job_count);
    assert_true(job_count > 0 && faulty == 0);
}

/* Proves that this NVRTC's reports are understood. */
static TEST(a_stack_frame_is_noticed) {
    static const char source[] = "extern \"C\" __global__ void indexed(int *data) {\n"
                                 "    int local[64];\n"
                                 "    for (int i = 0; i < 64; i++) local[data[i] & 63] = i;\n"
                                 "    data[0] = local[data[64] & 63];\n"
                                 "}\n";
    qk_target target;
    qk_binary binary = {0};
    char *report = NULL;
    OK(qk_target_from_name("sm_80", &target));
    OK(qk_compile("indexed", source, &target, &binary, &report));
    assert_string_equal(fault_in(report, 0), "it has a stack frame");
    free(binary.bytes);
    free(report);
}

int main(int argc, char **argv) {
    pattern = argc > 1 ? argv[1] : NULL;
    if (qk_environment("QKILN_TEST_SEED")) seed = strtoul(qk_environment("QKILN_TEST_SEED"), NULL, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_stack_frame_is_noticed),
                                       cmocka_unit_test(kernels_fit_their_targets)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
