#include "cli/check_session.h"

qk_status qk_session_open(const qk_cli *cli, qk_session *session) {
    *session = (qk_session){0};
    QK_TRY(qk_gpu_open(0, &session->gpu));
    const qk_context_desc desc = qk_cli_context_desc(cli);
    return qk_context_create(&desc, &session->context);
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
    return json_pack("{s:o, s:s, s:b}", "card", qk_cli_json_string(session->gpu.name), "target",
                     qk_context_target(session->context), "simulated", session->gpu.simulated);
}

static const char *const suite_names[] = {"llama3-8b", "llama3-70b", NULL};
/* N and K of the fused QKV, the attention's output, the fused gate and up, and down. */
static const int64_t suite_shapes[][QK_MAX_SUITE_LAYERS][2] = {
    {{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}},
    {{10240, 8192}, {8192, 8192}, {57344, 8192}, {8192, 28672}}};

static qk_status read_layers(const qk_cli *cli, qk_workload *workload) {
    int suite = -1;
    QK_TRY(qk_cli_choice(cli, "suite", suite_names, &suite));
    if (suite < 0) return qk_cli_layer(cli, &workload->layers[workload->layer_count++]);
    if (qk_cli_has(cli, "n") || qk_cli_has(cli, "k"))
        return QK_CLI_USAGE("--suite %s brings its own shapes: leave out --n and --k", suite_names[suite]);
    workload->suite = suite_names[suite];
    workload->layer_count = QK_MAX_SUITE_LAYERS;
    for (int i = 0; i < QK_MAX_SUITE_LAYERS; i++)
        QK_TRY(qk_cli_layer_of_shape(cli, suite_shapes[suite][i][0], suite_shapes[suite][i][1], &workload->layers[i]));
    return QK_OK;
}

qk_status qk_workload_read(const qk_cli *cli, qk_workload *workload) {
    *workload = (qk_workload){0};
    QK_TRY(read_layers(cli, workload));
    qk_problem problem;
    for (int i = 0; i < workload->layer_count; i++) QK_TRY(qk_problem_from_desc(&workload->layers[i], &problem));
    QK_TRY(qk_cli_read_tokens(cli, "1,16,32,64,128,256,1024,4096", &workload->tokens));
    for (int i = 0; i < workload->tokens.range_count; i++)
        if (workload->tokens.ranges[i].first == 0) return QK_CLI_USAGE("--m 0 launches nothing, so it has no time");
    return QK_OK;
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
        if (status == QK_OK) status = qk_layer_random(qk_op_problem(op), QK_LAYOUT_GPTQ, QK_VALUES_RANDOM, 1, &layer);
        if (status == QK_OK) status = qk_bench_create(&session->gpu, op, &layer, max_m, overlap, &bench);
        if (status == QK_OK) status = visit(user, &bench);
        qk_bench_free(&bench);
        qk_layer_free(&layer);
        qk_op_destroy(op);
    }
    return status;
}
