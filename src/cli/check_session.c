#include "cli/check_session.h"

#include <math.h>

qk_status qk_session_open(const qk_cli *cli, qk_session *session) {
    *session = (qk_session){0};
    QK_TRY(qk_gpu_open(0, &session->gpu));
    const qk_context_desc desc = qk_cli_context_desc(cli);
    return qk_context_create(&desc, &session->context);
}

qk_status qk_session_open_for_timing(const qk_cli *cli, qk_session *session) {
    QK_TRY(qk_session_open(cli, session));
    if (!session->gpu.simulated) return QK_OK;
    return QK_FAIL(QK_ERR_NO_DEVICE, "bench needs a real GPU: times on the simulator mean nothing; try qkiln check");
}

void qk_session_close(qk_session *session) {
    qk_context_destroy(session->context);
    session->context = NULL;
    qk_gpu_close(&session->gpu);
}

void qk_session_print_card(const qk_session *session) {
    const qk_gpu *gpu = &session->gpu;
    printf("%s (%s, %d SMs)%s\n", gpu->name, qk_context_target(session->context), gpu->sm_count,
           gpu->simulated ? ", simulated on the CPU" : "");
}

json_t *qk_session_json(const qk_session *session) {
    return json_pack("{s:o, s:s, s:b}", "card", qk_cli_json_string(session->gpu.name), "arch",
                     qk_context_target(session->context), "simulated", session->gpu.simulated);
}

qk_status qk_read_layout(const qk_cli *cli, const qk_op_desc *desc, qk_layout fallback, qk_layout *layout) {
    qk_problem problem;
    qk_source_sizes sizes;
    int index = -1;
    QK_TRY(qk_problem_from_desc(desc, &problem));
    QK_TRY(qk_cli_choice(cli, "layout", qk_layout_names, &index));
    if (index < 0) {
        const qk_format *format = qk_find_format(qk_named_formats, qk_cli_string(cli, "weight", ""));
        *layout = format ? format->layout : fallback;
        if (qk_source_sizes_of(&problem, *layout, &sizes) != QK_OK) *layout = QK_LAYOUT_ROWS;
        return QK_OK;
    }
    qk_layout layouts[QK_MAX_LAYOUTS];
    *layout = index == QK_ANY_GGUF_LAYOUT ? layouts[qk_layouts_of(&problem, layouts) - 1] : (qk_layout)index;
    if (index == QK_ANY_GGUF_LAYOUT && *layout <= QK_LAYOUT_BITSANDBYTES)
        return QK_CLI_USAGE("--layout gguf needs the format of a GGUF type, such as --weight q4_k, and whole blocks");
    return qk_source_sizes_of(&problem, *layout, &sizes);
}

static const char *const suite_names[] = {"llama3-8b", "llama3-70b", NULL};

static qk_status read_layers(const qk_cli *cli, qk_workload *workload) {
    int suite = -1;
    if (qk_cli_choice(cli, "suite", suite_names, &suite) != QK_OK)
        return QK_CLI_USAGE("%s, or for experts moe, mixtral-8x7b, qwen3-30b-a3b or gpt-oss-20b", qk_last_error());
    if (suite < 0) return qk_cli_layer(cli, &workload->layers[workload->layer_count++]);
    if (qk_cli_has(cli, "n") || qk_cli_has(cli, "k"))
        return QK_CLI_USAGE("--suite %s brings its own shapes: leave out --n and --k", suite_names[suite]);
    if (qk_cli_has(cli, "top-k")) return QK_CLI_USAGE("--top-k needs a suite with experts, such as moe");
    const int64_t(*shapes)[2] = suite == 0 ? qk_llama3_8b : qk_llama3_70b;
    workload->suite = suite_names[suite];
    workload->layer_count = QK_MODEL_LAYERS;
    for (int i = 0; i < QK_MODEL_LAYERS; i++)
        QK_TRY(qk_cli_layer_of_shape(cli, shapes[i][0], shapes[i][1], &workload->layers[i]));
    return QK_OK;
}

qk_status qk_read_timed_tokens(const qk_cli *cli, const char *fallback, qk_cli_tokens *tokens) {
    QK_TRY(qk_cli_read_tokens(cli, fallback, tokens));
    for (int i = 0; i < tokens->range_count; i++)
        if (tokens->ranges[i].first == 0) return QK_CLI_USAGE("--m 0 launches nothing, so it has no time");
    return QK_OK;
}

qk_status qk_workload_read(const qk_cli *cli, qk_workload *workload) {
    *workload = (qk_workload){0};
    QK_TRY(read_layers(cli, workload));
    QK_TRY(qk_read_layout(cli, &workload->layers[0], QK_LAYOUT_GPTQ, &workload->layout));
    return qk_read_timed_tokens(cli, "1,16,32,64,128,256,1024,4096", &workload->tokens);
}

qk_status qk_workload_each(const qk_cli *cli, const qk_session *session, const qk_workload *workload, int64_t max_m,
                           qk_bench_visitor visit, void *user) {
    const bool overlap = !qk_cli_has(cli, "no-overlap");
    qk_status status = QK_OK;
    for (int i = 0; i < workload->layer_count && status == QK_OK; i++) {
        qk_op *op = NULL;
        qk_layer layer = {0};
        qk_bench bench = {0};
        status = qk_op_create(session->context, &workload->layers[i], &op);
        if (status == QK_OK) status = qk_op_prepare(op, max_m);
        if (status == QK_OK) status = qk_layer_random(qk_op_problem(op), workload->layout, QK_VALUES_RANDOM, 1, &layer);
        if (status == QK_OK)
            status =
                qk_bench_create(&session->gpu, op, &layer, (qk_inputs){.seed = 1, .max_m = max_m}, overlap, &bench);
        if (status == QK_OK) status = visit(user, &bench);
        qk_bench_free(&bench);
        qk_layer_free(&layer);
        qk_op_destroy(op);
    }
    return status;
}

json_t *qk_json_time(double microseconds) {
    return isfinite(microseconds) ? json_real(round(microseconds * 1e3) / 1e3) : json_null();
}

json_t *qk_bench_times_json(int64_t m, const qk_bench_times *times) {
    return json_pack("{s:I, s:o, s:o, s:o}", "m", (json_int_t)m, "us", qk_json_time(times->ours), "floor_us",
                     qk_json_time(times->floor), "cublas_us", qk_json_time(times->cublas));
}

json_t *qk_bench_row(const qk_op *op, int64_t m, const qk_bench_times *times) {
    const qk_problem *problem = qk_op_problem(op);
    const qk_plan plan = qk_op_plan(op, m);
    char text[QK_PLAN_TEXT_BYTES];
    qk_plan_to_text(&plan, text);
    json_t *row = json_pack("{s:I, s:I, s:s}", "n", (json_int_t)problem->n, "k", (json_int_t)problem->k, "plan", text);
    json_object_update_new(row, qk_bench_times_json(m, times));
    return row;
}
