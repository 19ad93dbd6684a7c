#include "jit/compiler.h"

#include "base/fork.h"
#include "jit/nvrtc_library.h"
#include "jit/source.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static const char standard_option[] = "--std=c++17";
/* A contraction that one tiling got and another did not would break batch invariance. */
static const char no_contraction_option[] = "--fmad=false";

qk_status qk_compile_key(const char *source, const qk_target *target, const char *binary_format, qk_cache_key *key) {
    const char *const parts[] = {source, standard_option, no_contraction_option, target->name, binary_format};
    return qk_cache_key_of(parts, QK_COUNT_OF(parts), key);
}

/* exit runs NVRTC's destructors, which crashes a thread that is still compiling. So exit waits for those. */
static pthread_rwlock_t compiling = PTHREAD_RWLOCK_INITIALIZER;
static atomic_bool exiting;
static atomic_int exit_handlers;
static _Thread_local bool inside_nvrtc;

static void wait_for_compiles(void) {
    if (atomic_exchange(&exiting, true) || inside_nvrtc) return;
    qk_fork_hold();
    pthread_rwlock_wrlock(&compiling);
    pthread_rwlock_unlock(&compiling);
    qk_fork_release();
}

bool qk_compiler_exiting(void) { return exiting; }

/* Handlers run in reverse order, and NVRTC registers its own as it first meets each feature. So ours is registered
 * again after each of the first compiles. */
static void guard_exit(void) {
    enum { MOST_HANDLERS = 32 };
    if (exit_handlers < MOST_HANDLERS && !exiting && atexit(wait_for_compiles) == 0) exit_handlers++;
}

static qk_status check_architecture(const qk_nvrtc *nvrtc, const qk_target *target) {
    int count = 0, supported[128];
    if (nvrtc->GetNumSupportedArchs(&count) != NVRTC_SUCCESS || count > (int)QK_COUNT_OF(supported) ||
        nvrtc->GetSupportedArchs(supported) != NVRTC_SUCCESS)
        return QK_OK; /* the compile will tell */
    for (int i = 0; i < count; i++)
        if (supported[i] == target->capability) return QK_OK;
    return QK_FAIL(QK_ERR_NO_COMPILER, "NVRTC %d.%d (%s) does not know %s: name a newer one in QKILN_NVRTC_LIB",
                   nvrtc->info.version / 1000, nvrtc->info.version % 1000 / 10, nvrtc->info.path, target->name);
}

/* NULL if it cannot be had. */
static char *read_log(const qk_nvrtc *nvrtc, nvrtcProgram program) {
    size_t size = 0;
    if (nvrtc->GetProgramLogSize(program, &size) != NVRTC_SUCCESS) return NULL;
    char *log = calloc(size + 1, 1);
    if (log) nvrtc->GetProgramLog(program, log);
    return log;
}

static qk_status read_binary(const qk_nvrtc *nvrtc, nvrtcProgram program, const char *name, qk_binary *binary) {
    size_t size = 0;
    if (nvrtc->GetCUBINSize(program, &size) != NVRTC_SUCCESS || size == 0)
        return QK_FAIL(QK_ERR_COMPILE, "NVRTC made no cubin for %s", name);
    char *bytes = malloc(size);
    if (!bytes) return QK_FAIL_MEMORY();
    if (nvrtc->GetCUBIN(program, bytes) != NVRTC_SUCCESS) {
        free(bytes);
        return QK_FAIL(QK_ERR_COMPILE, "NVRTC did not hand over the cubin of %s", name);
    }
    *binary = (qk_binary){bytes, size, nvrtc->info.version};
    return QK_OK;
}

static qk_status run_nvrtc(const qk_nvrtc *nvrtc, const char *name, const char *source, const qk_target *target,
                           qk_binary *binary, char **report) {
    char architecture[48];
    (void)snprintf(architecture, sizeof architecture, "--gpu-architecture=%s", target->name);
    const char *options[5] = {architecture, standard_option, no_contraction_option};
    int count = 3;
    if (nvrtc->info.version >= 12090) options[count++] = "--no-cache"; /* else NVRTC initialises the driver */
    if (report) options[count++] = "--ptxas-options=-v";

    nvrtcProgram program = NULL;
    nvrtcResult result = nvrtc->CreateProgram(&program, source, name, 0, NULL, NULL);
    if (result != NVRTC_SUCCESS)
        return QK_FAIL(QK_ERR_COMPILE, "NVRTC cannot start on %s: %s", name, nvrtc->GetErrorString(result));
    result = nvrtc->CompileProgram(program, count, options);
    char *log = result != NVRTC_SUCCESS || report ? read_log(nvrtc, program) : NULL;
    qk_status status = QK_OK;
    if (result != NVRTC_SUCCESS)
        status = QK_FAIL(QK_ERR_COMPILE, "%s does not compile for %s (%s):\n%s", name, target->name,
                         nvrtc->GetErrorString(result), log ? log : "");
    else if (report && !log) status = QK_FAIL_MEMORY();
    else status = read_binary(nvrtc, program, name, binary);
    nvrtc->DestroyProgram(&program);
    if (report && status == QK_OK) *report = log;
    else free(log);
    return status;
}

qk_status qk_compile(const char *name, const char *source, const qk_target *target, qk_binary *binary, char **report) {
    const qk_nvrtc *nvrtc = NULL;
    QK_TRY(qk_nvrtc_open(&nvrtc));
    qk_fork_hold();
    pthread_rwlock_rdlock(&compiling);
    inside_nvrtc = true;
    qk_status status = exiting ? QK_FAIL(QK_ERR_COMPILE, "%s was not compiled: the process is exiting", name)
                               : check_architecture(nvrtc, target);
    if (status == QK_OK) status = run_nvrtc(nvrtc, name, source, target, binary, report);
    if (status == QK_OK) guard_exit();
    inside_nvrtc = false;
    pthread_rwlock_unlock(&compiling);
    qk_fork_release();
    return status;
}

/* The handler works only if it is registered after NVRTC's own, which takes one finished compile. */
qk_status qk_compiler_guard_exit(const qk_target *target) {
    static const char body[] = "#include \"ptx/memory.cuh\"\n"
                               "struct Arguments { char *to; };\n"
                               "KERNEL(Arguments, 32, 1) { global_store(arguments.to, thread_index()); }\n";
    if (exit_handlers > 0) return QK_OK;
    char *source = NULL;
    qk_binary binary = {0};
    QK_TRY(qk_custom_source("qk_first_compile", body, &source));
    const qk_status status = qk_compile("qk_first_compile", source, target, &binary, NULL);
    free(binary.bytes);
    free(source);
    return status;
}
