/* Each probe prints its lines and returns its part of the JSON result. None stops the others. */
#include "base/library.h"
#include "cli/cli.h"
#include "device/driver.h"
#include "jit/compiler.h"

#include <limits.h>
#include <stdarg.h>
#include <unistd.h>

typedef struct findings {
    const qk_cli *cli;
    int driver_version, usable_gpus;
} findings;

QK_PRINTF(3, 4) static void print_line(const findings *found, const char *topic, const char *format, ...) {
    if (found->cli->json) return;
    va_list arguments;
    va_start(arguments, format);
    printf("%-8s", topic);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

/* Prints the last error, and returns it as JSON. */
static json_t *problem(const findings *found, const char *topic) {
    print_line(found, topic, "%s", qk_last_error());
    return json_pack("{so}", "error", qk_cli_json_string(qk_last_error()));
}

static json_t *version_json(int version) { return json_sprintf("%d.%d", version / 1000, version % 1000 / 10); }

static qk_status describe_gpu(findings *found, const qk_driver *driver, int ordinal, json_t **gpu) {
    CUdevice device = 0;
    char name[128] = "";
    int major = 0, minor = 0, sms = 0;
    qk_target target;
    QK_TRY(QK_CUDA(driver, DeviceGet, &device, ordinal));
    QK_TRY(QK_CUDA(driver, DeviceGetName, name, sizeof name, device));
    QK_TRY(QK_CUDA(driver, DeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    QK_TRY(QK_CUDA(driver, DeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    QK_TRY(QK_CUDA(driver, DeviceGetAttribute, &sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
    const qk_status status = qk_target_for_capability(major, minor, &target);
    if (status != QK_OK) return QK_FAIL(status, "%s: %s", name, qk_last_error());
    const char *backend = target.has_wgmma ? "wgmma" : "mma";
    print_line(found, "gpu", "%d: %s, %s, %d SMs, the %s loop", ordinal, name, target.name, sms, backend);
    *gpu = json_pack("{so ss si ss}", "name", qk_cli_json_string(name), "arch", target.name, "sms", sms, "backend",
                     backend);
    found->usable_gpus++;
    return QK_OK;
}

static json_t *probe_driver(findings *found, json_t *gpus) {
    const qk_driver *driver = NULL;
    int count = 0;
    if (qk_driver_open(&driver) != QK_OK || QK_CUDA(driver, DeviceGetCount, &count) != QK_OK)
        return problem(found, "driver");
    const bool simulated = strcmp(driver->binary_format, QK_CUBIN_FORMAT) != 0;
    json_t *version = version_json(driver->version);
    found->driver_version = driver->version;
    print_line(found, "driver", "for CUDA %s%s", json_string_value(version), simulated ? ", simulated" : "");
    for (int i = 0; i < count; i++) {
        json_t *gpu = NULL;
        if (describe_gpu(found, driver, i, &gpu) != QK_OK) gpu = problem(found, "gpu");
        json_array_append_new(gpus, gpu);
    }
    return json_pack("{so sb}", "version", version, "simulated", simulated);
}

static json_t *probe_compiler(const findings *found, bool *unusable) {
    qk_compiler_info info;
    if (qk_compiler_open(&info) != QK_OK) return problem(found, "nvrtc");
    json_t *version = version_json(info.version);
    print_line(found, "nvrtc", "%s, from %s", json_string_value(version), info.path);
    *unusable = found->driver_version && info.version / 1000 > found->driver_version / 1000;
    if (*unusable)
        print_line(found, "", "too new for the driver: point QKILN_NVRTC_LIB at NVRTC %d",
                   found->driver_version / 1000);
    return json_pack("{so so sb}", "version", version, "path", qk_cli_json_string(info.path), "too_new", *unusable);
}

/* Whether the file, or else the nearest folder above it that exists, can be written. */
static bool is_writable(const char *path) {
    char nearest[PATH_MAX];
    snprintf(nearest, sizeof nearest, "%s%s", path[0] == '/' ? "/" : "./", path);
    for (char *slash = NULL; access(nearest, F_OK) != 0 && (slash = strrchr(nearest, '/'));) *slash = '\0';
    return access(nearest, W_OK) == 0;
}

static json_t *probe_cache(const findings *found) {
    const qk_cache_config config = {
        .path = qk_cli_string(found->cli, "cache", NULL), .max_bytes = QK_AUTO, .logger = qk_cli_logger()};
    qk_cache *cache = NULL;
    if (qk_cache_open(&config, &cache) != QK_OK) return problem(found, "cache");
    const char *path = qk_cache_path(cache);
    const bool exists = path && access(path, F_OK) == 0, writable = path && is_writable(path);
    if (path)
        print_line(found, "cache", "%s, %s%s", path, writable ? "writable" : "not writable",
                   exists ? "" : ", not made yet");
    else print_line(found, "cache", "none");
    json_t *result = json_pack("{so sb sb}", "path", qk_cli_json_string(path), "exists", exists, "writable", writable);
    qk_cache_close(cache);
    return result;
}

static qk_status doctor(qk_cli *cli) {
    findings found = {.cli = cli};
    print_line(&found, "qkiln", "%s", qk_version());
    json_t *gpus = json_array();
    json_t *driver = probe_driver(&found, gpus);
    json_t *compiler = probe_compiler(&found, &cli->failed);
    json_t *cache = probe_cache(&found);
    json_t *result = json_pack("{ss so so so so}", "version", qk_version(), "driver", driver, "gpus", gpus, "nvrtc",
                               compiler, "cache", cache);
    if (cli->json) QK_TRY(qk_cli_print_json(result));
    else json_decref(result);
    if (found.usable_gpus) return QK_OK;
    return QK_FAIL(QK_ERR_NO_DEVICE, "no usable GPU; warm --arch, source, inspect, dequant and cache need none");
}

const qk_cli_command qk_cli_doctor = {
    .name = "doctor",
    .summary = "report on the driver, the GPUs, NVRTC and the cache",
    .usage = "[--json]",
    .description = "Exits with 3 if there is no usable GPU, and with 1 if NVRTC is too new for the driver.",
    .examples = "qkiln doctor\nQKILN_NVRTC_LIB=/opt/cuda/lib64/libnvrtc.so.12 qkiln doctor --json",
    .run = doctor,
};
