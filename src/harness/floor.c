#include "harness/floor.h"

#include "base/integers.h"
#include "runtime/tools.h"

#define THREADS 256
#define LOADS 8
#define SPELLED(number) #number
#define VALUE_OF(macro) SPELLED(macro)

typedef struct floor_arguments {
    const void *data;
    int64_t vectors;
    void *sink;
} floor_arguments;

/* The store, which hardly ever happens, keeps the compiler from dropping the loads. */
// clang-format off
static const char body[] =
    "#include \"ptx/memory.cuh\"\n"
    "#include \"ptx/overlap.cuh\"\n"
    "constexpr int FLOOR_THREADS = " VALUE_OF(THREADS) ", FLOOR_LOADS = " VALUE_OF(LOADS) ";\n"
    "struct FloorArguments { const Vector<u32, 4> *data; i64 vectors; u32 *sink; };\n"
    "KERNEL(FloorArguments, FLOOR_THREADS, 1) {\n"
    "    let_next_kernel_start();\n"
    "    const i64 first = (i64)block_index() * FLOOR_THREADS * FLOOR_LOADS + thread_index();\n"
    "    u32 words[FLOOR_LOADS][4] = {};\n"
    "#pragma unroll\n"
    "    for (int i = 0; i < FLOOR_LOADS; i++)\n"
    "        if (first + i * FLOOR_THREADS < arguments.vectors)\n"
    "            asm volatile(\"ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];\"\n"
    "                         : \"=r\"(words[i][0]), \"=r\"(words[i][1]), \"=r\"(words[i][2]), \"=r\"(words[i][3])\n"
    "                         : \"l\"(arguments.data + first + i * FLOOR_THREADS));\n"
    "    wait_for_earlier_kernels();\n"
    "    u32 digest = 0;\n"
    "#pragma unroll\n"
    "    for (int i = 0; i < FLOOR_LOADS; i++) digest ^= words[i][0] ^ words[i][1] ^ words[i][2] ^ words[i][3];\n"
    "    if (digest == 0x9e3779b9) global_store(arguments.sink, digest);\n"
    "}\n";
// clang-format on

qk_status qk_floor_load(qk_context *context, CUfunction *kernel) {
    return qk_context_load_source(context, "qk_read_floor", body, kernel);
}

qk_status qk_floor_launch(const qk_gpu *gpu, CUfunction kernel, const void *data, size_t bytes, void *sink,
                          bool overlap) {
    floor_arguments arguments = {data, qk_ceil_div((int64_t)bytes, 16), sink};
    void *parameters[] = {&arguments};
    CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                   .value.programmaticStreamSerializationAllowed = 1};
    const CUlaunchConfig config = {.gridDimX = (unsigned)qk_ceil_div(arguments.vectors, (int64_t)THREADS * LOADS),
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = THREADS,
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .hStream = gpu->stream,
                                   .attrs = &attribute,
                                   .numAttrs = overlap};
    return QK_CUDA(gpu->driver, LaunchKernelEx, &config, kernel, parameters, NULL);
}
