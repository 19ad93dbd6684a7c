/* The stand-in for the driver: what it refuses, and what a test can make it do. */
#include "rig.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static void launches_keep_to_the_limits(void **state) {
    (void)state;
    const launch usual = launch_of(EXCHANGE, NO_MISTAKE);
    launch self = usual;
    self.config.gridDimX = 0;
    expect_failure(start(&self), CUDA_ERROR_INVALID_VALUE, "kernel probe: a grid of 0 blocks");
    self = usual;
    self.config.blockDimX = 288;
    expect_failure(start(&self), CUDA_ERROR_INVALID_VALUE, "launch bounds allow 256");
    self = usual;
    self.config.sharedMemBytes = 48 * 1024 + 1;
    expect_failure(start(&self), CUDA_ERROR_INVALID_VALUE, "attribute allows 49152");
    const CUfunction_attribute attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    expect_failure(cuFuncSetAttribute(rig.function, attribute, 227 * 1024 + 1), CUDA_ERROR_INVALID_VALUE, "232448");
    OK(cuFuncSetAttribute(rig.function, attribute, 227 * 1024));
    OK(finish(&self));
}

static void clusters_must_divide_the_grid_and_fit(void **state) {
    (void)state;
    launch self = launch_of(CLUSTER, NO_MISTAKE);
    self.config.gridDimX = 3;
    expect_failure(start(&self), CUDA_ERROR_INVALID_CLUSTER_SIZE, "clusters of 2 in a grid of 3");
    self.config.gridDimX = self.attribute.value.clusterDim.x = 16;
    expect_failure(start(&self), CUDA_ERROR_INVALID_CLUSTER_SIZE, "clusters of 16");
    self.config.gridDimX = self.attribute.value.clusterDim.x = 4;
    int count = 0;
    qkiln_sim_set(QK_SIM_SM_COUNT, 10);
    OK(cuOccupancyMaxActiveClusters(&count, rig.function, &self.config));
    assert_int_equal(count, 5);
    qkiln_sim_set(QK_SIM_MAX_CLUSTER, 2);
    OK(cuOccupancyMaxActiveClusters(&count, rig.function, &self.config));
    assert_int_equal(count, 0);
    expect_failure(start(&self), CUDA_ERROR_INVALID_CLUSTER_SIZE, "no cluster of 4 fits");
    qkiln_sim_set(QK_SIM_MAX_CLUSTER, 16);
    qkiln_sim_set(QK_SIM_SM_COUNT, 0);
}

static void damaged_binaries_are_refused_and_counted(void **state) {
    (void)state;
    const size_t places[] = {0, 50, rig.kernel.size - 1};
    for (int i = 0; i < 3; i++) {
        CUlibrary library = NULL;
        CUfunction function = NULL;
        rig.kernel.binary[places[i]] ^= 1;
        const CUresult result = load(&rig.kernel, &library, &function);
        rig.kernel.binary[places[i]] ^= 1;
        expect_failure(result, CUDA_ERROR_INVALID_IMAGE, i ? "damaged" : "not from this build");
        assert_int_equal(qkiln_sim_count(QK_SIM_BAD_BINARIES), i + 1);
    }
}

static void the_second_device_is_apart(void **state) {
    (void)state;
    CUcontext second = NULL;
    assert_true(qkiln_sim_set_arch(1, "sm_86"));
    OK(cuDevicePrimaryCtxRetain(&second, 1));
    OK(cuCtxPushCurrent(second));
    launch self = launch_of(EXCHANGE, NO_MISTAKE);
    self.config.hStream = NULL;
    expect_failure(start(&self), CUDA_ERROR_INVALID_HANDLE, "another context");

    CUlibrary library = NULL;
    expect_failure(load(&rig.kernel, &library, &self.function), CUDA_ERROR_NO_BINARY_FOR_GPU, "cannot run on sm_86");
    OK(cuLibraryUnload(library));
    const compiled older = compile("sm_80", NULL);
    OK(load(&older, &library, &self.function));
    free(older.binary);
    expect_failure(finish(&self), CUDA_ERROR_ILLEGAL_ADDRESS, "on device 1 touches the memory of device 0");
    OK(cuLibraryUnload(library));
    expect_failure(start(&self), CUDA_ERROR_INVALID_HANDLE, "not loaded");

    unsigned long long first_id = 0, later_id = 0;
    OK(cuCtxGetId(second, &first_id));
    OK(cuDevicePrimaryCtxRelease(1));
    assert_int_equal(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    OK(cuDevicePrimaryCtxRetain(&second, 1));
    OK(cuCtxGetId(second, &later_id));
    assert_int_not_equal(first_id, later_id);
    OK(cuDevicePrimaryCtxRelease(1));
    OK(cuCtxPopCurrent(NULL));
}

static void a_graph_keeps_its_arguments_and_runs_on_replay(void **state) {
    (void)state;
    launch self = launch_of(EXCHANGE, NO_MISTAKE);
    const int64_t before = qkiln_sim_count(QK_SIM_KERNELS_RUN);
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    OK(cuStreamBeginCapture(rig.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(start(&self));
    OK(cuStreamEndCapture(rig.stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    assert_int_equal(qkiln_sim_count(QK_SIM_KERNELS_RUN), before);
    for (int replay = 0; replay < 2; replay++) {
        fill_words();
        OK(cuGraphLaunch(executable, rig.stream));
        expect_swapped_words();
    }
    OK(cuGraphExecDestroy(executable));
    assert_int_equal(qkiln_sim_count(QK_SIM_GRAPHS), 0);
}

static CUresult allocate_and_free(void) {
    CUdeviceptr pointer = 0;
    const CUresult result = cuMemAlloc(&pointer, 1);
    return result ? result : cuMemFree(pointer);
}
static CUresult synchronise(void) { return cuStreamSynchronize(rig.stream); }
static CUresult use_legacy_stream(void) { return cuMemsetD8(rig.out, 0, 1); }

static void illegal_calls_invalidate_a_capture(void **state) {
    (void)state;
    static const struct {
        CUresult (*call)(void);
        CUstreamCaptureMode mode;
        CUresult result;
    } cases[] = {
        {allocate_and_free, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED},
        {allocate_and_free, CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_SUCCESS},
        {synchronise, CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED},
        {cuCtxSynchronize, CU_STREAM_CAPTURE_MODE_GLOBAL, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED},
        {use_legacy_stream, CU_STREAM_CAPTURE_MODE_GLOBAL, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        CUgraph graph = NULL;
        OK(cuStreamBeginCapture(rig.stream, cases[i].mode));
        assert_int_equal(cases[i].call(), cases[i].result);
        assert_int_equal(cuStreamEndCapture(rig.stream, &graph),
                         cases[i].result ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
        if (graph) OK(cuGraphDestroy(graph));
    }
}

static void events_time_what_lies_between_them(void **state) {
    (void)state;
    CUevent events[2];
    float milliseconds = 0;
    for (int i = 0; i < 2; i++) OK(cuEventCreate(&events[i], CU_EVENT_DEFAULT));
    OK(cuEventRecord(events[0], rig.stream));
    assert_int_equal(cuEventElapsedTime(&milliseconds, events[0], events[1]), CUDA_ERROR_INVALID_HANDLE);
    usleep(5000);
    OK(cuEventRecord(events[1], rig.stream));
    OK(cuEventElapsedTime(&milliseconds, events[0], events[1]));
    assert_true(milliseconds >= 5);
    for (int i = 0; i < 2; i++) OK(cuEventDestroy(events[i]));
}

static CUresult encode(CUdeviceptr address, cuuint64_t stride, cuuint32_t box_columns, cuuint32_t box_rows) {
    _Alignas(128) CUtensorMap map;
    return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, (void *)address, (cuuint64_t[]){64, 4},
                                  &stride, (cuuint32_t[]){box_columns, box_rows}, (cuuint32_t[]){1, 1},
                                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                  CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static void tensor_maps_and_copies_are_validated(void **state) {
    (void)state;
    OK(encode(rig.in, 128, 64, 256));
    expect_failure(encode(rig.in + 8, 128, 64, 8), CUDA_ERROR_INVALID_VALUE, "the address");
    expect_failure(encode(rig.in, 136, 64, 8), CUDA_ERROR_INVALID_VALUE, "a stride is 136");
    expect_failure(encode(rig.in, 128, 64, 257), CUDA_ERROR_INVALID_VALUE, "box is 257");
    expect_failure(encode(rig.in, 128, 72, 8), CUDA_ERROR_INVALID_VALUE, "no wider than the swizzle");
    expect_failure(cuMemsetD8(rig.in + 1, 0, BUFFER_BYTES), CUDA_ERROR_INVALID_VALUE, "out of bounds");
    expect_failure(cuMemFree(rig.in + 256), CUDA_ERROR_INVALID_VALUE, "no allocation starts");
}

static void functions_are_found_for_their_versions_only(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int version;
        bool found;
    } cases[] = {{"cuCtxGetDevice", 2000, true}, {"cuCtxGetDevice", 13000, false}, {"cuMemAlloc", 2000, false},
                 {"cuFuncLoad", 12040, true},    {"cuFuncLoad", 12000, false},     {"cuNothing", 12000, false}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        void *address = NULL;
        OK(cuGetProcAddress(cases[i].name, &address, cases[i].version, CU_GET_PROC_ADDRESS_DEFAULT, NULL));
        assert_int_equal(address != NULL, cases[i].found);
    }
}

static void a_chosen_call_fails_once(void **state) {
    (void)state;
    const int64_t all = qkiln_sim_calls(NULL), frees = qkiln_sim_calls("cuMemFree");
    qkiln_sim_fail_call("cuMemAlloc", 2, CUDA_ERROR_OUT_OF_MEMORY);
    OK(allocate_and_free());
    assert_int_equal(allocate_and_free(), CUDA_ERROR_OUT_OF_MEMORY);
    qkiln_sim_fail_call(NULL, 3, CUDA_ERROR_UNKNOWN);
    OK(allocate_and_free());
    assert_int_equal(synchronise(), CUDA_ERROR_UNKNOWN);
    OK(synchronise());
    assert_int_equal(qkiln_sim_calls(NULL) - all, 7);
    assert_int_equal(qkiln_sim_calls("cuMemFree") - frees, 2);
    assert_int_equal(qkiln_sim_count(QK_SIM_INJECTED_FAILURES), 2);
}

static void *launch_repeatedly(void *failures) {
    launch self = launch_of(PIPELINE, NO_MISTAKE);
    *(int *)failures = (start(&self) != CUDA_ERROR_INVALID_CONTEXT) + (cuCtxSetCurrent(rig.context) != CUDA_SUCCESS);
    for (int i = 0; i < 50; i++) *(int *)failures += start(&self) || allocate_and_free();
    return NULL;
}

static void threads_share_the_driver_and_a_forked_child_is_refused(void **state) {
    (void)state;
    enum { THREADS = 4 };
    pthread_t threads[THREADS];
    int failures[THREADS], status = -1;
    fill_words();
    for (int i = 0; i < THREADS; i++) OK(pthread_create(&threads[i], NULL, launch_repeatedly, &failures[i]));
    for (int i = 0; i < THREADS; i++) {
        OK(pthread_join(threads[i], NULL));
        assert_int_equal(failures[i], 0);
    }
    expect_swapped_words();
    const pid_t child = fork();
    if (child == 0) _exit(cuInit(0) != CUDA_ERROR_NOT_INITIALIZED || synchronise() != CUDA_ERROR_NOT_INITIALIZED);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int run_driver_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(launches_keep_to_the_limits),
        cmocka_unit_test(clusters_must_divide_the_grid_and_fit),
        cmocka_unit_test(damaged_binaries_are_refused_and_counted),
        cmocka_unit_test(the_second_device_is_apart),
        cmocka_unit_test(a_graph_keeps_its_arguments_and_runs_on_replay),
        cmocka_unit_test(illegal_calls_invalidate_a_capture),
        cmocka_unit_test(events_time_what_lies_between_them),
        cmocka_unit_test(tensor_maps_and_copies_are_validated),
        cmocka_unit_test(functions_are_found_for_their_versions_only),
        cmocka_unit_test(a_chosen_call_fails_once),
        cmocka_unit_test(threads_share_the_driver_and_a_forked_child_is_refused),
    };
    return cmocka_run_group_tests_name("driver", tests, open_rig, close_rig);
}
