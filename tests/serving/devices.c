/* Devices, drivers and compilers that are not what a server hoped for. */
#include "scenarios.h"

void device_errors_that_stick(void) {
    static const int sticky[] = {226, 700, 702, 714, 715, 716, 717, 718, 719, 721, 810, 911};
    setenv("QKILN_SIM_QUIET", "1", 1);
    rig_open();
    server *s = rig.packer;
    expect_product(s, FEW);
    for (size_t i = 0; i < QK_COUNT_OF(sticky); i++) {
        char code[16];
        snprintf(code, sizeof code, "(%d)", sticky[i]);
        const int64_t launches = rig.sim.calls("cuLaunchKernelEx");
        rig.sim.fail_call("cuLaunchKernelEx", 1, sticky[i]);
        EXPECT_ERROR(multiply(s, FEW), QK_ERR_DEVICE_LOST, code);
        assert_int_equal(rig.sim.calls("cuLaunchKernelEx"), launches + 1); /* no retry */
        rig.sim.clear_fault();
    }

    /* A real fault, which the next call meets. */
    qk_args wild = qk_trial_args(&rig.trial, FEW);
    wild.weights = rig.trial.packed.data + (1 << 28);
    OK(qk_matmul(s->op, &wild, rig.gpu.stream));
    EXPECT_ERROR(multiply(s, FEW), QK_ERR_DEVICE_LOST, "must restart");
    rig.sim.clear_fault();
    qk_context_desc refusing = stock_desc();
    refusing.on_miss = QK_MISS_REFUSE;
    server *restarted = server_open(refusing); /* the kernel was not blamed and evicted */
    expect_product(restarted, FEW);
    server_close(restarted);
}

static qk_plan widest_split(const qk_op *op) {
    qk_plan plans[QK_MAX_CANDIDATES], widest = {0};
    for (int i = qk_op_candidates(op, FEW, plans) - 1; i >= 0; i--)
        if (plans[i].split > widest.split) widest = plans[i];
    return widest;
}

void device_with_small_clusters(void) {
    rig.layer_desc.k = 8192;
    rig_open();
    qk_context_desc desc = cold_desc(QK_MISS_COMPILE);
    desc.readonly_cache_paths = rig.stock_cache;
    server *tuner = server_open(desc);
    const qk_plan tuned = widest_split(tuner->op);
    assert_true(tuned.split > 3);
    OK(qk_op_store_tuning(tuner->op, FEW, &tuned, 1.0));
    server_close(tuner);
    for (int most = 3; most >= 1; most--) {
        rig.sim.set(QK_SIM_MAX_CLUSTER, most);
        server *s = server_open(desc);
        expect_product(s, FEW); /* the simulator refuses a cluster that does not fit */
        expect_product(s, FEW); /* by the plan that it remembered */
        OK(qk_op_prepare(s->op, FEW));
        assert_in_range(widest_split(s->op).split, 1, most);
        server_close(s);
    }

    /* Another split would give other bits, so batch invariance must refuse. */
    rig.layer_desc.flags = QK_OP_BATCH_INVARIANT;
    server *s = server_open(stock_desc());
    if (qk_op_plan(s->op, FEW).split > 1) EXPECT_ERROR(multiply(s, FEW), QK_ERR_UNSUPPORTED, "use backend mma");
    else expect_product(s, FEW);
    server_close(s);
}

void device_other_than_the_current(void) {
    setenv("QKILN_SIM_ARCH", "sm_90a,sm_80", 1);
    open_device(1);
    rig_open();
    assert_string_equal(qk_context_target(rig.packer->context), "sm_80");
    expect_product(rig.packer, FEW);

    qk_gpu other;
    OK(qk_gpu_open(0, &other));
    server *on_other = server_open(stock_desc());
    assert_string_equal(qk_context_target(on_other->context), "sm_90a");
    const int64_t launches = rig.sim.calls("cuLaunchKernelEx"), loads = rig.sim.calls("cuLibraryLoadData");
    const qk_source source = qk_source_for(QK_LAYOUT_GPTQ, rig.trial.x.data, rig.trial.x.data, NULL);
    void *packed = rig.trial.packed.data;
    qk_op *op = rig.packer->op;
    EXPECT_ERROR(multiply(rig.packer, FEW), QK_ERR_WRONG_CONTEXT, "on device 0 is current");
    EXPECT_ERROR(qk_pack(op, &source, packed, NULL), QK_ERR_WRONG_CONTEXT, "on device 1");
    EXPECT_ERROR(qk_dequantize(op, packed, QK_F16, rig.trial.x.data, NULL), QK_ERR_WRONG_CONTEXT, "on device 1");
    EXPECT_ERROR(qk_op_prepare(op, MANY), QK_ERR_WRONG_CONTEXT, "on device 1");
    OK(QK_CUDA(other.driver, CtxSetCurrent, NULL));
    qk_context *context = NULL;
    EXPECT_ERROR(multiply(rig.packer, FEW), QK_ERR_WRONG_CONTEXT, "no CUDA context is current");
    EXPECT_ERROR(qk_context_create(NULL, &context), QK_ERR_WRONG_CONTEXT, "no CUDA context is current");
    assert_int_equal(rig.sim.calls("cuLaunchKernelEx"), launches);
    assert_int_equal(rig.sim.calls("cuLibraryLoadData"), loads);

    OK(QK_CUDA(other.driver, CtxSetCurrent, rig.gpu.context));
    expect_product(rig.packer, FEW);
    server_close(on_other);
    qk_gpu_close(&other);
}

void device_too_old(void) {
    setenv("QKILN_SIM_ARCH", "sm_75", 1);
    open_device(0);
    qk_context *context = NULL;
    EXPECT_ERROR(qk_context_create(NULL, &context), QK_ERR_NO_DEVICE, "sm_75 is too old");
    assert_null(context);
}

/* No failure is remembered: each is mended in turn, in one process. */
void device_or_driver_absent(void) {
    char driver[1024];
    snprintf(driver, sizeof driver, "%s", getenv("QKILN_CUDA_LIB"));
    assert_true(qk_sim_control_open(&rig.sim));
    qk_context *context = NULL;
    setenv("QKILN_CUDA_LIB", "./absent.so", 1);
    EXPECT_ERROR(qk_context_create(NULL, &context), QK_ERR_NO_DRIVER, "absent.so");
    setenv("QKILN_CUDA_LIB", "libm.so.6", 1);
    EXPECT_ERROR(qk_context_create(NULL, &context), QK_ERR_NO_DRIVER, "libm.so.6 is not a driver");
    setenv("QKILN_CUDA_LIB", driver, 1);
    rig.sim.set(QK_SIM_DEVICES, 0);
    EXPECT_ERROR(qk_context_create(NULL, &context), QK_ERR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE");
    rig.sim.set(QK_SIM_DEVICES, 1);
    rig.sim.fail_call("cuDriverGetVersion", 1, CUDA_ERROR_UNKNOWN);
    EXPECT_ERROR(qk_context_create(NULL, &context), QK_ERR_DRIVER, "cuDriverGetVersion");
    rig_open();
    expect_product(rig.packer, FEW);
}

static void compile_packing_offline(void) {
    server *s = server_open(offline_desc());
    OK(qk_op_kernel_compile(s->op, 0));
    server_close(s);
}

static void expect_packing_cached(const server *s, int expected) {
    int cached = -1;
    OK(qk_op_kernel_cached(s->op, 0, &cached));
    assert_int_equal(cached, expected);
}

static void meet_too_new_a_compiler(void) {
    open_device(0);
    server *s = server_open(cold_desc(QK_MISS_COMPILE));
    expect_packing_cached(s, 0);
    EXPECT_ERROR(qk_op_kernel_compile(s->op, 0), QK_ERR_NO_COMPILER, "too new for a CUDA 12 driver");
    server_close(s);
}

void device_with_an_older_driver(void) {
    run_process(compile_packing_offline);
    setenv("QKILN_SIM_DRIVER_VERSION", "12000", 1);
    run_process(meet_too_new_a_compiler);
    setenv("QKILN_SIM_NVRTC_VERSION", "12040", 1);
    rig_open_with(cold_desc(QK_MISS_COMPILE));
    expect_product(rig.packer, FEW);
}

static void use_the_real_compiler(void) {
    unsetenv("QKILN_NVRTC_LIB");
    server *offline = server_open(offline_desc());
    expect_packing_cached(offline, 0);
    OK(qk_op_kernel_compile(offline->op, 0));
    expect_packing_cached(offline, 1);
    server_close(offline);
}

static void mix_real_compiler_and_simulated_driver(void) {
    unsetenv("QKILN_NVRTC_LIB");
    open_device(0);
    server *s = server_open(cold_desc(QK_MISS_COMPILE));
    expect_packing_cached(s, 0);
    EXPECT_ERROR(qk_op_kernel_compile(s->op, 0), QK_ERR_NO_COMPILER, "makes binaries of the kind \"cubin\"");
    server_close(s);
}

void real_and_simulated_binaries_never_meet(void) {
    run_process(compile_packing_offline);
    run_process(use_the_real_compiler);
    assert_int_equal(remove(CACHE), 0);
    run_process(use_the_real_compiler);
    run_process(mix_real_compiler_and_simulated_driver);
    rig_open_with(cold_desc(QK_MISS_COMPILE));
    assert_int_equal(counter(rig.packer, QK_COUNTER_CACHE_HITS), 0);
    assert_int_equal(rig.sim.count(QK_SIM_BAD_BINARIES), 0);
}
