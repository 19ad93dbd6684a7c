#include "cli/bench_gemv.h"

#include "base/numbers.h"
#include "cli/check_session.h"
#include "harness/floor.h"
#include "harness/gemv_trial.h"
#include "harness/timing.h"

#include <inttypes.h>

enum { CHECKED_PRODUCTS = 1 << 21 };

typedef struct survey {
    qk_cli *cli;
    qk_session session;
    qk_cublas *cublas;
    CUfunction floor;
    bool overlap;
    json_t *rows;

    qk_gemv_trial trial; /* this and the next are for the shape in hand */
    qk_rotation matrices;
} survey;

static size_t bytes_read(const qk_gemv_case *of) { return (size_t)(of->batch * of->n * of->k) * qk_type_bytes(QK_F16); }

/* The floor and cuBLAS take no indices, so the host picks their matrix. */
static const void *picked_matrix(const survey *run, int launch) {
    const qk_gemv_case *of = &run->trial.of;
    return (char *)qk_rotation_at(&run->matrices, launch) + (size_t)of->indices[0] * bytes_read(of);
}

static qk_status launch_ours(void *user, int index) {
    const survey *run = user;
    qk_gemv_args args = run->trial.args;
    args.matrix = qk_rotation_at(&run->matrices, index);
    return qk_gemv_run(run->trial.gemv, &args, run->session.gpu.stream);
}

static qk_status launch_floor(void *user, int index) {
    const survey *run = user;
    return qk_floor_launch(&run->session.gpu, run->floor, picked_matrix(run, index), bytes_read(&run->trial.of),
                           run->trial.args.y, run->overlap && run->session.context->target.has_overlap);
}

static qk_status launch_cublas(void *user, int index) {
    const survey *run = user;
    qk_gemv_args args = run->trial.args;
    args.matrix = picked_matrix(run, index);
    return qk_cublas_gemv(run->cublas, &run->trial.gemv->desc, &args);
}

/* The check is on the last copy, which shows that the rotation holds the matrix too. */
static qk_status measure(survey *run, const qk_gemv_case *of, qk_verdict *verdict, qk_bench_times *times) {
    const qk_gpu *gpu = &run->session.gpu;
    qk_gemv_trial *trial = &run->trial;
    QK_TRY(qk_gemv_trial_create(gpu, run->session.context, of, trial));
    QK_TRY(qk_rotation_create(gpu, trial->matrix.buffer.bytes, bytes_read(of), &run->matrices));
    QK_TRY(qk_gpu_copy(gpu, run->matrices.data, trial->args.matrix, trial->matrix.buffer.bytes));
    QK_TRY(qk_rotation_spread(gpu, &run->matrices));
    trial->args.matrix = qk_rotation_at(&run->matrices, run->matrices.copies - 1);
    trial->args.flags = run->overlap ? 0 : QK_ARGS_NO_OVERLAP;
    QK_TRY(qk_gemv_trial_check(trial, NULL, CHECKED_PRODUCTS, verdict));
    if (verdict->failed) return QK_OK;
    const int launches = qk_rotation_launches(gpu, &run->matrices, 1);
    qk_contender contenders[] = {
        {launch_ours, run, launches, NAN}, {launch_floor, run, launches, NAN}, {launch_cublas, run, launches, NAN}};
    QK_TRY(qk_time_interleaved(gpu, contenders, run->cublas ? 3 : 2));
    *times = (qk_bench_times){contenders[0].microseconds, contenders[1].microseconds, contenders[2].microseconds};
    return QK_OK;
}

static qk_status report(const survey *run, const qk_bench_times *times) {
    const qk_gemv_case *of = &run->trial.of;
    const qk_gemv_plan plan = qk_gemv_plan_for(run->trial.gemv, &run->trial.args);
    const char *layout = of->layout == QK_GEMV_KN ? "KN" : "NK";
    char plan_text[32];
    snprintf(plan_text, sizeof plan_text, "lanes=%d split=%d", 1 << plan.k_lanes_log2, 1 << plan.split_log2);
    if (run->cli->json) {
        json_t *row =
            json_pack("{s:s, s:s, s:I, s:I, s:I, s:s}", "name", of->name, "layout", layout, "batch",
                      (json_int_t)of->batch, "n", (json_int_t)of->n, "k", (json_int_t)of->k, "plan", plan_text);
        json_object_update_new(row, qk_bench_times_json(1, times));
        return json_array_append_new(run->rows, row) == 0 ? QK_OK : QK_FAIL_MEMORY();
    }
    const double columns[] = {times->ours, times->floor, times->cublas, times->ours / times->floor,
                              times->ours / times->cublas};
    printf("%-7s %-6s %5" PRId64 " %6" PRId64 " %6" PRId64 " %5zu", of->name, layout, of->batch, of->n, of->k,
           bytes_read(of) >> 20);
    for (size_t i = 0; i < QK_COUNT_OF(columns); i++)
        if (isfinite(columns[i])) printf(" %8.2f", columns[i]);
        else printf(" %8s", "-");
    printf("  %s\n", plan_text);
    fflush(stdout);
    return QK_OK;
}

static qk_status bench_shape(survey *run, const qk_gemv_case *of) {
    qk_verdict verdict = {0};
    qk_bench_times times = {NAN, NAN, NAN};
    qk_status status = measure(run, of, &verdict, &times);
    if (verdict.failed) qk_cli_progress("FAILED, so not timed: %s: %s", of->name, verdict.why);
    run->cli->failed |= verdict.failed;
    if (status == QK_OK) status = report(run, &times);
    qk_rotation_free(&run->session.gpu, &run->matrices);
    qk_gemv_trial_free(&run->trial);
    return status;
}

static qk_status refuse_other_options(const qk_cli *cli) {
    static const char *const taken[] = {"suite", "no-overlap", "cache", "json"};
    for (int i = 0; i < cli->option_count; i++) {
        const char *name = cli->options[i]->name;
        bool is_taken = false;
        for (size_t t = 0; t < QK_COUNT_OF(taken); t++) is_taken |= strcmp(name, taken[t]) == 0;
        if (!is_taken && qk_cli_has(cli, name))
            return QK_CLI_USAGE("--suite gemv brings its own shapes and types: leave out --%s", name);
    }
    return QK_OK;
}

static qk_status bench_shapes(survey *run) {
    QK_TRY(refuse_other_options(run->cli));
    QK_TRY(qk_session_open_for_timing(run->cli, &run->session));
    QK_TRY(qk_floor_load(run->session.context, &run->floor));
    if (qk_cublas_open(&run->session.gpu, &run->cublas) != QK_OK) qk_cli_progress("note: %s", qk_last_error());
    if (!run->cli->json) {
        qk_session_print_card(&run->session);
        printf("Microseconds a launch, in fp16, %s overlap\n", run->overlap ? "with" : "without");
        printf("%-7s %-6s %5s %6s %6s %5s %8s %8s %8s %8s %8s  %s\n", "use", "layout", "batch", "N", "K", "MiB",
               "qkiln", "floor", "cuBLAS", "/floor", "/cuBLAS", "plan");
    }
    for (const qk_gemv_case *of = qk_gemv_suite; of->name; of++) QK_TRY(bench_shape(run, of));
    if (!run->cli->json) return QK_OK;
    json_t *result = qk_session_json(&run->session);
    json_object_update_new(result,
                           json_pack("{s:s, s:b, s:O}", "suite", "gemv", "overlap", run->overlap, "rows", run->rows));
    return qk_cli_print_json(result);
}

qk_status qk_bench_gemv(qk_cli *cli) {
    survey run = {.cli = cli, .overlap = !qk_cli_has(cli, "no-overlap"), .rows = json_array()};
    const qk_status status = bench_shapes(&run);
    json_decref(run.rows);
    qk_cublas_close(run.cublas);
    qk_session_close(&run.session);
    return status;
}
