/* Fails each allocation and each driver call of a whole run in turn. SQLite's own are in the cache's tests. */
#include "scenarios.h"

/* ---- The linker sends the library's allocations here. ---- */

static _Thread_local struct {
    bool watching;
    int64_t count, fail_at;
    void *live[256];
} heap;

static bool is_refused(void) { return heap.watching && ++heap.count == heap.fail_at; }

static void replace_live(const void *old, void *block) {
    for (size_t i = 0; i < QK_COUNT_OF(heap.live); i++) {
        if (heap.live[i] != old) continue;
        heap.live[i] = block;
        return;
    }
    if (!old) abort();
}

static void *noted(void *block) {
    if (heap.watching) replace_live(NULL, block);
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
#define WRAP(result, name, ...)                                                                                        \
    result __real_##name(__VA_ARGS__);                                                                                 \
    result __wrap_##name(__VA_ARGS__);                                                                                 \
    result __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size) { return is_refused() ? NULL : noted(__real_malloc(size)); }
WRAP(void *, calloc, size_t count, size_t size) { return is_refused() ? NULL : noted(__real_calloc(count, size)); }
WRAP(char *, strdup, const char *text) { return is_refused() ? NULL : noted(__real_strdup(text)); }

WRAP(void *, realloc, void *block, size_t size) {
    if (is_refused()) return NULL;
    if (block) replace_live(block, NULL);
    return noted(__real_realloc(block, size));
}

WRAP(void, free, void *block) {
    if (block) replace_live(block, NULL);
    __real_free(block);
}
// NOLINTEND(bugprone-reserved-identifier)

/* ---- A run ---- */

typedef struct run_state {
    qk_context_desc desc;
    server server;
    qk_source source;  /* device */
    qk_status failure; /* the status that a step may fail with, once */
    int failed_steps;
    step_inputs inputs;
    step_handles handles;
} run_state;

typedef qk_status (*step)(run_state *run);

static qk_status create_context(run_state *run) { return qk_context_create(&run->desc, &run->server.context); }
static qk_status create_op(run_state *run) {
    return qk_op_create(run->server.context, &rig.layer_desc, &run->server.op);
}
static qk_status compile(run_state *run) { return qk_op_kernel_compile(run->server.op, 0); }
static qk_status prepare(run_state *run) { return qk_op_prepare(run->server.op, FEW); }
static qk_status launch(run_state *run) { return multiply(&run->server, FEW); }

static qk_status pack(run_state *run) {
    return qk_pack(run->server.op, &run->source, rig.trial.packed.data, rig.gpu.stream);
}

static qk_status create_handles(run_state *run) {
    return step_create_handles(&run->inputs, run->server.context, &run->handles);
}
static qk_status decode(run_state *run) { return step_launch(&run->inputs, &run->handles); }
static qk_status prepare_gemv(run_state *run) { return qk_gemv_prepare(run->handles.gemv); }

static const step decoding_steps[] = {create_context, create_handles, decode, prepare_gemv, NULL};
static const step serving_steps[] = {create_context, create_op, pack, launch, prepare, NULL};
static const step compiling_steps[] = {create_context, create_op, compile, NULL};

/* A step may absorb the failure, as the cache does. Else it must report it, and work when it is tried again. */
static void take_steps(run_state *run, const step *steps) {
    for (; *steps; steps++) {
        const qk_status status = (*steps)(run);
        if (status == QK_OK) continue;
        if (status != run->failure) FAIL("%s: %s", qk_status_name(status), qk_last_error());
        run->failed_steps++;
        OK((*steps)(run));
    }
}

static void destroy(run_state *run) {
    step_destroy_handles(&run->handles);
    qk_op_destroy(run->server.op);
    qk_context_destroy(run->server.context);
}

static void open_serving_run(run_state *run, qk_status failure) {
    rig.layer_desc.k = 512;
    rig_open();
    OK(qk_op_prepare(rig.packer->op, FEW));
    *run = (run_state){.desc = stock_desc(), .failure = failure};
    run->desc.readonly_cache_paths = "absent.db:missing.db";
    run->desc.dump_path = "dump";
    const qk_source host = qk_layer_source(&rig.layer);
    OK(qk_gpu_clone_source(&rig.gpu, rig.packer->op, &host, &run->source));
}

static void open_decoding_run(run_state *run, qk_status failure) {
    *run = (run_state){.desc = stock_desc(), .failure = failure};
    step_open(&run->inputs, FEW);
}

static void forget_results(run_state *run, const step *steps) {
    if (steps == decoding_steps) {
        step_clear_outputs(&run->inputs);
        return;
    }
    OK(qk_gpu_fill(&rig.gpu, rig.trial.packed.data, QK_POISON, rig.trial.packed.bytes));
    clear_output(FEW);
}

static void expect_results(run_state *run, const step *steps) {
    if (steps == decoding_steps) step_expect_outputs(&run->inputs);
    else expect_output(FEW);
}

static void fail_each_driver_call(run_state *run, const step *steps) {
    const int64_t libraries = rig.sim.count(QK_SIM_LIBRARIES);
    int injected = 0;
    for (int nth = 1; injected == nth - 1; nth++) {
        forget_results(run, steps);
        rig.sim.fail_call(NULL, nth, CUDA_ERROR_UNKNOWN);
        take_steps(run, steps);
        const int64_t before_destroying = rig.sim.count(QK_SIM_INJECTED_FAILURES);
        destroy(run);
        rig.sim.fail_call(NULL, 0, 0);
        injected = (int)rig.sim.count(QK_SIM_INJECTED_FAILURES);
        rig.lost_libraries += injected > before_destroying;
        assert_int_equal(run->failed_steps + rig.lost_libraries, injected); /* none went unreported */
        assert_int_equal(rig.sim.count(QK_SIM_LIBRARIES), libraries + rig.lost_libraries);
        expect_results(run, steps);
    }
    printf("%d driver calls failed in turn\n", injected);
    assert_true(injected > 20);
}

void failure_of_each_driver_call(void) {
    static run_state run;
    open_serving_run(&run, QK_ERR_DRIVER);
    fail_each_driver_call(&run, serving_steps);
    qk_gpu_free_source(&rig.gpu, &run.source);
}

void step_with_each_driver_call_failing(void) {
    static run_state run;
    open_decoding_run(&run, QK_ERR_DRIVER);
    fail_each_driver_call(&run, decoding_steps);
    step_close(&run.inputs);
}

/* False once the run has fewer allocations than that. */
static bool fail_allocation(run_state *run, const step *steps, int64_t nth) {
    heap.count = 0;
    heap.fail_at = nth;
    heap.watching = true;
    take_steps(run, steps);
    destroy(run);
    heap.watching = false;
    for (size_t i = 0; i < QK_COUNT_OF(heap.live); i++)
        if (heap.live[i]) FAIL("a block leaked after allocation %d failed", (int)nth);
    if (heap.count >= nth) return true;
    printf("%d allocations failed in turn, and %d of them failed a call\n", (int)heap.count, run->failed_steps);
    assert_true(run->failed_steps > 5);
    return false;
}

static void fail_each_allocation(run_state *run, const step *steps) {
    bool more = true;
    for (int nth = 1; more; nth++) {
        forget_results(run, steps);
        more = fail_allocation(run, steps, nth);
        expect_results(run, steps);
    }
}

void failure_of_each_allocation(void) {
    static run_state run;
    open_serving_run(&run, QK_ERR_OUT_OF_MEMORY);
    fail_each_allocation(&run, serving_steps);
    qk_gpu_free_source(&rig.gpu, &run.source);
}

/* And once its kernels are loaded, a step has no allocation that could fail. */
void step_with_each_allocation_failing(void) {
    static run_state run;
    open_decoding_run(&run, QK_ERR_OUT_OF_MEMORY);
    fail_each_allocation(&run, decoding_steps);
    const step_handles warm = {{run.inputs.banks[0].op, run.inputs.banks[1].op}, run.inputs.dense.gemv};
    heap.count = 0;
    heap.watching = true;
    OK(step_launch(&run.inputs, &warm));
    heap.watching = false;
    assert_int_equal(heap.count, 0);
    step_close(&run.inputs);
}

void failure_of_each_allocation_with_act_order(void) {
    rig.layer_desc.flags = QK_OP_ACT_ORDER;
    failure_of_each_allocation();
}

void failure_of_each_driver_call_with_act_order(void) {
    rig.layer_desc.flags = QK_OP_ACT_ORDER;
    failure_of_each_driver_call();
}

void failure_of_each_allocation_in_a_compile(void) {
    static run_state run;
    run = (run_state){.desc = offline_desc(), .failure = QK_ERR_OUT_OF_MEMORY};
    for (int nth = 1; fail_allocation(&run, compiling_steps, nth); nth++) remove(CACHE);
}

void warm_calls_allocate_nothing(void) {
    rig_open();
    OK(qk_op_prepare(rig.packer->op, FEW));
    const int lines = rig.packer->line_count;
    heap.watching = true;
    OK(multiply(rig.packer, FEW));
    heap.watching = false;
    assert_int_equal(heap.count, 0);
    assert_int_equal(rig.packer->line_count, lines);
}
