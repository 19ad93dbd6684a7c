#include "base/clock.h"
#include "base/integers.h"
#include "cli/cli.h"
#include "harness/gpu.h"
#include "harness/parallel.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MAX_TARGETS = 16 };
#define EVERY_M "1..1073741824"

typedef enum kernel_state { MISSING, CACHED, COMPILED, FAILED, STATES } kernel_state;
static const char *const state_names[STATES] = {"missing", "cached", "compiled", "failed"};

typedef struct wanted_kernel {
    qk_op *op;
    int index;
    const char *target, *name;
    kernel_state state;
} wanted_kernel;

typedef struct warm_up {
    qk_gpu gpu;
    struct {
        qk_context *context;
        qk_op *op;
    } targets[MAX_TARGETS];
    int target_count;
    wanted_kernel *kernels;
    int kernel_count;
    atomic_int finished;
} warm_up;

static void release(warm_up *warm) {
    for (int i = 0; i < warm->target_count; i++) {
        qk_op_destroy(warm->targets[i].op);
        qk_context_destroy(warm->targets[i].context);
    }
    qk_gpu_close(&warm->gpu);
    free(warm->kernels);
}

static bool is_needed(const qk_op *op, int index, const qk_cli_tokens *tokens) {
    for (int i = 0; i < tokens->range_count; i++)
        if (qk_op_kernel_serves(op, index, tokens->ranges[i].first, tokens->ranges[i].last)) return true;
    return false;
}

static bool is_listed(const warm_up *warm, const wanted_kernel *kernel) {
    for (int i = 0; i < warm->kernel_count; i++)
        if (strcmp(warm->kernels[i].name, kernel->name) == 0 && strcmp(warm->kernels[i].target, kernel->target) == 0)
            return true;
    return false;
}

static qk_status list_kernels(warm_up *warm, qk_op *op, const char *target, const qk_cli_tokens *tokens) {
    const int count = qk_op_kernel_count(op);
    wanted_kernel *kernels = realloc(warm->kernels, (size_t)(warm->kernel_count + count) * sizeof *kernels);
    if (!kernels) return QK_FAIL_MEMORY();
    warm->kernels = kernels;
    for (int i = 0; i < count; i++) {
        wanted_kernel kernel = {op, i, target, qk_op_kernel_name(op, i), MISSING};
        int cached = 0;
        if (!is_needed(op, i, tokens) || is_listed(warm, &kernel)) continue;
        QK_TRY(qk_op_kernel_cached(op, i, &cached));
        if (cached) kernel.state = CACHED;
        kernels[warm->kernel_count++] = kernel;
    }
    return QK_OK;
}

/* `arch` is NULL for the GPU that is open. */
static qk_status add_target(const qk_cli *cli, const char *arch, const qk_op_desc *layer, warm_up *warm) {
    if (warm->target_count == MAX_TARGETS) return QK_CLI_USAGE("--arch lists more than %d targets", MAX_TARGETS);
    const int at = warm->target_count++;
    QK_TRY(qk_cli_create_context(cli, arch, &warm->targets[at].context));
    return qk_op_create(warm->targets[at].context, layer, &warm->targets[at].op);
}

static qk_status add_targets(const qk_cli *cli, const qk_op_desc *layer, warm_up *warm) {
    const char *list = qk_cli_string(cli, "arch", NULL);
    if (!list) {
        const qk_status status = qk_gpu_open(0, &warm->gpu);
        if (status != QK_OK) return QK_FAIL(status, "%s; to warm up without a GPU, give --arch", qk_last_error());
        return add_target(cli, NULL, layer, warm);
    }
    do {
        char arch[64];
        const size_t length = strcspn(list, ",");
        snprintf(arch, sizeof arch, "%.*s", (int)length, list);
        QK_TRY(add_target(cli, arch, layer, warm));
        list += length;
    } while (*list++);
    return QK_OK;
}

/* The last kernels are the largest, so they start first. Only the lack of a compiler stops the others. */
static qk_status compile_kernel(void *user, int64_t turn) {
    warm_up *warm = user;
    wanted_kernel *kernel = &warm->kernels[warm->kernel_count - 1 - turn];
    if (kernel->state == CACHED) return QK_OK;
    const double start = qk_seconds();
    const qk_status status = qk_op_kernel_compile(kernel->op, kernel->index);
    if (status == QK_ERR_NO_COMPILER) return status;
    kernel->state = status == QK_OK ? COMPILED : FAILED;
    const int finished = ++warm->finished;
    if (status == QK_OK)
        qk_cli_progress("[%d/%d] %s %s (%.1f s)", finished, warm->kernel_count, kernel->target, kernel->name,
                        qk_seconds() - start);
    else
        qk_cli_progress("[%d/%d] %s %s failed: %s", finished, warm->kernel_count, kernel->target, kernel->name,
                        qk_last_error());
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
        int cached = 0;
        if (kernel->state == FAILED) continue;
        if (qk_op_kernel_cached(kernel->op, kernel->index, &cached) == QK_OK && cached) continue;
        if (kernel->state != MISSING)
            qk_cli_progress("%s %s failed: it could not be kept in the cache", kernel->target, kernel->name);
        kernel->state = FAILED;
    }
}

static void compile_missing(warm_up *warm, int threads) {
    warm->finished = count_state(warm, CACHED);
    if (warm->finished == warm->kernel_count) return;
    if (qk_parallel_for(warm->kernel_count, threads, compile_kernel, warm) != QK_OK)
        qk_cli_progress("qkiln: error: %s", qk_last_error());
    fail_unstored(warm);
}

static qk_status report(const qk_cli *cli, const warm_up *warm, double seconds) {
    int counts[STATES];
    int64_t compiles = 0;
    for (int state = 0; state < STATES; state++) counts[state] = count_state(warm, (kernel_state)state);
    for (int i = 0; i < warm->target_count; i++) {
        int64_t more = 0;
        QK_TRY(qk_context_counter(warm->targets[i].context, QK_COUNTER_COMPILES, &more));
        compiles += more;
    }
    /* Another process may have compiled some while this one waited for them. */
    const int compiled = (int)qk_min(counts[COMPILED], compiles);
    const int cached = counts[CACHED] + counts[COMPILED] - compiled;
    if (cli->json)
        return qk_cli_print_json(json_pack("{si si si si si sf}", "kernels", warm->kernel_count, "compiled", compiled,
                                           "cached", cached, "failed", counts[FAILED], "missing", counts[MISSING],
                                           "seconds", seconds));
    if (!qk_cli_has(cli, "dry-run")) {
        printf("%d kernels: %d compiled, %d cached, %d failed, in %.1f s\n", warm->kernel_count, compiled, cached,
               counts[FAILED], seconds);
        return QK_OK;
    }
    for (int i = 0; i < warm->kernel_count; i++)
        printf("%-8s %-8s %s\n", state_names[warm->kernels[i].state], warm->kernels[i].target, warm->kernels[i].name);
    printf("%d kernels: %d cached, %d to compile\n", warm->kernel_count, cached, counts[MISSING]);
    return QK_OK;
}

static qk_status warm_layer(qk_cli *cli, warm_up *warm) {
    const double start = qk_seconds();
    qk_op_desc layer;
    qk_cli_tokens tokens;
    int64_t threads = qk_core_count();
    QK_TRY(qk_cli_layer(cli, &layer));
    QK_TRY(qk_cli_read_tokens(cli, EVERY_M, &tokens));
    QK_TRY(qk_cli_integer(cli, "jobs", 1, 1024, &threads));
    QK_TRY(add_targets(cli, &layer, warm));
    for (int i = 0; i < warm->target_count; i++)
        QK_TRY(list_kernels(warm, warm->targets[i].op, qk_context_target(warm->targets[i].context), &tokens));
    if (!qk_cli_has(cli, "dry-run")) compile_missing(warm, (int)threads);
    cli->failed = count_state(warm, FAILED) > 0;
    return report(cli, warm, qk_seconds() - start);
}

static qk_status run_warm(qk_cli *cli) {
    warm_up warm = {0};
    const qk_status status = warm_layer(cli, &warm);
    release(&warm);
    return status;
}

static const qk_cli_option options[] = {
    {"arch", 0, "LIST", "targets, such as sm_90a,sm_80 (default: this machine's GPU)"},
    {"jobs", 'j', "N", "compiles at a time (default: one for each core)"},
    {"dry-run", 0, NULL, "list the kernels and compile none"},
    {0}};

const qk_cli_command qk_cli_warm = {
    .name = "warm",
    .summary = "compile a layer's kernels into the cache",
    .usage = "--n N --k K [--arch LIST] [--m LIST]",
    .description =
        "Covers packing and every M, unless --m narrows that. With --arch it needs no GPU, and where all is\n"
        "cached it needs no NVRTC. A kernel that cannot be stored counts as failed.",
    .examples = "qkiln warm --n 4096 --k 4096 --m 1..4096 --arch sm_90a\n"
                "qkiln warm --n 14336 --k 4096 --zeros int --act bf16 --arch sm_80,sm_89 --cache kernels.db -j 8",
    .options = options,
    .shared = QK_CLI_LAYER,
    .run = run_warm,
};
