/* How a test steers the simulator and looks inside it. docs/simulator.md gives the matching environment variables.
 * Any thread may call these functions. */
#ifndef QK_SIM_CONTROL_H
#define QK_SIM_CONTROL_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum qk_sim_setting {
    QK_SIM_SEED,           /* orders blocks, warps and lanes */
    QK_SIM_SM_COUNT,       /* 0 for the target's usual count */
    QK_SIM_MAX_CLUSTER,    /* the largest cluster that fits on the device */
    QK_SIM_DEVICES,        /* 0 to 2 */
    QK_SIM_DRIVER_VERSION, /* 13000 for 13.0 */
    QK_SIM_QUIET,          /* 1 keeps faults and refusals off stderr */
    QK_SIM_SETTINGS
} qk_sim_setting;

typedef enum qk_sim_counter {
    /* Alive now. */
    QK_SIM_LIBRARIES,
    QK_SIM_ALLOCATIONS,
    QK_SIM_STREAMS,
    QK_SIM_EVENTS,
    QK_SIM_GRAPHS, /* instantiated or not */
    QK_SIM_CONTEXT_REFERENCES,
    /* So far. */
    QK_SIM_KERNELS_RUN,
    QK_SIM_OVERLAPPED_KERNELS_RUN, /* those with the dependent-launch attribute */
    QK_SIM_LAZY_LOADS,             /* kernels that a launch had to load */
    QK_SIM_BAD_BINARIES,           /* damaged or foreign binaries given to cuLibraryLoadData */
    QK_SIM_INJECTED_FAILURES,
    QK_SIM_COUNTERS
} qk_sim_counter;

/* F(result, name, parameters...). The driver exports each as qkiln_sim_NAME. A call's name has no version suffix
 * ("cuMemAlloc"), and NULL stands for any call but cuGetProcAddress, cuGetErrorName and cuGetErrorString. */
#define QK_SIM_DRIVER_CONTROLS(F)                                                                                      \
    F(void, set, qk_sim_setting setting, int64_t value)                                                                \
    /* Makes a device pose as "sm_80" or another target. False if either is unknown. */                                \
    F(bool, set_arch, int device, const char *arch)                                                                    \
    /* The nth such call from now, counting from 1, does nothing and returns `code`. An nth of 0 cancels that. */      \
    F(void, fail_call, const char *name, int64_t nth, int code)                                                        \
    F(int64_t, calls, const char *name)                                                                                \
    F(int64_t, count, qk_sim_counter counter)                                                                          \
    /* The latest fault or refusal, or "". */                                                                          \
    F(void, last_message, char *message, size_t size)                                                                  \
    /* Forgets that message and the sticky error, which on hardware takes a new process. */                            \
    F(void, clear_fault, void)

/* The compiler exports these. */
#define QK_SIM_COMPILER_CONTROLS(F)                                                                                    \
    F(void, delay_compiles, int milliseconds)                                                                          \
    /* Compiles that this process has started. */                                                                      \
    F(int64_t, compiles, void)

#define QK_SIM_DECLARE(result, name, ...) result qkiln_sim_##name(__VA_ARGS__);
QK_SIM_DRIVER_CONTROLS(QK_SIM_DECLARE)
QK_SIM_COMPILER_CONTROLS(QK_SIM_DECLARE)
#undef QK_SIM_DECLARE
const char *qkiln_binary_format(void);

#define QK_SIM_FIELD(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct qk_sim_control {
    QK_SIM_DRIVER_CONTROLS(QK_SIM_FIELD)
    QK_SIM_COMPILER_CONTROLS(QK_SIM_FIELD)
} qk_sim_control;
#undef QK_SIM_FIELD

static inline bool qk_sim_find(const char *variable, const char *name, void *slot) {
    const char *path = getenv(variable);
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    void *function = library ? dlsym(library, name) : NULL;
    memcpy(slot, (const void *)&function, sizeof function);
    return function != NULL;
}

/* Finds the controls in the libraries that QKILN_CUDA_LIB and QKILN_NVRTC_LIB name. False unless both are the
 * simulator's; the controls of one that is not are NULL. */
static inline bool qk_sim_control_open(qk_sim_control *control) {
    int missing = 0;
#define QK_SIM_FIND(result, name, ...) missing += !qk_sim_find(variable, "qkiln_sim_" #name, (void *)&control->name);
    const char *variable = "QKILN_CUDA_LIB";
    QK_SIM_DRIVER_CONTROLS(QK_SIM_FIND)
    variable = "QKILN_NVRTC_LIB";
    QK_SIM_COMPILER_CONTROLS(QK_SIM_FIND)
#undef QK_SIM_FIND
    return missing == 0;
}

#ifdef __cplusplus
}
#endif

#endif
