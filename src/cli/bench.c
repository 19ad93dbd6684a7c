/* qkiln bench: checks a layer, then times it beside the read floor and cuBLAS. */
#include "cli/bench_formats.h"
#include "cli/bench_gemv.h"
#include "cli/moe.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct benchmark {
    qk_cli *cli;
    qk_session session;
    qk_workload workload;
    qk_cublas *cublas;
    qk_dense dense;
    qk_bench_times *sums; /* over the layers, for each M; NaN where a check failed */
    json_t *rows, *notes;
} benchmark;

static void note(benchmark *run, const char *text) {
    qk_cli_progress("note: %s", text);
    json_array_append_new(run->notes, qk_cli_json_string(text));
}

static void print_times(const char *layer, int64_t m, const qk_bench_times *times, const char *remark) {
    const double columns[] = {times->ours, times->floor, times->cublas, times->ours / times->floor,
                              times->ours / times->cublas};
    printf("%-12s %5" PRId64, layer, m);
    for (size_t i = 0; i < QK_COUNT_OF(columns); i++)
        if (isfinite(columns[i])) printf(" %9.2f", columns[i]);
        else printf(" %9s", "-");
    printf("%s%s\n", *remark ? "  " : "", remark);
    fflush(stdout);
}

static qk_status add_row(benchmark *run, const qk_op *op, int64_t m, const qk_bench_times *times) {
    const qk_problem *problem = qk_op_problem(op);
    const qk_plan plan = qk_op_plan(op, m);
    char plan_text[QK_PLAN_TEXT_BYTES], shape[48];
    qk_plan_to_text(&plan, plan_text);
    snprintf(shape, sizeof shape, "%" PRId64 "x%" PRId64, problem->n, problem->k);
    if (!run->cli->json) print_times(shape, m, times, plan_text);
    return json_array_append_new(run->rows, qk_bench_row(op, m, times)) == 0 ? QK_OK : QK_FAIL_MEMORY();
}

static qk_status bench_layer(void *user, qk_bench *bench) {
    benchmark *run = user;
    const qk_problem *problem = qk_op_problem(bench->trial.op);
    qk_dense_free(&run->session.gpu, &run->dense);
    QK_TRY(qk_dense_create(&run->session.gpu, run->cublas, bench->trial.desc.inputs.max_m, problem->n, problem->k,
                           &run->dense));
    QK_TRY(qk_bench_add_baselines(bench, run->session.context, &run->dense));
    if (bench->packed.fits_in_cache) note(run, "the layer is so small that its weights may come from L2");
    for (int64_t i = 0; i < qk_cli_tokens_count(&run->workload.tokens); i++) {
        const int64_t m = qk_cli_tokens_at(&run->workload.tokens, i);
        qk_verdict verdict = {0};
        qk_bench_times times;
        QK_TRY(qk_bench_measure(bench, m, &verdict, &times, &run->sums[i]));
        if (verdict.failed) qk_cli_progress("FAILED at M = %" PRId64 ", so not timed: %s", m, verdict.why);
        run->cli->failed |= verdict.failed;
        QK_TRY(add_row(run, bench->trial.op, m, &times));
    }
    return QK_OK;
}

static qk_status report(const benchmark *run) {
    const qk_cli_tokens *tokens = &run->workload.tokens;
    const int64_t sum_count = run->workload.suite ? qk_cli_tokens_count(tokens) : 0;
    if (!run->cli->json) {
        if (sum_count) putchar('\n');
        for (int64_t i = 0; i < sum_count; i++)
            print_times(run->workload.suite, qk_cli_tokens_at(tokens, i), &run->sums[i], "");
        return QK_OK;
    }
    json_t *sums = json_array(), *result = qk_session_json(&run->session);
    for (int64_t i = 0; i < sum_count; i++)
        json_array_append_new(sums, qk_bench_times_json(qk_cli_tokens_at(tokens, i), &run->sums[i]));
    json_object_update_new(result, json_pack("{s:s?, s:b, s:O, s:o, s:O}", "suite", run->workload.suite, "overlap",
                                             !qk_cli_has(run->cli, "no-overlap"), "rows", run->rows, "sums", sums,
                                             "notes", run->notes));
    return qk_cli_print_json(result);
}

static qk_status bench_workload(benchmark *run) {
    QK_TRY(qk_workload_read(run->cli, &run->workload));
    QK_TRY(qk_session_open_for_timing(run->cli, &run->session));
    run->sums = calloc((size_t)qk_cli_tokens_count(&run->workload.tokens), sizeof *run->sums);
    if (!run->sums) return QK_FAIL_MEMORY();
    if (qk_cublas_open(&run->session.gpu, &run->cublas) != QK_OK) note(run, qk_last_error());
    if (!run->cli->json) {
        qk_session_print_card(&run->session);
        printf("Microseconds a launch, %s overlap\n", qk_cli_has(run->cli, "no-overlap") ? "without" : "with");
        printf("%-12s %5s %9s %9s %9s %9s %9s  %s\n", "NxK", "M", "qkiln", "floor", "cuBLAS", "/floor", "/cuBLAS",
               "plan");
    }
    const int64_t max_m = qk_cli_tokens_max(&run->workload.tokens);
    QK_TRY(qk_workload_each(run->cli, &run->session, &run->workload, max_m, bench_layer, run));
    return report(run);
}

static qk_status run_bench(qk_cli *cli) {
    if (strcmp(qk_cli_string(cli, "suite", ""), "formats") == 0) return qk_bench_formats(cli);
    if (strcmp(qk_cli_string(cli, "suite", ""), "gemv") == 0) return qk_bench_gemv(cli);
    if (qk_cli_has(cli, "families")) return QK_CLI_USAGE("--families needs --suite formats");
    if (qk_moe_is_wanted(cli)) return qk_bench_moe(cli);
    benchmark run = {.cli = cli, .rows = json_array(), .notes = json_array()};
    const qk_status status = bench_workload(&run);
    json_decref(run.rows);
    json_decref(run.notes);
    free(run.sums);
    qk_dense_free(&run.session.gpu, &run.dense);
    qk_cublas_close(run.cublas);
    qk_session_close(&run.session);
    return status;
}

static const qk_cli_option options[] = {
    QK_WORKLOAD_OPTIONS,
    {"families", 0, "LIST", "for --suite formats: names or patterns, such as q4_k,'w8a8*' (default: all)"},
    {0}};

const qk_cli_command qk_cli_bench = {
    .name = "bench",
    .summary = "check a layer, then time it against the read floor and cuBLAS",
    .usage = "--n N --k K [OPTIONS]\n--suite NAME [OPTIONS]\n--suite formats [--families LIST] [OPTIONS]",
    .description = "At each M (default 1,16,32,64,128,256,1024,4096) it times a CUDA graph of launches that rotate\n"
                   "through more than 320 MB of random weights, and takes the median of five replays. In turn with it\n"
                   "run the floor, which only reads as many bytes as the checkpoint holds, and cuBLAS on similar\n"
                   "weights in fp16. QKILN_CUBLAS_LIB can name that library. A result that is wrong gets no time.\n"
                   "--suite gemv times the dense GEMV, on fp16 matrices from 32 MiB up.\n"
                   "--suite formats sums the layers of llama3-8b for each family of formats, at M = 1,16,1024.\n"
                   "--suite moe times a whole expert layer of mixtral-8x7b, qwen3-30b-a3b and gpt-oss-20b, each of\n"
                   "which is a suite too, at 1,16,64,4096 tokens. With --experts, N and K are those of gate and up.\n"
                   "From 1024 tokens on, an expert layer's time is the median of 41 replays.",
    .examples = "qkiln bench --suite llama3-8b --weight q4_k\n"
                "qkiln bench --suite formats\n"
                "qkiln bench --suite moe\n"
                "qkiln bench --n 4096 --k 14336 --m 1,16 --zeros int --no-overlap --json",
    .options = options,
    .shared = QK_CLI_LAYER,
    .run = run_bench};
