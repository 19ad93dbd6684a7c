/* Miss policies, defaults and launches. */
#include "rig.h"

#include "tests/sim/control.h"

static const qk_gemv_case small = {.name = "small", .n = 24, .k = 64, .batch = 3, .exact = true};

static qk_status run_trial(void) { return qk_gemv_run(rig.trial.gemv, &rig.trial.args, rig.gpu.stream); }

static TEST(refusing_ends_with_prepare) {
    use_own_context(QK_MISS_REFUSE, false);
    qk_gemv_trial *trial = start(&small);
    EXPECT_ERROR(run_trial(), QK_ERR_NOT_CACHED, "qk_gemv_f16");
    OK(qk_gemv_prepare(trial->gemv));
    check(NULL);
    qk_gemv_case unaligned = small;
    unaligned.row_gap = 1;
    start(&unaligned);
    check(NULL);
    assert_int_equal(counter(QK_COUNTER_LATE_COMPILES) + counter(QK_COUNTER_LATE_LOADS), 0);
}

static TEST(the_narrow_kernel_stands_in) {
    use_own_context(QK_MISS_BACKGROUND, false);
    qk_gemv_case unaligned = small;
    unaligned.matrix_offset = 1;
    start(&unaligned);
    check(NULL);
    assert_int_equal(counter(QK_COUNTER_STAND_IN_LAUNCHES), 0);
    start(&small);
    check(NULL);
    assert_int_equal(counter(QK_COUNTER_STAND_IN_LAUNCHES), 1);
}

static TEST(automatic_strides_mean_no_gaps) {
    for (int layout = QK_GEMV_NK; layout <= QK_GEMV_KN; layout++) {
        qk_gemv_case of = small;
        of.layout = (qk_gemv_layout)layout;
        of.bias = of.residual = of.mask = true;
        qk_gemv_args *args = &start(&of)->args;
        args->row_stride = args->matrix_stride = args->x_stride = args->y_stride = QK_AUTO;
        args->bias_stride = args->residual_stride = args->mask_stride = QK_AUTO;
        check(NULL);
    }
}

static TEST(a_call_is_one_launch_or_none) {
    qk_sim_control sim;
    if (!qk_sim_control_open(&sim)) skip();
    qk_gemv_args *args = &start(&small)->args;
    const int64_t before = sim.count(QK_SIM_KERNELS_RUN), overlapped = sim.count(QK_SIM_OVERLAPPED_KERNELS_RUN);
    OK(run_trial());
    args->flags = QK_ARGS_NO_OVERLAP;
    OK(run_trial());
    args->batch = 0;
    OK(run_trial());
    args->batch = 1;
    args->n = 0;
    OK(run_trial());
    assert_int_equal(sim.count(QK_SIM_KERNELS_RUN) - before, 2);
    assert_int_equal(sim.count(QK_SIM_OVERLAPPED_KERNELS_RUN) - overlapped, rig.context->target.has_overlap);
}

static TEST(small_clusters_limit_the_split) {
    qk_sim_control sim;
    if (!qk_sim_control_open(&sim) || rig.context->target.capability < 90) skip();
    sim.set(QK_SIM_MAX_CLUSTER, 3);
    qk_gemv_trial *trial = start(&(qk_gemv_case){.name = "long", .n = 8, .k = 32768, .batch = 1, .exact = true});
    check(NULL);
    sim.set(QK_SIM_MAX_CLUSTER, 16);
    assert_int_equal(qk_gemv_plan_for(trial->gemv, &trial->args).split_log2, 1);
}

static TEST(too_many_blocks_are_refused) {
    qk_gemv_args *args = &start(&small)->args;
    args->batch = 1 << 30;
    args->n = args->y_stride = 1 << 20;
    EXPECT_ERROR(run_trial(), QK_ERR_OVERFLOW, "too much for one launch");
}

int run_call_tests(void) {
    const struct CMUnitTest tests[] = {RIG_TEST(refusing_ends_with_prepare),     RIG_TEST(the_narrow_kernel_stands_in),
                                       RIG_TEST(automatic_strides_mean_no_gaps), RIG_TEST(a_call_is_one_launch_or_none),
                                       RIG_TEST(small_clusters_limit_the_split), RIG_TEST(too_many_blocks_are_refused)};
    return cmocka_run_group_tests_name("calls", tests, NULL, NULL);
}
