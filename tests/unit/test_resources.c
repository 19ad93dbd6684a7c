/* test_resources [PATTERN]: compiles kernels with the real NVRTC, and fails on what would make them slow or keep them
 * from launching. It takes a sample; QKILN_TEST_LONG=1 takes all, and a pattern all whose "TARGET NAME" match it. */
#include "base/text.h"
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
} cards[] = {{"sm_90a", QK_BACKEND_WGMMA, 227}, {"sm_90a", QK_BACKEND_MMA, 227}, {"sm_80", QK_BACKEND_MMA, 163},
             {"sm_86", QK_BACKEND_MMA, 99},     {"sm_89", QK_BACKEND_MMA, 99},   {"sm_100", QK_BACKEND_MMA, 227},
             {"sm_120", QK_BACKEND_MMA, 99}};

/* The first is the commonest, and the second takes the most registers. */
static const qk_op_desc formats[] = {
    {.activation = QK_F16, .group_size = 128, .zeros = QK_ZEROS_CONSTANT},
    {.activation = QK_BF16, .group_size = 32, .zeros = QK_ZEROS_INT},
    {.activation = QK_BF16, .group_size = 128, .zeros = QK_ZEROS_INT, .scale_type = QK_F16},
    {.activation = QK_F16, .group_size = 64, .zeros = QK_ZEROS_INT, .scale_type = QK_BF16, .output = QK_F32},
    {.activation = QK_BF16, .group_size = QK_WHOLE_ROW, .zeros = QK_ZEROS_NONE},
    {.activation = QK_F16, .group_size = 128, .zeros = QK_ZEROS_INT, .flags = QK_OP_BATCH_INVARIANT},
    {.activation = QK_F16, .group_size = 128, .zeros = QK_ZEROS_INT, .flags = QK_OP_F16_ACCUMULATE}};

typedef struct job {
    const struct card *card;
    qk_op *op;
    int kernel;
} job;

static job jobs[QK_COUNT_OF(cards) * QK_COUNT_OF(formats) * (QK_MAX_TILINGS + 3)];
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
    if (number_before(report, " registers") <= 0) return "the report gives no count of registers";
    if (number_before(report, " bytes spill stores") || number_before(report, " bytes spill loads")) return "it spills";
    if (number_before(report, " bytes stack frame")) return "it has a stack frame";
    if (strstr(report, "Potential Performance Loss") || strstr(report, "setmaxnreg")) return "ptxas warns";
    if (spare_shared_bytes < 0 || number_before(report, " bytes smem") > spare_shared_bytes)
        return "it takes too much shared memory";
    return NULL;
}

/* A matmul kernel is allowed all of the target's dynamic shared memory, whatever its plan takes. */
static long dynamic_shared_bytes(const job *work) {
    const char *name = qk_op_kernel_name(work->op, work->kernel);
    long most = strstr(name, "mma_") ? qk_op_target(work->op)->shared_bytes : 0;
    for (int bucket = 0; bucket < QK_BUCKETS; bucket++) {
        const qk_plan plan = qk_op_plan(work->op, qk_bucket_top(bucket));
        const long bytes = qk_shared_bytes(qk_op_problem(work->op), &plan);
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

/* The sample has the first two formats whole for wgmma, and every tiling of every card in some format. */
static bool is_picked(size_t card, size_t format, const job *work) {
    char label[256];
    snprintf(label, sizeof label, "%s %s", work->card->target, qk_op_kernel_name(work->op, work->kernel));
    if (pattern) return fnmatch(pattern, label, 0) == 0;
    if (qk_environment("QKILN_TEST_LONG") || (card == 0 && format < 2)) return true;
    return (card + (size_t)work->kernel) % QK_COUNT_OF(formats) == format;
}

/* NULL if the card's loop lacks the format. */
static qk_op *add_jobs(qk_context *context, size_t card, size_t format) {
    qk_op_desc desc = formats[format];
    if (cards[card].backend == QK_BACKEND_WGMMA && desc.flags & QK_OP_F16_ACCUMULATE) return NULL;
    desc.size = sizeof desc;
    desc.n = desc.k = 4096;
    desc.weight = QK_UINT4;
    desc.zero = 8;
    desc.backend = cards[card].backend;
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
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_stack_frame_is_noticed),
                                       cmocka_unit_test(kernels_fit_their_targets)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
