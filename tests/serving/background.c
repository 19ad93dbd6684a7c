/* What else a process may do while one of its threads compiles. */
#include "scenarios.h"

static void *compile_for_many(void *user) {
    server *s = user;
    if (qk_op_kernel_compile(s->op, kernel_index_at(s->op, MANY)) != QK_OK) abort();
    return NULL;
}

static void await_compiles(int64_t started) {
    while (rig.sim.compiles() < started) sleep_for(0.001);
    sleep_for(0.1); /* by which it has read its delay */
}

void compile_blocks_no_other_kernel(void) {
    rig_open();
    server *s = server_open(cold_desc(QK_MISS_COMPILE));
    const int64_t before = rig.sim.compiles();
    pthread_t thread;
    s->hold_next_compile = 1;
    assert_int_equal(pthread_create(&thread, NULL, compile_for_many, s), 0);
    await_flag(&s->compile_is_held);
    qk_op *op = NULL;
    OK(qk_op_create(s->context, &rig.layer_desc, &op));
    qk_op_destroy(op);
    expect_product(s, FEW);
    assert_int_equal(rig.sim.compiles(), before + 1 + kernels_at(s->op, FEW));
    assert_int_equal(count_logged(s, QK_LOG_WARNING, ""), 0); /* as a wait for the cache's lock would give */
    s->release_compile = 1;
    pthread_join(thread, NULL);
    server_close(s);
}

/* Leaves rig.packer with a thread inside the compiler. */
static void start_slow_background_compile(void) {
    rig_open_with(cold_desc(QK_MISS_BACKGROUND));
    expect_product(rig.packer, FEW);
    const int64_t before = rig.sim.compiles();
    rig.sim.delay_compiles(500);
    OK(multiply(rig.packer, MANY));
    await_compiles(before + 1);
    rig.sim.delay_compiles(0);
}

static void use_inherited_context(void *unused) {
    (void)unused;
    const qk_context_desc desc = cold_desc(QK_MISS_COMPILE);
    qk_context *context = NULL;
    EXPECT_ERROR(multiply(rig.packer, FEW), QK_ERR_FORKED, "before a fork");
    EXPECT_ERROR(qk_op_prepare(rig.packer->op, MANY), QK_ERR_FORKED, "before a fork");
    EXPECT_ERROR(qk_context_create(&desc, &context), QK_ERR_FORKED, "before a fork");
    server_close(rig.packer);
    server *offline = server_open(offline_desc());
    OK(qk_op_kernel_compile(offline->op, 1));
    assert_int_equal(counter(offline, QK_COUNTER_COMPILES), 1);
    server_close(offline);
}

void fork_leaves_the_child_a_clear_error(void) {
    start_slow_background_compile();
    expect_success(start_child(use_inherited_context, NULL));
    expect_product(rig.packer, MANY);
}

static int lines_before_exit;

/* Stands for a program's logger, which exit destroys some time before the process ends. */
static void outlast_the_logger(void) {
    sleep_for(0.3);
    if (count_logged(rig.packer, 0, "") != lines_before_exit) _exit(EXIT_FAILURE);
}

static void exit_in_mid_compile(void) {
    assert_int_equal(atexit(outlast_the_logger), 0);
    start_slow_background_compile();
    lines_before_exit = count_logged(rig.packer, 0, "");
    exit(EXIT_SUCCESS);
}

void exit_during_a_background_compile(void) { run_process(exit_in_mid_compile); }
