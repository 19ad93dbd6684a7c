#include "rig.h"

#include "base/text.h"
#include "jit/embedded.h"

#include <stdio.h>

struct rig rig;

static void append_library_file(qk_text *source, const char *name) {
    const qk_embedded_file *file = qk_embedded_files;
    while (strcmp(file->name, name) != 0) assert_non_null((++file)->name);
    qk_text_printf(source, "#line 1 \"%s\"\n%s", name, file->text);
}

static void append_own_file(qk_text *source, const char *name) {
    char buffer[4096];
    snprintf(buffer, sizeof buffer, "%s/%s", SELFTEST_FOLDER, name);
    FILE *file = fopen(buffer, "r");
    assert_non_null(file);
    qk_text_printf(source, "#line 1 \"%s\"\n", name);
    for (size_t count; (count = fread(buffer, 1, sizeof buffer, file)) > 0;) qk_text_append(source, buffer, count);
    fclose(file);
}

/* Takes in every wrapper, so one that the simulator lacks fails these tests. */
static char *make_source(const char *text) {
    qk_text source = {0};
    qk_text_printf(&source, "#define QK_KERNEL_NAME probe\n#define QK_TOKENS %d\n", COLUMNS);
    append_library_file(&source, "types.cuh");
    append_library_file(&source, "ptx/thread.cuh");
    for (const qk_embedded_file *file = qk_embedded_files; file->name; file++)
        if (strncmp(file->name, "ptx/", 4) == 0 && strcmp(file->name, "ptx/thread.cuh") != 0)
            append_library_file(&source, file->name);
    append_own_file(&source, "programs.h");
    if (text) qk_text_printf(&source, "#line 1 \"text.cuh\"\n%s", text);
    else append_own_file(&source, "programs.cuh");
    char *string = NULL;
    assert_int_equal(qk_text_finish(&source, &string), QK_OK);
    return string;
}

compiled compile(const char *arch, const char *text) {
    char *source = make_source(text), target[64];
    snprintf(target, sizeof target, "--gpu-architecture=%s", arch);
    nvrtcProgram program = NULL;
    OK(nvrtcCreateProgram(&program, source, "probe", 0, NULL, NULL));
    free(source);
    compiled made = {.result = nvrtcCompileProgram(program, 2, (const char *[]){target, "--std=c++17"})};
    size_t log_size = 0;
    OK(nvrtcGetProgramLogSize(program, &log_size));
    char *log = malloc(log_size);
    OK(nvrtcGetProgramLog(program, log));
    snprintf(made.log, sizeof made.log, "%s", log);
    free(log);
    if (made.result == NVRTC_SUCCESS) {
        OK(nvrtcGetCUBINSize(program, &made.size));
        made.binary = malloc(made.size);
        OK(nvrtcGetCUBIN(program, made.binary));
    }
    OK(nvrtcDestroyProgram(&program));
    return made;
}

CUresult load(const compiled *kernel, CUlibrary *library, CUfunction *function) {
    CUkernel handle = NULL;
    CUresult result = cuLibraryLoadData(library, kernel->binary, NULL, NULL, 0, NULL, NULL, 0);
    if (!result) result = cuLibraryGetKernel(&handle, *library, "probe");
    return result ? result : cuKernelGetFunction(function, handle);
}

int open_rig(void **state) {
    (void)state;
    if (!rig.kernel.binary) rig.kernel = compile("sm_90a", NULL);
    if (!rig.kernel.binary) fail_msg("%s", rig.kernel.log);
    qkiln_sim_set(QK_SIM_QUIET, 1);
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&rig.context, 0));
    OK(cuCtxSetCurrent(rig.context));
    OK(load(&rig.kernel, &rig.library, &rig.function));
    OK(cuStreamCreate(&rig.stream, CU_STREAM_DEFAULT));
    OK(cuMemAlloc(&rig.in, BUFFER_BYTES));
    OK(cuMemAlloc(&rig.out, BUFFER_BYTES));
    return 0;
}

int close_rig(void **state) {
    (void)state;
    qkiln_sim_clear_fault();
    OK(cuMemFree(rig.in));
    OK(cuMemFree(rig.out));
    OK(cuStreamDestroy(rig.stream));
    OK(cuLibraryUnload(rig.library));
    assert_int_equal(qkiln_sim_count(QK_SIM_ALLOCATIONS) + qkiln_sim_count(QK_SIM_LIBRARIES), 0);
    OK(cuDevicePrimaryCtxRelease(0));
    return 0;
}

launch launch_of(enum program program, enum mistake mistake) {
    static const unsigned threads[] = {[EXCHANGE] = 64,   [ASYNC_COPY] = 64, [PIPELINE] = 96,      [CLUSTER] = 64,
                                       [OVERLAP] = 64,    [MMA] = 128,       [MMA_F16_SUMS] = 128, [WGMMA] = 256,
                                       [ARITHMETIC] = 64, [BYTE_MMA] = 128,  [BYTE_WGMMA] = 128,   [CONVERT] = 64};
    launch self = {.config = {1, 1, 1, threads[program], 1, 1, SHARED_BYTES, rig.stream, NULL, 1},
                   .function = rig.function,
                   .arguments = {.in = rig.in, .out = rig.out, .program = (int)program, .mistake = (int)mistake}};
    if (program == CLUSTER) {
        self.config.gridDimX = 2;
        self.attribute =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {2, 1, 1}};
    }
    if (program == OVERLAP)
        self.attribute = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                             .value.programmaticStreamSerializationAllowed = 1};
    return self;
}

CUresult start(launch *self) {
    /* The kernel's type is padded to the tensor map's alignment. */
    _Alignas(64) char padded[192] = {0};
    memcpy(padded, &self->arguments, sizeof self->arguments);
    self->config.attrs = &self->attribute;
    return cuLaunchKernelEx(&self->config, self->function, (void *[]){padded}, NULL);
}

CUresult finish(launch *self) {
    OK(start(self));
    return cuStreamSynchronize(self->config.hStream);
}

void fill_words(void) {
    uint32_t words[2 * WORDS];
    for (uint32_t i = 0; i < 2 * WORDS; i++) words[i] = 1000 + i;
    OK(cuMemcpyHtoD(rig.in, words, sizeof words));
    OK(cuMemsetD8(rig.out, 0, sizeof words));
}

void expect_swapped_words(void) {
    uint32_t words[WORDS];
    OK(cuMemcpyDtoH(words, rig.out, sizeof words));
    for (uint32_t i = 0; i < WORDS; i++) assert_int_equal(words[i], 1000 + (i ^ 32));
}

void map_b(launch *self, unsigned element_bytes, unsigned depth, unsigned columns) {
    enum { ROW_BYTES = 2 * DEPTH, A_BYTES = ROWS * ROW_BYTES };
    _Alignas(128) CUtensorMap map;
    OK(cuTensorMapEncodeTiled(&map, element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
                              2, (void *)(rig.in + A_BYTES), (cuuint64_t[]){depth, columns}, (cuuint64_t[]){ROW_BYTES},
                              (cuuint32_t[]){ROW_BYTES / element_bytes, COLUMNS}, (cuuint32_t[]){1, 1},
                              CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                              CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    memcpy(self->arguments.map, &map, sizeof map);
}

void expect_failure(CUresult result, CUresult expected, const char *part_of_message) {
    char message[1024];
    qkiln_sim_last_message(message, sizeof message);
    qkiln_sim_clear_fault();
    if (result != expected || !strstr(message, part_of_message))
        fail_msg("got %d and \"%s\", not %d and \"%s\"", result, message, expected, part_of_message);
}

int main(void) {
    const int failed = run_compiler_tests() + run_kernel_tests() + run_byte_tests() + run_driver_tests();
    free(rig.kernel.binary);
    return failed != 0;
}
