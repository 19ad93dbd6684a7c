/* What a launch does about a missing kernel, and which plan it takes. */
#include "plan/geometry.h"
#include "runtime/context.h"
#include "scenarios.h"

void policy_compile(void) {
    rig_open();
    server *s = server_open(cold_desc(QK_MISS_DEFAULT));
    assert_int_equal(counter(s, QK_COUNTER_COMPILES), 0);
    for (int call = 0; call < 2; call++) {
        expect_product(s, FEW);
        assert_int_equal(counter(s, QK_COUNTER_COMPILES), kernels_at(s->op, FEW));
        assert_int_equal(counter(s, QK_COUNTER_LATE_COMPILES), kernels_at(s->op, FEW));
        assert_int_equal(counter(s, QK_COUNTER_LATE_LOADS), kernels_at(s->op, FEW));
    }
    assert_true(counter(s, QK_COUNTER_COMPILE_MICROSECONDS) > 0);
    assert_int_equal(counter(s, QK_COUNTER_CACHE_HITS), 0);
    server_close(s);
}

void policy_refuse(void) {
    rig_open();
    server *s = server_open(cold_desc(QK_MISS_REFUSE));
    clear_output(FEW);
    EXPECT_ERROR(multiply(s, FEW), QK_ERR_NOT_CACHED, qk_op_kernel_name(s->op, kernel_index_at(s->op, FEW)));
    OK(qk_mirror_fetch(&rig.gpu, &rig.trial.y));
    const size_t row_bytes = (size_t)rig.layer_desc.n * 2;
    assert_int_equal(qk_poison_length(qk_image_row(&rig.trial.y.image, 0), row_bytes), row_bytes);
    const qk_source source = qk_layer_source(&rig.layer);
    EXPECT_ERROR(qk_gpu_pack(&rig.gpu, s->op, &source, rig.trial.packed.data), QK_ERR_NOT_CACHED, "qk_pack");

    /* A refusal is not remembered, so warming the cache helps a server that already runs. */
    server *warmer = server_open(cold_desc(QK_MISS_COMPILE));
    expect_product(warmer, FEW);
    expect_product(s, FEW);
    assert_int_equal(counter(s, QK_COUNTER_COMPILES), 0);
    assert_int_equal(counter(s, QK_COUNTER_CACHE_HITS), kernels_at(s->op, FEW));
    server_close(warmer);
    server_close(s);
}

void policy_from_the_environment(void) {
    rig_open();
    setenv("QKILN_ON_MISS", "refuse", 1);
    server *refusing = server_open(cold_desc(QK_MISS_DEFAULT)), *overriding = server_open(cold_desc(QK_MISS_COMPILE));
    EXPECT_ERROR(multiply(refusing, FEW), QK_ERR_NOT_CACHED, "qkiln warm");
    expect_product(overriding, FEW);
    server_close(refusing);
    server_close(overriding);

    setenv("QKILN_ON_MISS", "background", 1);
    server *s = server_open(cold_desc(QK_MISS_DEFAULT));
    expect_product(s, FEW);
    expect_product(s, MANY);
    assert_int_equal(counter(s, QK_COUNTER_STAND_IN_LAUNCHES), 1);
    server_close(s); /* in mid-compile */
}

void policy_background(void) {
    rig_open();
    server *s = server_open(cold_desc(QK_MISS_BACKGROUND));
    const char *wanted = qk_op_kernel_name(s->op, kernel_index_at(s->op, MANY));
    char compiled[256], loaded[256];
    snprintf(compiled, sizeof compiled, "compiled %s for", wanted);
    snprintf(loaded, sizeof loaded, "loaded %s for a launch", wanted);

    expect_product(s, FEW); /* nothing could stand in, so this call compiles */
    assert_int_equal(counter(s, QK_COUNTER_STAND_IN_LAUNCHES), 0);
    s->hold_next_compile = 1;
    expect_product(s, MANY);
    await_flag(&s->compile_is_held);
    expect_product(s, MANY);
    expect_product(s, FEW);
    assert_int_equal(counter(s, QK_COUNTER_STAND_IN_LAUNCHES), 2);
    assert_int_equal(count_logged(s, 0, loaded), 0);

    s->release_compile = 1;
    int64_t stand_ins = 0;
    do { /* the test's alarm bounds this */
        stand_ins = counter(s, QK_COUNTER_STAND_IN_LAUNCHES);
        expect_product(s, MANY);
    } while (counter(s, QK_COUNTER_STAND_IN_LAUNCHES) > stand_ins);
    assert_int_equal(count_logged(s, QK_LOG_INFO, compiled), 1);
    assert_false(logged_by_this_thread(s, compiled));
    assert_true(logged_by_this_thread(s, loaded));
    assert_int_equal(counter(s, QK_COUNTER_LATE_COMPILES), counter(s, QK_COUNTER_COMPILES));
    assert_int_equal(counter(s, QK_COUNTER_LATE_LOADS), counter(s, QK_COUNTER_COMPILES));
    server_close(s);
}

static void cache_few_tokens(void) {
    rig_open_with(cold_desc(QK_MISS_COMPILE));
    expect_product(rig.packer, FEW);
}

void policy_background_survives_a_failed_compile(void) {
    run_process(cache_few_tokens);
    setenv("QKILN_NVRTC_LIB", "./absent.so", 1);
    rig_open_with(cold_desc(QK_MISS_BACKGROUND));
    server *s = rig.packer;
    EXPECT_ERROR(multiply(s, MANY), QK_ERR_NO_COMPILER, "absent.so"); /* nothing can stand in yet */
    expect_product(s, FEW);
    expect_product(s, MANY);
    await_logged(s, "a slower kernel will go on serving");
    for (int call = 0; call < 3; call++) expect_product(s, MANY);
    assert_int_equal(counter(s, QK_COUNTER_STAND_IN_LAUNCHES), 4);
    assert_int_equal(count_logged(s, QK_LOG_WARNING, qk_op_kernel_name(s->op, kernel_index_at(s->op, MANY))), 1);
}

void policy_background_yields_to_batch_invariance(void) {
    rig.layer_desc.flags = QK_OP_BATCH_INVARIANT;
    rig_open();
    server *s = server_open(cold_desc(QK_MISS_BACKGROUND));
    expect_product(s, FEW);
    expect_product(s, MANY);
    assert_int_equal(counter(s, QK_COUNTER_STAND_IN_LAUNCHES), 0);
    assert_int_equal(counter(s, QK_COUNTER_LATE_LOADS), 2);
    server_close(s);
}

void prepare_leaves_nothing_late(void) {
    enum { MOST = 20 };
    open_device(0);
    server *s = server_open(cold_desc(QK_MISS_REFUSE));
    int listed = 0;
    for (int i = 0; i < qk_op_kernel_count(s->op); i++) listed += qk_op_kernel_serves(s->op, i, 0, MOST);
    OK(qk_op_prepare(s->op, MOST));
    assert_int_equal(counter(s, QK_COUNTER_COMPILES), listed);
    rig_open_with(cold_desc(QK_MISS_REFUSE));
    for (int m = 1; m <= MOST; m++) expect_product(s, m);
    assert_int_equal(counter(s, QK_COUNTER_LATE_COMPILES), 0);
    assert_int_equal(counter(s, QK_COUNTER_LATE_LOADS), 0);
    if (rig.gpu.simulated) assert_int_equal(rig.sim.count(QK_SIM_LAZY_LOADS), 0);
    server_close(s);
}

static bool same_plan(qk_plan a, qk_plan b) { return qk_plan_equal(&a, &b); }

/* A candidate whose split is neither op's own, so that its use shows. */
static qk_plan unusual_plan(const qk_op *op, const qk_op *other) {
    qk_plan plans[QK_MAX_CANDIDATES];
    for (int i = qk_op_candidates(op, MANY, plans) - 1; i >= 0; i--)
        if (plans[i].split != qk_op_plan(op, MANY).split && plans[i].split != qk_op_plan(other, MANY).split)
            return plans[i];
    FAIL("there is no other candidate");
}

void tuning_serves_later_contexts(void) {
    rig_open();
    qk_context_desc desc = cold_desc(QK_MISS_COMPILE);
    desc.readonly_cache_paths = rig.stock_cache;
    qk_op_desc invariant_desc = rig.layer_desc;
    invariant_desc.flags = QK_OP_BATCH_INVARIANT;
    qk_op *before = NULL, *after = NULL;
    server *tuner = server_open(desc);
    OK(qk_op_create(tuner->context, &invariant_desc, &before));
    const qk_plan tuned = unusual_plan(tuner->op, before);
    OK(qk_op_store_tuning(tuner->op, MANY, &tuned, 1.0));
    EXPECT_ERROR(qk_op_store_tuning(before, MANY, &tuned, 1.0), QK_ERR_UNSUPPORTED, "batch-invariant");

    server *s = server_open(desc);
    OK(qk_op_create(s->context, &invariant_desc, &after));
    assert_true(same_plan(qk_op_plan(s->op, MANY), tuned));
    assert_true(same_plan(qk_op_plan(s->op, FEW), qk_op_plan(tuner->op, FEW)));
    assert_true(same_plan(qk_op_plan(after, MANY), qk_op_plan(before, MANY)));
    const qk_args args = qk_trial_args(&rig.trial, MANY);
    qk_launch launch;
    OK(qk_matmul_describe(s->op, &args, rig.gpu.stream, &launch));
    assert_int_equal(launch.config.gridDimX, qk_block_count(qk_op_problem(s->op), &tuned, MANY));
    expect_product(s, MANY);
    qk_op_destroy(before);
    qk_op_destroy(after);
    server_close(s);
    server_close(tuner);
}

static void count_row(void *count, const qk_tuning_row *row) {
    (void)row;
    ++*(int *)count;
}

/* M lies below the top of its bucket, which is what a row holds. */
static void expect_tuned_under(qk_op_desc desc, const char *format) {
    server *s = server_open(cold_desc(QK_MISS_REFUSE));
    qk_op *tuner = NULL, *user = NULL;
    qk_plan plans[QK_MAX_CANDIDATES];
    OK(qk_op_create(s->context, &desc, &tuner));
    for (int i = qk_op_candidates(tuner, MANY, plans) - 1; i >= 0; i--) {
        if (i > 0 && qk_tiling_equal(&plans[i].tiling, &plans[i - 1].tiling)) continue;
        OK(qk_op_store_tuning(tuner, MANY, &plans[i], 1.0));
        OK(qk_op_create(s->context, &desc, &user));
        assert_true(same_plan(qk_op_plan(user, MANY), plans[i]));
        qk_op_destroy(user);
    }
    char key[256];
    int rows = 0;
    snprintf(key, sizeof key,
             "n=72 k=2048 weight=uint4 group=128 zeros=constant scale=f16 act=f16 out=f16 backend=%s%s",
             qk_op_problem(tuner)->backend == QK_BACKEND_MMA ? "mma" : "both", format);
    qk_cache_each_tuning(s->context->cache, s->context->device.name, key, count_row, &rows);
    assert_int_equal(rows, 1);
    qk_op_destroy(tuner);
    server_close(s);
}

/* Users' files hold these texts, so they must never change. */
void tuning_rows_keep_their_keys(void) {
    open_device(0);
    qk_op_desc desc = rig.layer_desc;
    expect_tuned_under(desc, "");
    desc.flags = QK_OP_ACT_ORDER;
    desc.gate = QK_GATE_SILU;
    expect_tuned_under(desc, " act-order gated groups=16");
    desc.flags = 0;
    desc.experts = 9;
    expect_tuned_under(desc, " gated experts=9");
    desc.group_channels = 8;
    expect_tuned_under(desc, " gated channels=8 experts=9");
}

/* Many choices are sorted by kernels that nothing can stand in for. */
void step_prepared_for_few_tokens_never_waits_for_a_compile(void) {
    static step_inputs inputs;
    step_handles handles = {0};
    step_open(&inputs, 513);
    qk_context_desc desc = stock_desc();
    desc.on_miss = QK_MISS_BACKGROUND;
    server *s = server_open(desc);
    OK(step_create_handles(&inputs, s->context, &handles));
    for (int i = 0; i < 2; i++) OK(qk_op_prepare(handles.ops[i], FEW));
    OK(qk_gemv_prepare(handles.gemv));
    step_clear_outputs(&inputs);
    OK(step_launch(&inputs, &handles));
    step_expect_outputs(&inputs);
    /* Only the products' kernel may come late, as it has stand-ins. */
    assert_in_range(counter(s, QK_COUNTER_LATE_LOADS), 0, 1);
    step_destroy_handles(&handles);
    server_close(s);
    step_close(&inputs);
}
