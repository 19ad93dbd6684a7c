#include "scenarios.h"

/* The strictest mode, in which any call that is unsafe during a capture spoils it. */
static void begin_capture(void) {
    OK(QK_CUDA(rig.gpu.driver, StreamBeginCapture, rig.gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

static CUgraphExec end_capture(void) {
    CUgraph graph = NULL;
    CUgraphExec runnable = NULL;
    OK(QK_CUDA(rig.gpu.driver, StreamEndCapture, rig.gpu.stream, &graph));
    OK(QK_CUDA(rig.gpu.driver, GraphInstantiateWithFlags, &runnable, graph, 0));
    OK(QK_CUDA(rig.gpu.driver, GraphDestroy, graph));
    return runnable;
}

static void expect_replay(CUgraphExec graph, int64_t m) {
    clear_output(m);
    OK(QK_CUDA(rig.gpu.driver, GraphLaunch, graph, rig.gpu.stream));
    expect_output(m);
}

void graph_of_a_first_call(void) {
    rig_open();
    server *s = server_open(cold_desc(QK_MISS_COMPILE));
    begin_capture();
    OK(multiply(s, MANY));
    CUgraphExec graph = end_capture();
    assert_int_equal(counter(s, QK_COUNTER_LATE_COMPILES), kernels_at(s->op, MANY));
    expect_replay(graph, MANY);
    qk_op_destroy(s->op); /* the kernel belongs to the context */
    s->op = NULL;
    expect_replay(graph, MANY);
    OK(QK_CUDA(rig.gpu.driver, GraphExecDestroy, graph));
    server_close(s);
}

void graph_survives_a_refused_miss(void) {
    rig_open();
    server *warmer = server_open(cold_desc(QK_MISS_COMPILE)), *s = server_open(cold_desc(QK_MISS_REFUSE));
    expect_product(warmer, FEW);
    begin_capture();
    OK(multiply(s, FEW));
    EXPECT_ERROR(multiply(s, MANY), QK_ERR_NOT_CACHED, "is not cached");
    OK(multiply(s, FEW));
    CUgraphExec graph = end_capture();
    expect_replay(graph, FEW);
    OK(QK_CUDA(rig.gpu.driver, GraphExecDestroy, graph));
    server_close(s);
    server_close(warmer);
}

void graph_survives_packing_again(void) {
    rig.layer_desc.zeros = QK_ZEROS_INT;
    rig_open();
    begin_capture();
    OK(multiply(rig.packer, FEW));
    CUgraphExec graph = end_capture();
    expect_replay(graph, FEW);

    qk_answers_free(&rig.trial.answers);
    qk_layer_free(&rig.layer);
    OK(qk_layer_random(qk_op_problem(rig.packer->op), QK_LAYOUT_AWQ, QK_VALUES_EXACT, 2, &rig.layer));
    OK(qk_answers_create(&rig.layer, &rig.trial.desc.inputs, &rig.trial.answers));
    assert_int_equal(judge_output(&rig.trial, FEW), QK_ERR_MALFORMED); /* the new weights give another product */
    const qk_source source = qk_layer_source(&rig.layer);
    OK(qk_gpu_pack(&rig.gpu, rig.packer->op, &source, rig.trial.packed.data));
    expect_replay(graph, FEW);
    OK(QK_CUDA(rig.gpu.driver, GraphExecDestroy, graph));
}

void step_is_captured_on_its_first_call(void) {
    static step_inputs inputs;
    step_handles first = {0}, refused = {0};
    step_open(&inputs, FEW);
    server *s = server_open(stock_desc()), *refusing = server_open(cold_desc(QK_MISS_REFUSE));
    OK(step_create_handles(&inputs, s->context, &first));
    OK(step_create_handles(&inputs, refusing->context, &refused));
    begin_capture();
    EXPECT_ERROR(step_launch(&inputs, &refused), QK_ERR_NOT_CACHED, "is not cached");
    EXPECT_ERROR(qk_gemv_run(refused.gemv, &inputs.dense.args, rig.gpu.stream), QK_ERR_NOT_CACHED, "qk_gemv");
    OK(step_launch(&inputs, &first));
    CUgraphExec graph = end_capture();
    assert_true(counter(s, QK_COUNTER_LATE_LOADS) >= 4); /* grouping, a product, the sum and the GEMV */
    step_destroy_handles(&first);
    step_destroy_handles(&refused);
    step_clear_outputs(&inputs);
    OK(QK_CUDA(rig.gpu.driver, GraphLaunch, graph, rig.gpu.stream));
    step_expect_outputs(&inputs);
    OK(QK_CUDA(rig.gpu.driver, GraphExecDestroy, graph));
    server_close(refusing);
    server_close(s);
    step_close(&inputs);
}
