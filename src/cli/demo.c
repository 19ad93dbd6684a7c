/* qkiln demo: the whole path on one layer, or as much of it as this machine can do. */
#include "cli/check_session.h"

#include "base/clock.h"
#include "base/text.h"
#include "harness/random.h"

#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

typedef struct script {
    int64_t n, k;
    int64_t tokens[6]; /* rising */
    int token_count;
} script;

static const script llama_sized = {4096, 4096, {1, 16, 64, 256, 1024, 4096}, 6}, small = {200, 384, {1, 9, 16}, 3};

typedef struct demo {
    qk_cli *cli;
    const script *script;
    qk_session session; /* its GPU has no driver if the machine has none */
    char folder[PATH_MAX], cache[PATH_MAX + 16];
    qk_op *op;
    qk_layer layer;
    qk_cublas *cublas;
    qk_dense dense;
    qk_bench bench;
    json_t *result, *rows;
} demo;

/* --json keeps standard output for the result. */
static FILE *story(const demo *run) { return run->cli->json ? stderr : stdout; }
static bool has_device(const demo *run) { return run->session.gpu.driver != NULL; }
static int64_t max_m(const demo *run) { return run->script->tokens[run->script->token_count - 1]; }

static qk_status make_cache_folder(demo *run) {
    const char *parent = qk_environment("TMPDIR");
    snprintf(run->folder, sizeof run->folder, "%s/qkiln-demo-XXXXXX", parent ? parent : "/tmp");
    if (!mkdtemp(run->folder)) return QK_FAIL(QK_ERR_IO, "cannot make the folder %s: %s", run->folder, strerror(errno));
    snprintf(run->cache, sizeof run->cache, "%s/kernels.db", run->folder);
    return QK_OK;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

/* Starts as a new process would: with a new context, which has only the cache file to draw on. */
static qk_status start_afresh(demo *run, const char *name) {
    qk_op_destroy(run->op);
    qk_context_destroy(run->session.context);
    run->op = NULL;
    run->session.context = NULL;
    qk_context_desc context = qk_cli_context_desc(run->cli);
    context.target = has_device(run) ? NULL : "sm_90a";
    context.cache_path = run->cache;
    context.readonly_cache_paths = "";
    qk_op_desc layer = qk_op_desc_for(run->script->n, run->script->k, QK_UINT4, QK_F16);
    const double start = qk_seconds();
    QK_TRY(qk_context_create(&context, &run->session.context));
    QK_TRY(qk_op_create(run->session.context, &layer, &run->op));
    QK_TRY(qk_op_prepare(run->op, max_m(run)));
    const double seconds = qk_seconds() - start;

    int64_t compiled = 0, cached = 0;
    QK_TRY(qk_context_counter(run->session.context, QK_COUNTER_COMPILES, &compiled));
    QK_TRY(qk_context_counter(run->session.context, QK_COUNTER_CACHE_HITS, &cached));
    fprintf(story(run), "  %s cache: %" PRId64 " kernels compiled for %s, %" PRId64 " found", name, compiled,
            qk_context_target(run->session.context), cached);
    json_t *facts = json_pack("{s:I, s:I}", "compiled", (json_int_t)compiled, "cached", (json_int_t)cached);
    if (!run->session.gpu.simulated) {
        fprintf(story(run), ", in %.1f ms", 1e3 * seconds);
        json_object_set_new(facts, "seconds", json_real(seconds));
    }
    fputc('\n', story(run));
    return json_object_set_new(run->result, name, facts) == 0 ? QK_OK : QK_FAIL_MEMORY();
}

static qk_status quantise(demo *run) {
    const qk_problem *problem = qk_op_problem(run->op);
    const size_t count = (size_t)(problem->n * problem->k);
    float *dense = malloc(count * sizeof *dense);
    if (!dense) return QK_FAIL_MEMORY();
    qk_random random = {1};
    /* A sum of three is close to the bell curve of trained weights. */
    for (size_t i = 0; i < count; i++) {
        double sum = 0;
        for (int term = 0; term < 3; term++) sum += qk_random_real(&random);
        dense[i] = (float)(0.02 * sum);
    }
    const qk_status status = qk_layer_quantise(problem, dense, &run->layer);
    free(dense);
    if (status == QK_OK)
        fprintf(story(run), "\nRounded random weights to 4 bits: %zu KiB packed, against %zu KiB in fp16.\n",
                qk_packed_size(run->op) >> 10, count * 2 >> 10);
    return status;
}

static qk_status time_product(demo *run, int64_t m, json_t *row) {
    qk_bench_times times;
    QK_TRY(qk_bench_time(&run->bench, m, &times));
    fprintf(story(run), "  %7.1f us", times.ours);
    json_object_set_new(row, "us", json_real(times.ours));
    if (!run->cublas) return QK_OK;
    fprintf(story(run), ", cuBLAS fp16 %7.1f us: %.2f times its speed", times.cublas, times.cublas / times.ours);
    json_object_set_new(row, "cublas_us", json_real(times.cublas));
    return QK_OK;
}

static qk_status show_product(demo *run, int64_t m) {
    qk_verdict verdict = {0};
    QK_TRY(qk_bench_check(&run->bench, m, NULL, &verdict));
    run->cli->failed |= verdict.failed;
    json_t *row = json_pack("{s:I, s:b}", "m", (json_int_t)m, "correct", !verdict.failed);
    if (json_array_append_new(run->rows, row) != 0) return QK_FAIL_MEMORY();
    fprintf(story(run), "  M = %-4" PRId64 "  %s%s", m, verdict.failed ? "WRONG: " : "correct", verdict.why);
    if (!verdict.failed && !run->session.gpu.simulated) QK_TRY(time_product(run, m, row));
    fputc('\n', story(run));
    return QK_OK;
}

static qk_status multiply(demo *run) {
    const qk_gpu *gpu = &run->session.gpu;
    QK_TRY(quantise(run));
    QK_TRY(qk_bench_create(gpu, run->op, &run->layer, (qk_inputs){.seed = 1, .max_m = max_m(run)}, true, &run->bench));
    if (!gpu->simulated) {
        if (qk_cublas_open(gpu, &run->cublas) != QK_OK) fprintf(story(run), "No comparison: %s\n", qk_last_error());
        QK_TRY(qk_dense_create(gpu, run->cublas, max_m(run), run->script->n, run->script->k, &run->dense));
        QK_TRY(qk_bench_add_baselines(&run->bench, run->session.context, &run->dense));
    }
    fprintf(story(run), "\n%s, checked against the CPU in double precision:\n",
            gpu->simulated ? "Simulated products" : "Products");
    for (int i = 0; i < run->script->token_count; i++) QK_TRY(show_product(run, run->script->tokens[i]));
    return QK_OK;
}

static qk_status find_device(demo *run) {
    const qk_gpu *gpu = &run->session.gpu;
    const qk_status status = qk_gpu_open(0, &run->session.gpu);
    if (status == QK_ERR_NO_DRIVER || status == QK_ERR_NO_DEVICE)
        fprintf(story(run), "No GPU, so kernels will be compiled but not run: %s\n", qk_last_error());
    else if (status != QK_OK) return status;
    else if (gpu->simulated) fprintf(story(run), "SIMULATED on the CPU, so nothing is timed: %s\n", gpu->name);
    else fprintf(story(run), "On %s.\n", gpu->name);
    run->script = gpu->simulated ? &small : &llama_sized;
    return QK_OK;
}

static qk_status perform(demo *run) {
    if (qk_cli_has(run->cli, "cache")) qk_cli_progress("note: the demo uses a temporary cache, and not --cache");
    QK_TRY(find_device(run));
    QK_TRY(make_cache_folder(run));
    fprintf(story(run), "\nKernels for %" PRId64 " x %" PRId64 " 4-bit weights and up to %" PRId64 " fp16 tokens:\n",
            run->script->n, run->script->k, max_m(run));
    fflush(story(run));
    QK_TRY(start_afresh(run, "cold"));
    QK_TRY(start_afresh(run, "warm"));
    if (has_device(run)) QK_TRY(multiply(run));
    else fputs("\nNo kernel was run.\n", story(run));
    if (!run->cli->json) return QK_OK;
    json_object_update_new(run->result, json_pack("{s:b, s:b, s:O}", "ran", has_device(run), "simulated",
                                                  run->session.gpu.simulated, "rows", run->rows));
    return qk_cli_print_json(json_incref(run->result));
}

static qk_status run_demo(qk_cli *cli) {
    demo run = {.cli = cli, .result = json_object(), .rows = json_array()};
    const qk_status status = perform(&run);
    json_decref(run.result);
    json_decref(run.rows);
    qk_bench_free(&run.bench);
    qk_dense_free(&run.session.gpu, &run.dense);
    qk_cublas_close(run.cublas);
    qk_layer_free(&run.layer);
    qk_op_destroy(run.op);
    qk_session_close(&run.session);
    if (*run.cache) nftw(run.folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return status;
}

const qk_cli_command qk_cli_demo = {
    .name = "demo",
    .summary = "quantise, compile, run, check and time one layer",
    .usage = "[OPTIONS]",
    .description =
        "Compiles a Llama-sized layer's kernels into a temporary cache and finds them there again. With a\n"
        "GPU it then quantises the layer, and checks and times it at several M. Without one it runs nothing.",
    .examples = "qkiln demo",
    .run = run_demo};
