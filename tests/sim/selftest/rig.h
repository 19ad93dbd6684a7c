/* What the simulator's self-tests share: a context with the test kernel and two buffers. They link the simulator's
 * libraries directly, as the examples do. */
#ifndef QK_SIM_SELFTEST_RIG_H
#define QK_SIM_SELFTEST_RIG_H

#include "control.h"
#include "programs.h"

#include <cuda.h>
#include <nvrtc.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define OK(call) assert_int_equal(call, CUDA_SUCCESS)

enum { BUFFER_BYTES = 1 << 18 };

typedef struct compiled {
    nvrtcResult result;
    char *binary;
    size_t size;
    char log[4096];
} compiled;

typedef struct launch {
    CUlaunchConfig config;
    CUlaunchAttribute attribute;
    CUfunction function;
    struct arguments arguments;
} launch;

extern struct rig {
    CUcontext context;
    compiled kernel;
    CUlibrary library;
    CUfunction function;
    CUstream stream;
    CUdeviceptr in, out;
} rig;

/* `text` follows the library's own PTX wrappers. A NULL stands for programs.cuh. The caller frees the binary. */
compiled compile(const char *arch, const char *text);
CUresult load(const compiled *kernel, CUlibrary *library, CUfunction *function);

int open_rig(void **state);
int close_rig(void **state);

/* A launch on the rig's stream and buffers, to be changed at will. */
launch launch_of(enum program program, enum mistake mistake);
CUresult start(launch *self);
/* Starts it, which must succeed, and gives the result of waiting for it. */
CUresult finish(launch *self);

/* Numbers the words of `in`, and checks that `out` has them with the warps swapped. */
void fill_words(void);
void expect_swapped_words(void);

/* Gives the launch a map of b, whose elements have 1 or 2 bytes. The box is all of b, and the tensor may be less. */
void map_b(launch *self, unsigned element_bytes, unsigned depth, unsigned columns);

/* Checks a failure and its message, and then clears it. */
void expect_failure(CUresult result, CUresult expected, const char *part_of_message);

int run_kernel_tests(void);
int run_byte_tests(void);
int run_driver_tests(void);
int run_compiler_tests(void);

#endif
