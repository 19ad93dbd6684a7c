/* NVRTC, opened at run time, so that a server with a warm cache needs no compiler. */
#ifndef QK_JIT_COMPILER_H
#define QK_JIT_COMPILER_H

#include "cache/cache.h"
#include "plan/target.h"

typedef struct qk_compiler_info {
    const char *path;
    const char *binary_format; /* see qk_library_binary_format */
    int version;               /* 13000 for 13.0 */
} qk_compiler_info;

/* Opens QKILN_NVRTC_LIB, else the first NVRTC in the usual places. A success lasts for the process. */
qk_status qk_compiler_open(qk_compiler_info *info);

/* The cache key: it covers the source, the options that affect the binary, the target and the kind of binary. */
qk_status qk_compile_key(const char *source, const qk_target *target, const char *binary_format, qk_cache_key *key);

/* `report` may be NULL; else it gets ptxas's account of registers and spills, which the caller frees. */
qk_status qk_compile(const char *name, const char *source, const qk_target *target, qk_binary *binary, char **report);

/* Call before compiling on a thread that the program does not know of: exit then waits for that compile. */
qk_status qk_compiler_guard_exit(const qk_target *target);
/* Whether exit has reached that guard. Compiles are then refused. */
bool qk_compiler_exiting(void);

#endif
