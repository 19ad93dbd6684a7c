#include "runtime/context.h"

#include "base/library.h"
#include "base/text.h"
#include "jit/compiler.h"
#include "runtime/kernel.h"

#include <limits.h>
#include <stdlib.h>

/* The index of the variable's value among `choices`; -1 if it is not set. */
static qk_status read_choice(const char *variable, const char *const choices[3], int *choice) {
    const char *value = qk_environment(variable);
    *choice = -1;
    if (!value) return QK_OK;
    for (*choice = 0; *choice < 3; ++*choice)
        if (strcmp(value, choices[*choice]) == 0) return QK_OK;
    return QK_FAIL(QK_ERR_ENUM, "%s is \"%s\": use %s, %s or %s", variable, value, choices[0], choices[1], choices[2]);
}

/* A background compile ends while exit is destroying the program's objects, and perhaps its logger. */
static void log_until_exit(void *user, qk_log_level level, const char *message) {
    const qk_context *context = user;
    if (!qk_compiler_exiting()) context->log(context->log_user, level, message);
}

/* QKILN_LOG also raises a callback's level, so that an operator can see more without rebuilding the server. */
static qk_status set_logger(qk_context *context, const qk_context_desc *desc) {
    static const char *const levels[] = {"warning", "info", "debug"};
    if (desc->log_level < QK_LOG_WARNING || desc->log_level > QK_LOG_DEBUG)
        return QK_FAIL(QK_ERR_ENUM, "log_level is %d, which is no qk_log_level", (int)desc->log_level);
    int choice = 0;
    QK_TRY(read_choice("QKILN_LOG", levels, &choice));
    if (choice < 0 && !desc->log) return QK_OK;
    qk_log_level level = (qk_log_level)(QK_LOG_WARNING + (choice < 0 ? 0 : choice));
    if (desc->log && desc->log_level > level) level = desc->log_level;
    context->log = desc->log ? desc->log : qk_log_to_stderr;
    context->log_user = desc->log_user;
    context->logger = (qk_logger){log_until_exit, context, level};
    return QK_OK;
}

static qk_status set_policy(qk_context *context, qk_miss_policy given) {
    static const char *const policies[] = {"compile", "refuse", "background"};
    if ((unsigned)given > QK_MISS_BACKGROUND)
        return QK_FAIL(QK_ERR_ENUM, "on_miss is %d, which is no qk_miss_policy", (int)given);
    context->on_miss = given;
    if (given != QK_MISS_DEFAULT) return QK_OK;
    int choice = 0;
    QK_TRY(read_choice("QKILN_ON_MISS", policies, &choice));
    context->on_miss = (qk_miss_policy)(QK_MISS_COMPILE + (choice < 0 ? 0 : choice));
    return QK_OK;
}

/* A driver loads the cubins of any compiler up to its own major version. */
static int newest_of_same_major(int version) { return version / 1000 * 1000 + 999; }

static qk_status use_device(qk_context *context) {
    QK_TRY(qk_device_open(&context->device));
    QK_TRY(qk_target_for_capability(context->device.major, context->device.minor, &context->target));
    context->has_device = true;
    context->binary_format = context->device.driver->binary_format;
    context->max_compiler_version = newest_of_same_major(context->device.driver->version);
    /* Now, because it takes a small compile. Without NVRTC there is no compile to guard, and a miss will say so. */
    if (context->on_miss == QK_MISS_BACKGROUND) (void)qk_compiler_guard_exit(&context->target);
    return QK_OK;
}

/* Warming with an older NVRTC is how one serves an older driver, so a newer one's binaries do not count as cached. */
static qk_status use_target(qk_context *context, const char *name) {
    QK_TRY(qk_target_from_name(name, &context->target));
    qk_compiler_info compiler;
    const bool has_compiler = qk_compiler_open(&compiler) == QK_OK;
    context->binary_format = has_compiler ? compiler.binary_format : QK_CUBIN_FORMAT;
    context->max_compiler_version = has_compiler ? newest_of_same_major(compiler.version) : INT_MAX;
    return QK_OK;
}

static qk_status initialise(qk_context *context, const qk_context_desc *desc) {
    QK_TRY(set_logger(context, desc));
    QK_TRY(set_policy(context, desc->on_miss));
    const qk_cache_config cache = {desc->cache_path, desc->readonly_cache_paths, desc->cache_max_bytes,
                                   context->logger};
    QK_TRY(qk_cache_open(&cache, &context->cache));
    const char *dump_path = desc->dump_path ? desc->dump_path : qk_environment("QKILN_DUMP");
    if (dump_path && *dump_path) {
        context->dump_path = strdup(dump_path);
        if (!context->dump_path) return QK_FAIL_MEMORY();
    }
    return desc->target ? use_target(context, desc->target) : use_device(context);
}

qk_status qk_context_create(const qk_context_desc *desc, qk_context **context) {
    QK_REQUIRE(context);
    *context = NULL;
    qk_context_desc settled = qk_context_desc_default();
    if (desc) QK_TRY(qk_read_struct("qk_context_desc", desc, &settled, sizeof desc->size, sizeof settled));
    qk_context *created = calloc(1, sizeof *created);
    if (!created) return QK_FAIL_MEMORY();
    pthread_mutex_init(&created->kernels_mutex, NULL);
    const qk_status status = initialise(created, &settled);
    if (status == QK_OK) *context = created;
    else qk_context_destroy(created);
    return status;
}

void qk_context_destroy(qk_context *context) {
    if (!context) return;
    qk_kernels_destroy(context);
    if (context->cache) qk_cache_close(context->cache);
    pthread_mutex_destroy(&context->kernels_mutex);
    free(context->dump_path);
    free(context);
}

const char *qk_context_target(const qk_context *context) { return context ? context->target.name : NULL; }

qk_status qk_context_counter(const qk_context *context, qk_counter counter, int64_t *value) {
    QK_REQUIRE(context);
    QK_REQUIRE(value);
    if ((unsigned)counter >= QK_COUNTERS)
        return QK_FAIL(QK_ERR_ENUM, "counter is %d, which is no qk_counter", (int)counter);
    *value = context->counters[counter];
    return QK_OK;
}

qk_status qk_context_check_device(const qk_context *context) {
    if (context->has_device) return qk_device_check_current(&context->device);
    return QK_FAIL(QK_ERR_NO_DEVICE, "this context was made for the target %s, and can only compile",
                   context->target.name);
}

void qk_free(void *memory) { free(memory); }
