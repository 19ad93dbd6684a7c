/* Finding and opening libnvrtc. */
#ifndef QK_JIT_NVRTC_LIBRARY_H
#define QK_JIT_NVRTC_LIBRARY_H

#include "jit/compiler.h"

#include <nvrtc.h>

#define QK_NVRTC_FUNCTIONS(F)                                                                                          \
    F(Version, int *, int *)                                                                                           \
    F(GetNumSupportedArchs, int *)                                                                                     \
    F(GetSupportedArchs, int *)                                                                                        \
    F(CreateProgram, nvrtcProgram *, const char *, const char *, int, const char *const *, const char *const *)        \
    F(CompileProgram, nvrtcProgram, int, const char *const *)                                                          \
    F(GetProgramLogSize, nvrtcProgram, size_t *)                                                                       \
    F(GetProgramLog, nvrtcProgram, char *)                                                                             \
    F(GetCUBINSize, nvrtcProgram, size_t *)                                                                            \
    F(GetCUBIN, nvrtcProgram, char *)                                                                                  \
    F(DestroyProgram, nvrtcProgram *)

#define QK_NVRTC_FIELD(name, ...) nvrtcResult (*name)(__VA_ARGS__);
typedef struct qk_nvrtc {
    QK_NVRTC_FUNCTIONS(QK_NVRTC_FIELD)
    const char *(*GetErrorString)(nvrtcResult);
    qk_compiler_info info;
} qk_nvrtc;
#undef QK_NVRTC_FIELD

qk_status qk_nvrtc_open(const qk_nvrtc **nvrtc);

#endif
