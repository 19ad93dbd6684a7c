/* qkiln bench for expert layers: the whole layer beside its floor and cuBLAS, and each stage alone. */
#include "cli/moe.h"

#include <inttypes.h>
#include <math.h>

typedef struct benchmark {
    qk_cli *cli;
    qk_session session;
    qk_cublas *cublas;
    json_t *rows, *notes;
} benchmark;

typedef struct result {
    const qk_moe_layer *layer;
    int64_t tokens, touched;
    qk_mixture_times times;
    char plans[2][QK_PLAN_TEXT_BYTES];
} result;

static const char *const stage_names[QK_STAGES] = {"group", "gate_up", "down", "combine"};

static void print_heading(const benchmark *run) {
    qk_session_print_card(&run->session);
    printf("Microseconds a layer, %s overlap\n", qk_cli_has(run->cli, "no-overlap") ? "without" : "with");
    printf("%-14s %6s %7s %8s %8s %8s %8s %8s %8s", "model", "tokens", "experts", "qkiln", "floor", "cuBLAS", "/floor",
           "-floor", "/cuBLAS");
    for (int stage = 0; stage < QK_STAGES; stage++) printf(" %8s", stage_names[stage]);
    putchar('\n');
}

static void print_number(double number) {
    if (isfinite(number)) printf(" %8.2f", number);
    else printf(" %8s", "-");
}

static void print_result(const result *row) {
    const qk_bench_times *layer = &row->times.layer;
    const double columns[] = {layer->ours,
                              layer->floor,
                              layer->cublas,
                              layer->ours / layer->floor,
                              layer->ours - layer->floor,
                              layer->ours / layer->cublas};
    printf("%-14s %6" PRId64 " %7" PRId64, row->layer->name, row->tokens, row->touched);
    for (size_t i = 0; i < QK_COUNT_OF(columns); i++) print_number(columns[i]);
    for (int stage = 0; stage < QK_STAGES; stage++) print_number(row->times.stages[stage]);
    putchar('\n');
    for (int i = 0; i < 2 && *row->plans[i]; i++)
        printf("    %-8s %s\n", stage_names[QK_STAGE_FIRST + i], row->plans[i]);
    fflush(stdout);
}

static json_t *result_json(const result *row) {
    const qk_op_desc *gate_up = &row->layer->descs[0];
    json_t *stages = json_object();
    for (int stage = 0; stage < QK_STAGES; stage++)
        json_object_set_new(stages, stage_names[stage], qk_json_time(row->times.stages[stage]));
    json_t *object =
        json_pack("{ss sI sI sI sI sI so s{ss ss}}", "model", row->layer->name, "n", (json_int_t)gate_up->n, "k",
                  (json_int_t)gate_up->k, "experts", (json_int_t)gate_up->experts, "top_k",
                  (json_int_t)row->layer->top_k, "touched", (json_int_t)row->touched, "stage_us", stages, "plans",
                  "gate_up", row->plans[0], "down", row->plans[1]);
    json_object_update_new(object, qk_bench_times_json(row->tokens, &row->times.layer));
    return object;
}

static qk_status add_row(void *user, const qk_moe_layer *layer, int64_t tokens, const qk_mixture_bench *bench) {
    const benchmark *run = user;
    result row = {.layer = layer, .tokens = tokens, .times = {{NAN, NAN, NAN}, {NAN, NAN, NAN, NAN}}};
    if (bench) {
        const qk_bank *const banks[] = {bench->mixture->desc.first, bench->mixture->desc.second};
        row.touched = bench->touched;
        QK_TRY(qk_mixture_bench_time(bench, run->session.context, run->cublas, &row.times));
        for (int i = 0; i < 2; i++) {
            const qk_plan plan = qk_op_plan(banks[i]->op, tokens * layer->top_k);
            qk_plan_to_text(&plan, row.plans[i]);
        }
    }
    if (!run->cli->json) print_result(&row);
    return json_array_append_new(run->rows, result_json(&row)) == 0 ? QK_OK : QK_FAIL_MEMORY();
}

static qk_status bench_layers(benchmark *run) {
    qk_moe_workload workload;
    QK_TRY(qk_moe_read(run->cli, &workload));
    QK_TRY(qk_session_open_for_timing(run->cli, &run->session));
    if (qk_cublas_open(&run->session.gpu, &run->cublas) != QK_OK) {
        qk_cli_progress("note: %s", qk_last_error());
        json_array_append_new(run->notes, qk_cli_json_string(qk_last_error()));
    }
    if (!run->cli->json) print_heading(run);
    QK_TRY(qk_moe_each(run->cli, &run->session, &workload, false, add_row, run));
    if (!run->cli->json) return QK_OK;
    json_t *all = qk_session_json(&run->session);
    json_object_update_new(all, json_pack("{s:s?, s:b, s:O, s:O}", "suite", qk_cli_string(run->cli, "suite", NULL),
                                          "overlap", !qk_cli_has(run->cli, "no-overlap"), "rows", run->rows, "notes",
                                          run->notes));
    return qk_cli_print_json(all);
}

qk_status qk_bench_moe(qk_cli *cli) {
    benchmark run = {.cli = cli, .rows = json_array(), .notes = json_array()};
    const qk_status status = bench_layers(&run);
    json_decref(run.rows);
    json_decref(run.notes);
    qk_cublas_close(run.cublas);
    qk_session_close(&run.session);
    return status;
}
