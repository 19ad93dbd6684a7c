#include "base/clock.h"
#include "base/integers.h"
#include "cli/warm_ops.h"
#include "harness/gpu.h"
#include "harness/parallel.h"
#include "jit/compiler.h"
#include "qkiln_experts.h"
#include "runtime/binary.h"
#include "runtime/gemv.h"
#include "runtime/op.h"
#include "runtime/tools.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_TARGETS = 16 };
#define EVERY_M "1..1073741824"

typedef enum kernel_state { MISSING, CACHED, COMPILED, FAILED, STATES } kernel_state;
static const char *const state_names[STATES] = {"missing", "cached", "compiled", "failed"};

typedef struct wanted_kernel {
    qk_context *context;
    qk_op *op;
    bool owns_op; /* the first kernel of each op does */
    qk_kernel *record;
    const char *target, *name;
    kernel_state state;
} wanted_kernel;

typedef struct warm_up {
    qk_gpu gpu;
    qk_cli_ops ops;
    qk_context *targets[MAX_TARGETS];
    int target_count;
    wanted_kernel *kernels;
    int kernel_count;
    int finished; /* under the lock of standard error */
    bool draws_bar;
    int64_t top_k; /* 0 if it is not given */
} warm_up;

static void release(warm_up *warm) {
    for (int i = 0; i < warm->kernel_count; i++)
        if (warm->kernels[i].owns_op) qk_op_destroy(warm->kernels[i].op);
    for (int i = 0; i < warm->target_count; i++) qk_context_destroy(warm->targets[i]);
    free(warm->ops.items);
    qk_gpu_close(&warm->gpu);
    free(warm->kernels);
}

/* With experts a token makes top_k rows; if that is not known, from one to as many as there are experts. */
static bool is_needed(const warm_up *warm, const qk_op *op, int index, const qk_cli_tokens *tokens) {
    const int64_t experts = qk_op_problem(op)->experts;
    const int64_t least = experts && warm->top_k ? warm->top_k : 1, most = experts && !warm->top_k ? experts : least;
    for (int i = 0; i < tokens->range_count; i++)
        if (qk_op_kernel_serves(op, index, tokens->ranges[i].first * least, tokens->ranges[i].last * most)) return true;
    return false;
}

static bool is_listed(const warm_up *warm, const wanted_kernel *kernel) {
    for (int i = 0; i < warm->kernel_count; i++)
        if (strcmp(warm->kernels[i].name, kernel->name) == 0 && strcmp(warm->kernels[i].target, kernel->target) == 0)
            return true;
    return false;
}

static qk_status list_kernels(warm_up *warm, qk_context *context, qk_op *op, const qk_cli_tokens *tokens) {
    const int count = qk_op_kernel_count(op), first = warm->kernel_count;
    wanted_kernel *kernels = realloc(warm->kernels, (size_t)(first + count) * sizeof *kernels);
    if (!kernels) return QK_FAIL_MEMORY();
    warm->kernels = kernels;
    for (int i = 0; i < count; i++) {
        wanted_kernel kernel = {context,
                                op,
                                warm->kernel_count == first,
                                op->kernels[i].kernel,
                                qk_context_target(context),
                                qk_op_kernel_name(op, i),
                                MISSING};
        int cached = 0;
        if (!is_needed(warm, op, i, tokens) || is_listed(warm, &kernel)) continue;
        QK_TRY(qk_op_kernel_cached(op, i, &cached));
        if (cached) kernel.state = CACHED;
        kernels[warm->kernel_count++] = kernel;
    }
    return QK_OK;
}

static qk_status list_for_target(warm_up *warm, qk_context *context, const qk_cli_tokens *tokens) {
    for (size_t i = 0; i < warm->ops.count; i++) {
        const int before = warm->kernel_count;
        qk_op *op = NULL;
        QK_TRY(qk_op_create(context, &warm->ops.items[i], &op));
        const qk_status status = list_kernels(warm, context, op, tokens);
        if (warm->kernel_count == before) qk_op_destroy(op);
        QK_TRY(status);
    }
    return QK_OK;
}

static qk_status list_gemv_kernels(warm_up *warm, qk_context *context) {
    qk_kernel *records[QK_ALL_GEMV_KERNELS];
    QK_TRY(qk_all_gemv_kernels(context, records));
    wanted_kernel *kernels =
        realloc(warm->kernels, (size_t)(warm->kernel_count + QK_ALL_GEMV_KERNELS) * sizeof *kernels);
    if (!kernels) return QK_FAIL_MEMORY();
    warm->kernels = kernels;
    for (int i = 0; i < QK_ALL_GEMV_KERNELS; i++) {
        bool cached = false;
        QK_TRY(qk_binary_is_cached(records[i], &cached));
        const wanted_kernel kernel = {
            context, NULL, false, records[i], qk_context_target(context), records[i]->name, cached ? CACHED : MISSING};
        if (!is_listed(warm, &kernel)) kernels[warm->kernel_count++] = kernel;
    }
    return QK_OK;
}

/* `arch` is NULL for the GPU that is open. */
static qk_status add_target(const qk_cli *cli, const char *arch, warm_up *warm) {
    if (warm->target_count == MAX_TARGETS) return QK_CLI_USAGE("--arch lists more than %d targets", MAX_TARGETS);
    return qk_cli_create_context(cli, arch, &warm->targets[warm->target_count++]);
}

static qk_status add_targets(const qk_cli *cli, warm_up *warm) {
    const char *list = qk_cli_string(cli, "arch", NULL);
    if (!list) {
        const qk_status status = qk_gpu_open(0, &warm->gpu);
        if (status != QK_OK) return QK_FAIL(status, "%s; to warm up without a GPU, give --arch", qk_last_error());
        return add_target(cli, NULL, warm);
    }
    do {
        char arch[64];
        const size_t length = strcspn(list, ",");
        snprintf(arch, sizeof arch, "%.*s", (int)length, list);
        QK_TRY(add_target(cli, arch, warm));
        list += length;
    } while (*list++);
    return QK_OK;
}

static void draw_bar(int finished, int count) {
    static const char full[] = "########################################";
    const int width = (int)sizeof full - 1;
    fprintf(stderr, "\r[%-*.*s] %d/%d kernels%s", width, width * finished / count, full, finished, count,
            finished == count ? "\n" : " ");
}

/* The last kernels are the largest, so they start first. Only the lack of a compiler stops the others. */
static qk_status compile_kernel(void *user, int64_t turn) {
    warm_up *warm = user;
    wanted_kernel *kernel = &warm->kernels[warm->kernel_count - 1 - turn];
    if (kernel->state == CACHED) return QK_OK;
    const double start = qk_seconds();
    const qk_status status = qk_kernel_fetch(kernel->record, QK_FETCH_AHEAD);
    if (status == QK_ERR_NO_COMPILER) return status;
    kernel->state = status == QK_OK ? COMPILED : FAILED;
    flockfile(stderr);
    const int finished = ++warm->finished;
    if (status == QK_OK && warm->draws_bar) draw_bar(finished, warm->kernel_count);
    else if (status == QK_OK)
        qk_cli_progress("[%d/%d] %s %s (%.1f s)", finished, warm->kernel_count, kernel->target, kernel->name,
                        qk_seconds() - start);
    else
        qk_cli_progress("[%d/%d] %s %s failed: %s", finished, warm->kernel_count, kernel->target, kernel->name,
                        qk_last_error());
    funlockfile(stderr);
    return QK_OK;
}

static int count_state(const warm_up *warm, kernel_state state) {
    int count = 0;
    for (int i = 0; i < warm->kernel_count; i++) count += warm->kernels[i].state == state;
    return count;
}

/* Checked once all are compiled, since a later store can evict an earlier one. */
static void fail_unstored(warm_up *warm) {
    for (int i = 0; i < warm->kernel_count; i++) {
        wanted_kernel *kernel = &warm->kernels[i];
        bool cached = false;
        if (kernel->state == FAILED) continue;
        if (qk_binary_is_cached(kernel->record, &cached) == QK_OK && cached) continue;
        if (kernel->state != MISSING)
            qk_cli_progress("%s %s failed: it could not be kept in the cache", kernel->target, kernel->name);
        kernel->state = FAILED;
    }
}

static void compile_missing(warm_up *warm, int threads) {
    warm->finished = count_state(warm, CACHED);
    if (warm->finished == warm->kernel_count) return;
    warm->draws_bar = isatty(STDERR_FILENO);
    if (warm->draws_bar) draw_bar(warm->finished, warm->kernel_count);
    if (qk_parallel_for(warm->kernel_count, threads, compile_kernel, warm) != QK_OK)
        qk_cli_progress("qkiln: error: %s", qk_last_error());
    fail_unstored(warm);
}

/* A binary loads on any driver of its compiler's major version or later, and the cache may hold it from several. */
static qk_status raise_to_oldest_cuda(const wanted_kernel *kernel, int *major) {
    const qk_context *context = kernel->context;
    char *source = NULL;
    qk_cache_key key;
    QK_TRY(qk_kernel_source(&kernel->record->spec, &context->target, &source));
    const qk_status status = qk_compile_key(source, &context->target, context->binary_format, &key);
    qk_free(source);
    QK_TRY(status);
    int oldest = 0;
    qk_binary binary;
    while (qk_cache_get(context->cache, &key, oldest ? oldest * 1000 - 1 : INT_MAX, &binary)) {
        free(binary.bytes);
        oldest = binary.compiler_version / 1000;
        if (oldest <= *major) break;
    }
    *major = (int)qk_max(*major, oldest);
    return QK_OK;
}

/* NVIDIA's first driver for a major version of CUDA; 0 if we do not know it. */
static int first_driver(int major) { return major == 12 ? 525 : major == 13 ? 580 : 0; }

typedef struct outcome {
    int counts[STATES];
    int cuda; /* the major version that a driver needs; 0 if nothing is cached */
    double seconds;
} outcome;

static qk_status sum_up(const warm_up *warm, outcome *result) {
    int64_t compiles = 0;
    for (int state = 0; state < STATES; state++) result->counts[state] = count_state(warm, (kernel_state)state);
    for (int i = 0; i < warm->target_count; i++) {
        int64_t more = 0;
        QK_TRY(qk_context_counter(warm->targets[i], QK_COUNTER_COMPILES, &more));
        compiles += more;
    }
    /* Another process may have compiled some while this one waited for them. */
    const int by_others = (int)qk_max(0, result->counts[COMPILED] - compiles);
    result->counts[COMPILED] -= by_others;
    result->counts[CACHED] += by_others;
    for (int i = 0; i < warm->kernel_count; i++) QK_TRY(raise_to_oldest_cuda(&warm->kernels[i], &result->cuda));
    return QK_OK;
}

static json_t *json_unless_0(int number) { return number ? json_integer(number) : json_null(); }

static qk_status print_json(const warm_up *warm, const outcome *result) {
    const int *counts = result->counts;
    json_t *names = json_array();
    for (int i = 0; i < warm->kernel_count; i++)
        json_array_append_new(names, json_sprintf("%s %s", warm->kernels[i].target, warm->kernels[i].name));
    return qk_cli_print_json(json_pack("{sI si si si si si sf so so so}", "ops", (json_int_t)warm->ops.count, "kernels",
                                       warm->kernel_count, "compiled", counts[COMPILED], "cached", counts[CACHED],
                                       "failed", counts[FAILED], "missing", counts[MISSING], "seconds", result->seconds,
                                       "oldest_cuda", json_unless_0(result->cuda), "oldest_driver",
                                       json_unless_0(first_driver(result->cuda)), "names", names));
}

static void print_text(const qk_cli *cli, const warm_up *warm, const outcome *result) {
    const bool lists_all = qk_cli_has(cli, "dry-run");
    const int *counts = result->counts;
    for (const wanted_kernel *kernel = warm->kernels; kernel < warm->kernels + warm->kernel_count; kernel++)
        if (lists_all || kernel->state == MISSING)
            printf("%-8s %-8s %s\n", state_names[kernel->state], kernel->target, kernel->name);
    printf("%d kernels for %zu op%s: ", warm->kernel_count, warm->ops.count, warm->ops.count == 1 ? "" : "s");
    if (lists_all || qk_cli_has(cli, "check")) printf("%d cached, %d missing\n", counts[CACHED], counts[MISSING]);
    else
        printf("%d compiled, %d cached, %d failed, in %.1f s\n", counts[COMPILED], counts[CACHED], counts[FAILED],
               result->seconds);
    if (!result->cuda) return;
    printf("They need a driver for CUDA %d", result->cuda);
    if (first_driver(result->cuda)) printf(": version %d or later", first_driver(result->cuda));
    printf(".\n");
}

static qk_status warm_all(qk_cli *cli, warm_up *warm) {
    const double start = qk_seconds();
    const bool checks = qk_cli_has(cli, "check");
    qk_cli_tokens tokens;
    int64_t threads = qk_core_count();
    QK_TRY(qk_cli_read_tokens(cli, EVERY_M, &tokens));
    QK_TRY(qk_cli_integer(cli, "jobs", 1, 1024, &threads));
    QK_TRY(qk_cli_integer(cli, "top-k", 1, QK_MAX_EXPERTS, &warm->top_k));
    const bool gemv = qk_cli_has(cli, "gemv");
    if (!gemv || cli->operand_count || qk_cli_has(cli, "ops") || qk_cli_has(cli, "n") || qk_cli_has(cli, "k"))
        QK_TRY(qk_cli_list_ops(cli, &warm->ops));
    QK_TRY(add_targets(cli, warm));
    for (int i = 0; i < warm->target_count; i++) QK_TRY(list_for_target(warm, warm->targets[i], &tokens));
    for (int i = 0; gemv && i < warm->target_count; i++) QK_TRY(list_gemv_kernels(warm, warm->targets[i]));
    if (!checks && !qk_cli_has(cli, "dry-run")) compile_missing(warm, (int)threads);
    outcome result = {.seconds = qk_seconds() - start};
    QK_TRY(sum_up(warm, &result));
    cli->failed = result.counts[FAILED] || (checks && result.counts[MISSING]);
    if (cli->json) return print_json(warm, &result);
    print_text(cli, warm, &result);
    return QK_OK;
}

static qk_status run_warm(qk_cli *cli) {
    warm_up warm = {0};
    const qk_status status = warm_all(cli, &warm);
    release(&warm);
    return status;
}

static const qk_cli_option options[] = {
    {"arch", 0, "LIST", "targets, such as sm_90a,sm_80 (default: this machine's GPU)"},
    {"jobs", 'j', "N", "compiles at a time (default: one for each core)"},
    {"tp", 0, "N", "ranks of tensor parallelism (default: 1)"},
    {"ep", 0, "N", "ranks among which routed experts are dealt out whole (default: 1)"},
    QK_CLI_CONFIG_ONLY_OPTION,
    {"ops", 0, "FILE", "the ops that a run recorded in the file named by QKILN_RECORD_OPS"},
    {"gemv", 0, NULL, "the dense GEMV's kernels, alone or with the others"},
    {"check", 0, NULL, "compile nothing, and fail if a kernel is missing from the cache"},
    {"dry-run", 0, NULL, "list the kernels and compile none"},
    {0}};

const qk_cli_command qk_cli_warm = {
    .name = "warm",
    .summary = "compile a model's or a layer's kernels into the cache",
    .usage = "MODEL [--arch LIST] [--tp N] [--ep N]\n--ops FILE [--arch LIST]\n--n N --k K [--arch LIST] [--m LIST]",
    .description =
        "MODEL needs only its config. Covers packing and every M, unless --m narrows that, for separate and\n"
        "fused layers on every rank. For a MODEL, --act defaults to the config's type, and --gate applies to\n"
        "fused gate and up layers. With --arch it needs no GPU, and where all is cached it needs no NVRTC.\n"
        "A kernel that cannot be stored counts as failed.",
    .examples = "qkiln warm ./model --arch sm_90a --tp 4\n"
                "qkiln warm ./model --arch sm_80,sm_89 --act f16 --gate silu --cache kernels.db --check\n"
                "qkiln warm --ops ops.jsonl --arch sm_90a\n"
                "qkiln warm --n 4096 --k 4096 --m 1..4096 --arch sm_90a",
    .options = options,
    .shared = QK_CLI_LAYER,
    .max_operands = 1,
    .run = run_warm,
};
