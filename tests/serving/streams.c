/* Threads and streams that share an op. */
#include "base/library.h"
#include "harness/parallel.h"
#include "scenarios.h"

enum { THREADS = 8 };

typedef struct crowd {
    lane lanes[THREADS];
    pthread_barrier_t start;
} crowd;

static qk_status miss_together(void *user, int64_t index) {
    crowd *threads = user;
    lane *own = &threads->lanes[index];
    const qk_args args = qk_trial_args(&own->trial, FEW);
    pthread_barrier_wait(&threads->start);
    QK_TRY(QK_CUDA(own->gpu.driver, CtxSetCurrent, own->gpu.context));
    QK_TRY(qk_mirror_reset(&own->gpu, &own->trial.y, FEW));
    QK_TRY(qk_trial_launch(&own->trial, NULL, &args));
    return judge_output(&own->trial, FEW);
}

void threads_that_miss_together_compile_once(void) {
    rig_open();
    qk_context_desc desc = cold_desc(QK_MISS_COMPILE);
    desc.cache_path = ""; /* or the cache's own locks would keep the threads apart */
    server *s = server_open(desc);
    static crowd threads;
    pthread_barrier_init(&threads.start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) lane_open(&threads.lanes[i], s->op, (uint64_t)i);
    OK(qk_parallel_for(THREADS, THREADS, miss_together, &threads));
    assert_int_equal(counter(s, QK_COUNTER_COMPILES), kernels_at(s->op, FEW));
    assert_int_equal(counter(s, QK_COUNTER_LATE_LOADS), kernels_at(s->op, FEW));
    for (int i = 0; i < THREADS; i++) lane_close(&threads.lanes[i]);
    server_close(s);
}

/* Both streams read the same weights, and nothing waits until all launches are queued. */
static void expect_concurrent_products(lane lanes[2], int64_t m) {
    for (int i = 0; i < 2; i++) OK(qk_mirror_reset(&lanes[i].gpu, &lanes[i].trial.y, m));
    for (int launch = 0; launch < (rig.gpu.simulated ? 4 : 1000); launch++) {
        const qk_trial *trial = &lanes[launch % 2].trial;
        qk_args args = qk_trial_args(trial, m);
        args.weights = rig.trial.packed.data;
        OK(qk_trial_launch(trial, NULL, &args));
    }
    for (int i = 0; i < 2; i++) OK(judge_output(&lanes[i].trial, m));
}

/* A GPU gets a layer that keeps it busy for longer than a launch takes, so that the streams do overlap. */
static void open_two_lanes(lane lanes[2]) {
    if (!rig.gpu.simulated) {
        rig.layer_desc.n = 2048;
        rig.layer_desc.k = 16384;
    }
    rig_open();
    for (int i = 0; i < 2; i++) lane_open(&lanes[i], rig.packer->op, (uint64_t)i + 2);
}

static void finish_two_lanes(lane lanes[2]) {
    expect_concurrent_products(lanes, FEW);
    expect_concurrent_products(lanes, MANY);
    for (int i = 0; i < 2; i++) lane_close(&lanes[i]);
}

void streams_run_one_layer_at_once(void) {
    lane lanes[2];
    open_device(0);
    open_two_lanes(lanes);
    finish_two_lanes(lanes);
}

#if CUDA_VERSION >= 12050
#define GREEN_FUNCTIONS(F)                                                                                             \
    F(cuDeviceGetDevResource)                                                                                          \
    F(cuDevSmResourceSplitByCount)                                                                                     \
    F(cuDevResourceGenerateDesc) F(cuGreenCtxCreate) F(cuGreenCtxStreamCreate) F(cuGreenCtxDestroy)
#define GREEN_FIELD(name) __typeof__(name) *(name);
#define GREEN_FIND(name) missing += !qk_library_function(library, #name, (void *)&green->name);

typedef struct green_api {
    GREEN_FUNCTIONS(GREEN_FIELD)
} green_api;

static bool find_green_api(green_api *green) {
    void *library = rig.gpu.simulated ? NULL : dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!library) return false;
    int missing = 0;
    GREEN_FUNCTIONS(GREEN_FIND)
    return missing == 0;
}

/* Each stream gets far fewer SMs than the plans were chosen for. */
void streams_of_green_contexts(void) {
    enum { SMS = 16 };
    green_api green;
    open_device(0);
    if (!find_green_api(&green)) skip_scenario("this driver has no green contexts");
    lane lanes[2];
    open_two_lanes(lanes);
    CUdevResource whole = {0}, parts[2] = {0};
    CUgreenCtx contexts[2];
    unsigned count = 2;
    assert_int_equal(green.cuDeviceGetDevResource(rig.gpu.device, &whole, CU_DEV_RESOURCE_TYPE_SM), 0);
    assert_int_equal(green.cuDevSmResourceSplitByCount(parts, &count, &whole, NULL, 0, SMS), 0);
    assert_int_equal(count, 2);
    for (int i = 0; i < 2; i++) {
        CUdevResourceDesc desc = NULL;
        assert_int_equal(green.cuDevResourceGenerateDesc(&desc, &parts[i], 1), 0);
        assert_int_equal(green.cuGreenCtxCreate(&contexts[i], desc, rig.gpu.device, CU_GREEN_CTX_DEFAULT_STREAM), 0);
        OK(qk_gpu_wait(&lanes[i].gpu));
        OK(QK_CUDA(rig.gpu.driver, StreamDestroy, lanes[i].gpu.stream));
        assert_int_equal(green.cuGreenCtxStreamCreate(&lanes[i].gpu.stream, contexts[i], CU_STREAM_NON_BLOCKING, 0), 0);
    }
    finish_two_lanes(lanes);
    for (int i = 0; i < 2; i++) assert_int_equal(green.cuGreenCtxDestroy(contexts[i]), 0);
}
#else
void streams_of_green_contexts(void) { skip_scenario("green contexts need the headers of CUDA 12.5"); }
#endif
