#include "device/driver.h"

#include "base/fork.h"
#include "base/library.h"
#include "base/text.h"

#include <dlfcn.h>
#include <pthread.h>

typedef CUresult (*find_fn)(const char *, void **, int, cuuint64_t, CUdriverProcAddressQueryResult *);

#define DRIVER_ROW(name, version, ...) {"cu" #name, version, offsetof(qk_driver, name)},
static const struct {
    const char *name;
    int version;
    size_t offset;
} functions[] = {QK_DRIVER_FUNCTIONS(DRIVER_ROW)};

/* The driver can report success and still give NULL. */
static bool find_function(find_fn find, const char *name, int version, void *slot) {
    void *address = NULL;
    if (find(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL) != CUDA_SUCCESS) address = NULL;
    memcpy(slot, &address, sizeof address);
    return address != NULL;
}

static qk_status initialise(qk_driver *driver, void *library, const char *path) {
    find_fn find = NULL;
    if (!qk_library_function(library, "cuGetProcAddress_v2", &find))
        return QK_FAIL(QK_ERR_NO_DRIVER, "%s is not a driver for CUDA 12.0 or later (version 525 on)", path);
    for (size_t i = 0; i < QK_COUNT_OF(functions); i++)
        if (!find_function(find, functions[i].name, functions[i].version, (char *)driver + functions[i].offset))
            return QK_FAIL(QK_ERR_NO_DRIVER, "the CUDA driver %s lacks %s", path, functions[i].name);
    find_function(find, "cuFuncLoad", 12040, &driver->FuncLoad);
    driver->binary_format = qk_library_binary_format(library);
    if (QK_CUDA(driver, Init, 0) != QK_OK) return QK_FAIL(QK_ERR_NO_DEVICE, "no usable GPU: %s", qk_last_error());
    return QK_CUDA(driver, DriverGetVersion, &driver->version);
}

/* The library is never closed: the driver may have started threads even where it then failed. */
static qk_status open_driver(qk_driver *driver) {
    const char *path = qk_environment("QKILN_CUDA_LIB");
    if (!path) path = "libcuda.so.1";
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return QK_FAIL(QK_ERR_NO_DRIVER, "cannot load the CUDA driver (QKILN_CUDA_LIB can name it): %s", dlerror());
    return initialise(driver, library, path);
}

qk_status qk_driver_open(const qk_driver **driver) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static qk_driver table;
    static bool opened;
    static unsigned generation;
    qk_fork_hold();
    pthread_mutex_lock(&mutex);
    qk_status status = QK_OK;
    if (!opened) {
        status = open_driver(&table);
        opened = status == QK_OK;
        generation = qk_fork_generation();
    } else if (generation != qk_fork_generation()) {
        status = QK_FAIL(QK_ERR_FORKED, "CUDA was initialised before a fork, and cannot be used in the child");
    }
    pthread_mutex_unlock(&mutex);
    qk_fork_release();
    *driver = status == QK_OK ? &table : NULL;
    return status;
}

/* By number, because the older headers that we build with lack some of the names. */
static bool is_sticky(int code) {
    return code == 226 || code == 700 || code == 702 || (code >= 714 && code <= 719) || code == 721 || code == 810 ||
           code == 911;
}

qk_status qk_driver_failure(const qk_driver *driver, const char *function, CUresult result) {
    const char *name = NULL;
    if (driver->GetErrorName(result, &name) != CUDA_SUCCESS || !name) name = "an unknown error";
    if (is_sticky((int)result))
        return QK_FAIL(QK_ERR_DEVICE_LOST,
                       "%s failed with %s (%d), perhaps from an earlier kernel; the process must restart", function,
                       name, (int)result);
    return QK_FAIL(QK_ERR_DRIVER, "%s failed with %s (%d)", function, name, (int)result);
}
