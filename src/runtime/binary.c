#include "runtime/binary.h"

#include "base/clock.h"
#include "jit/compiler.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

typedef struct keyed_source {
    char *text;
    qk_cache_key key;
} keyed_source;

static qk_status write_source(const qk_kernel *kernel, keyed_source *source) {
    const qk_context *context = kernel->context;
    char *text = NULL;
    if (!kernel->custom_source) QK_TRY(qk_kernel_source(&kernel->spec, &context->target, &text));
    else if (!(text = strdup(kernel->custom_source))) return QK_FAIL_MEMORY();
    const qk_status status = qk_compile_key(text, &context->target, context->binary_format, &source->key);
    if (status == QK_OK) source->text = text;
    else free(text);
    return status;
}

static void dump(const qk_kernel *kernel, const char *extension, const void *bytes, size_t size) {
    const qk_context *context = kernel->context;
    if (!context->dump_path) return;
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s.%s.%s", context->dump_path, kernel->name, context->target.name, extension);
    (void)mkdir(context->dump_path, 0755);
    FILE *file = fopen(path, "wbe");
    bool written = file && fwrite(bytes, 1, size, file) == size;
    if (file && fclose(file) != 0) written = false;
    if (!written) qk_log(&context->logger, QK_LOG_WARNING, "cannot dump %s: %s", path, strerror(errno));
}

static bool read_cache(const qk_kernel *kernel, const keyed_source *source, qk_binary *binary) {
    qk_context *context = kernel->context;
    qk_binary found = {0};
    if (!qk_cache_get(context->cache, &source->key, context->max_compiler_version, &found)) return false;
    *binary = found;
    context->counters[QK_COUNTER_CACHE_HITS]++;
    qk_log(&context->logger, QK_LOG_DEBUG, "found %s in the cache", kernel->name);
    dump(kernel, "cu", source->text, strlen(source->text));
    dump(kernel, "cubin", binary->bytes, binary->size);
    return true;
}

qk_status qk_binary_look_up(const qk_kernel *kernel, qk_binary *binary) {
    keyed_source source;
    QK_TRY(write_source(kernel, &source));
    read_cache(kernel, &source, binary);
    free(source.text);
    return QK_OK;
}

qk_status qk_binary_is_cached(const qk_kernel *kernel, bool *cached) {
    keyed_source source;
    qk_binary binary = {0};
    QK_TRY(write_source(kernel, &source));
    *cached = qk_cache_get(kernel->context->cache, &source.key, kernel->context->max_compiler_version, &binary);
    if (*cached) free(binary.bytes);
    free(source.text);
    return QK_OK;
}

static qk_status check_compiler(const qk_kernel *kernel) {
    const qk_context *context = kernel->context;
    qk_compiler_info compiler;
    if (qk_compiler_open(&compiler) != QK_OK)
        return QK_FAIL(QK_ERR_NO_COMPILER, "%s is not cached for %s; %s", kernel->name, context->target.name,
                       qk_last_error());
    if (strcmp(compiler.binary_format, context->binary_format) != 0)
        return QK_FAIL(QK_ERR_NO_COMPILER, "%s makes binaries of the kind \"%s\", but the driver loads \"%s\"",
                       compiler.path, compiler.binary_format, context->binary_format);
    if (compiler.version > context->max_compiler_version)
        return QK_FAIL(QK_ERR_NO_COMPILER,
                       "%s is NVRTC %d, too new for a CUDA %d driver: name an older one in QKILN_NVRTC_LIB",
                       compiler.path, compiler.version / 1000, context->max_compiler_version / 1000);
    return QK_OK;
}

static qk_status compile_and_store(const qk_kernel *kernel, const keyed_source *source, bool late, qk_binary *binary) {
    qk_context *context = kernel->context;
    dump(kernel, "cu", source->text, strlen(source->text));
    const double start = qk_seconds();
    QK_TRY(qk_compile(kernel->name, source->text, &context->target, binary, NULL));
    const double seconds = qk_seconds() - start;
    context->counters[QK_COUNTER_COMPILES]++;
    context->counters[QK_COUNTER_COMPILE_MICROSECONDS] += (int64_t)(seconds * 1e6);
    if (late) context->counters[QK_COUNTER_LATE_COMPILES]++;
    qk_log(&context->logger, QK_LOG_INFO, "compiled %s for %s in %.2f s%s", kernel->name, context->target.name, seconds,
           late ? ", for a launch" : "");
    /* A store that exit cuts short leaves a journal, which keeps out readers that may not write. */
    if (qk_compiler_exiting()) return QK_OK;
    dump(kernel, "cubin", binary->bytes, binary->size);
    if (!qk_cache_put(context->cache, &source->key, kernel->name, context->target.name, binary) &&
        qk_cache_path(context->cache))
        context->counters[QK_COUNTER_FAILED_STORES]++;
    return QK_OK;
}

qk_status qk_binary_build(const qk_kernel *kernel, bool late, qk_binary *binary) {
    qk_cache *cache = kernel->context->cache;
    keyed_source source;
    QK_TRY(check_compiler(kernel));
    QK_TRY(write_source(kernel, &source));
    const bool locked = qk_cache_lock(cache, &source.key);
    const qk_status status =
        read_cache(kernel, &source, binary) ? QK_OK : compile_and_store(kernel, &source, late, binary);
    if (locked) qk_cache_unlock(cache, &source.key);
    free(source.text);
    return status;
}
