/* The part of NVRTC's API that the library uses. */
#include "compiler.h"
#include "control.h"

#include <errno.h>
#include <fcntl.h>
#include <nvrtc.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

typedef struct contents {
    char *bytes;
    size_t size;
} contents;

typedef struct program {
    char *source, *name;
    contents log, binary;
} program;

static const int ARCHS[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
enum { ARCH_COUNT = sizeof ARCHS / sizeof *ARCHS, NO_CACHE_SINCE = 12090 };

static atomic_int delay_milliseconds = -1;
static atomic_llong compiles;

const char *qkiln_binary_format(void) { return QK_SIM_FORMAT; }
void qkiln_sim_delay_compiles(int milliseconds) { delay_milliseconds = milliseconds; }
int64_t qkiln_sim_compiles(void) { return compiles; }

static int setting(const char *variable, int fallback) {
    const char *text = getenv(variable);
    return text && *text ? (int)strtol(text, NULL, 10) : fallback;
}

static int version(void) { return setting("QKILN_SIM_NVRTC_VERSION", 13000); }

/* The file lets a test count the compiles of many processes. */
static void announce_compile(const char *name) {
    compiles++;
    const char *path = getenv("QKILN_SIM_COMPILE_LOG");
    const int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666) : -1;
    if (file < 0) return;
    dprintf(file, "%d %s\n", (int)getpid(), name);
    close(file);
}

static void delay(void) {
    const int chosen = delay_milliseconds;
    const int milliseconds = chosen >= 0 ? chosen : setting("QKILN_SIM_COMPILE_DELAY_MS", 0);
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    while (milliseconds > 0 && nanosleep(&left, &left) != 0 && errno == EINTR) continue;
}

static const char *value_of(const char *option, const char *prefix) {
    return strncmp(option, prefix, strlen(prefix)) == 0 ? option + strlen(prefix) : NULL;
}

static bool parse_target(const char *name, sim_arch *arch) {
    if (!sim_parse_arch(name, arch)) return false;
    if ((arch->suffix == 'a' && arch->capability < 90) || (arch->suffix == 'f' && arch->capability < 100)) return false;
    for (int i = 0; i < ARCH_COUNT; i++)
        if (ARCHS[i] == arch->capability) return true;
    return false;
}

static bool parse_option(const char *option, sim_arch *arch) {
    const char *target = value_of(option, "--gpu-architecture=");
    if (target) return parse_target(target, arch);
    if (strcmp(option, "--no-cache") == 0) return version() >= NO_CACHE_SINCE;
    return strcmp(option, "--std=c++17") == 0 || strcmp(option, "--fmad=false") == 0 ||
           strcmp(option, "-lineinfo") == 0 || strcmp(option, "--generate-line-info") == 0 ||
           value_of(option, "--ptxas-options=");
}

/* Leaves `before` zero bytes in front of the file's, and one after them. */
static bool read_file(FILE *file, size_t before, contents *out) {
    struct stat status;
    if (fstat(fileno(file), &status) != 0) return false;
    const size_t size = (size_t)status.st_size;
    free(out->bytes);
    out->bytes = calloc(before + size + 1, 1);
    out->size = out->bytes ? before + size : 0;
    return out->bytes && pread(fileno(file), out->bytes + before, size, 0) == (ssize_t)size;
}

static bool wrap_object(FILE *object, sim_arch arch, contents *binary) {
    sim_binary_header header = {.format = QK_SIM_FORMAT, .arch = arch, .compiler_version = (uint64_t)version()};
    if (!read_file(object, sizeof header, binary)) return false;
    header.object_bytes = binary->size - sizeof header;
    header.object_hash = XXH3_64bits(binary->bytes + sizeof header, header.object_bytes);
    header.header_hash = XXH3_64bits(&header, offsetof(sim_binary_header, header_hash));
    memcpy(binary->bytes, &header, sizeof header);
    return true;
}

static nvrtcResult compile(program *self, int count, const char *const *options, FILE *log) {
    sim_arch arch = {ARCHS[0], 0};
    for (int i = 0; i < count; i++) {
        if (parse_option(options[i], &arch)) continue;
        fprintf(log, "nvrtc: error: unrecognized option %s\n", options[i]);
        return NVRTC_ERROR_INVALID_OPTION;
    }
    announce_compile(self->name);
    delay();
    FILE *translated = sim_memory_file(), *object = sim_memory_file();
    nvrtcResult result = NVRTC_ERROR_OUT_OF_MEMORY;
    if (translated && object) {
        if (!sim_translate(self->source, arch, translated, log) || !sim_run_host_compiler(translated, object, log))
            result = NVRTC_ERROR_COMPILATION;
        else if (wrap_object(object, arch, &self->binary)) result = NVRTC_SUCCESS;
    }
    if (translated) fclose(translated);
    if (object) fclose(object);
    return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    program *self = (program *)prog;
    if (!self) return NVRTC_ERROR_INVALID_PROGRAM;
    if (numOptions < 0 || (numOptions > 0 && !options)) return NVRTC_ERROR_INVALID_INPUT;
    FILE *log = sim_memory_file();
    if (!log) return NVRTC_ERROR_OUT_OF_MEMORY;
    const nvrtcResult result = compile(self, numOptions, options, log);
    const bool logged = read_file(log, 0, &self->log);
    fclose(log);
    return logged ? result : NVRTC_ERROR_OUT_OF_MEMORY;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name, int numHeaders,
                               const char *const *headers, const char *const *includeNames) {
    if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
    if (!src || numHeaders != 0 || headers || includeNames) return NVRTC_ERROR_INVALID_INPUT;
    program *self = calloc(1, sizeof *self);
    *prog = (nvrtcProgram)self;
    if (!self) return NVRTC_ERROR_OUT_OF_MEMORY;
    self->source = strdup(src);
    self->name = strdup(name ? name : "default_program");
    if (self->source && self->name) return NVRTC_SUCCESS;
    nvrtcDestroyProgram(prog);
    return NVRTC_ERROR_OUT_OF_MEMORY;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    if (!prog || !*prog) return NVRTC_ERROR_INVALID_PROGRAM;
    program *self = (program *)*prog;
    free(self->source);
    free(self->name);
    free(self->log.bytes);
    free(self->binary.bytes);
    free(self);
    *prog = NULL;
    return NVRTC_SUCCESS;
}

static nvrtcResult give(void *to, const void *from, size_t size) {
    if (!to) return NVRTC_ERROR_INVALID_INPUT;
    if (size > 0) memcpy(to, from, size);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
    if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
    const size_t size = ((program *)prog)->log.size + 1;
    return give(logSizeRet, &size, sizeof size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
    if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
    const contents *text = &((program *)prog)->log;
    return give(log, text->bytes ? text->bytes : "", text->size + 1);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
    return give(cubinSizeRet, &((program *)prog)->binary.size, sizeof *cubinSizeRet);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
    const contents *binary = &((program *)prog)->binary;
    return give(cubin, binary->bytes, binary->size);
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
    if (!major || !minor) return NVRTC_ERROR_INVALID_INPUT;
    *major = version() / 1000;
    *minor = version() % 1000 / 10;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) { return give(numArchs, &(int){ARCH_COUNT}, sizeof(int)); }
nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) { return give(supportedArchs, ARCHS, sizeof ARCHS); }

const char *nvrtcGetErrorString(nvrtcResult result) {
    switch (result) {
    case NVRTC_SUCCESS: return "NVRTC_SUCCESS";
    case NVRTC_ERROR_OUT_OF_MEMORY: return "NVRTC_ERROR_OUT_OF_MEMORY";
    case NVRTC_ERROR_INVALID_INPUT: return "NVRTC_ERROR_INVALID_INPUT";
    case NVRTC_ERROR_INVALID_PROGRAM: return "NVRTC_ERROR_INVALID_PROGRAM";
    case NVRTC_ERROR_INVALID_OPTION: return "NVRTC_ERROR_INVALID_OPTION";
    case NVRTC_ERROR_COMPILATION: return "NVRTC_ERROR_COMPILATION";
    default: return "NVRTC_ERROR unknown";
    }
}
