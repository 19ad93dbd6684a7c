#include "jit/nvrtc_library.h"

#include "base/fork.h"
#include "base/library.h"
#include "base/text.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>

#define NVRTC_ROW(name, ...) {"nvrtc" #name, offsetof(qk_nvrtc, name)},
static const struct {
    const char *name;
    size_t offset;
} functions[] = {QK_NVRTC_FUNCTIONS(NVRTC_ROW) NVRTC_ROW(GetErrorString, 0)};

static const char *const usual_places[] = {
    "libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so.13", "/usr/local/cuda/lib64/libnvrtc.so.12",
#ifdef QK_BUILD_NVRTC
    QK_BUILD_NVRTC,
#endif
};

static bool open_first(int flags, void **library) {
    for (size_t i = 0; i < QK_COUNT_OF(usual_places) && !*library; i++)
        *library = dlopen(usual_places[i], RTLD_NOW | RTLD_LOCAL | flags);
    return *library != NULL;
}

static qk_status find_library(void **library) {
    const char *named = qk_environment("QKILN_NVRTC_LIB");
    if (named) {
        *library = dlopen(named, RTLD_NOW | RTLD_LOCAL);
        return *library ? QK_OK : QK_FAIL(QK_ERR_NO_COMPILER, "cannot load NVRTC from QKILN_NVRTC_LIB: %s", dlerror());
    }
    /* One that the process has loaded, as PyTorch does, suits its driver, which a newer toolkit's may not. */
    if (open_first(RTLD_NOLOAD, library) || open_first(0, library)) return QK_OK;
    return QK_FAIL(QK_ERR_NO_COMPILER, "cannot find libnvrtc.so.13 or libnvrtc.so.12: install the nvidia-cuda-nvrtc "
                                       "wheel or a CUDA toolkit, and name the library in QKILN_NVRTC_LIB");
}

/* NVRTC opens this by name and has no run path, so it finds it only if it is loaded or on the loader's path. */
static void load_builtins(const char *nvrtc_path, int major, int minor) {
    const char *slash = strrchr(nvrtc_path, '/');
    char path[PATH_MAX];
    if (!slash) return;
    (void)snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - nvrtc_path), nvrtc_path, major,
                   minor);
    (void)dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static qk_status open_nvrtc(qk_nvrtc *nvrtc) {
    void *library = NULL;
    QK_TRY(find_library(&library));
    struct link_map *map = NULL;
    const char *path = dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "libnvrtc";
    for (size_t i = 0; i < QK_COUNT_OF(functions); i++)
        if (!qk_library_function(library, functions[i].name, (char *)nvrtc + functions[i].offset))
            return QK_FAIL(QK_ERR_NO_COMPILER, "%s is not NVRTC 12 or later: it lacks %s", path, functions[i].name);
    int major = 0, minor = 0;
    if (nvrtc->Version(&major, &minor) != NVRTC_SUCCESS || major < 12)
        return QK_FAIL(QK_ERR_NO_COMPILER, "%s is NVRTC %d.%d, and 12.0 or later is needed", path, major, minor);
    load_builtins(path, major, minor);
    nvrtc->info = (qk_compiler_info){path, qk_library_binary_format(library), major * 1000 + minor * 10};
    return QK_OK;
}

qk_status qk_nvrtc_open(const qk_nvrtc **nvrtc) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static qk_nvrtc table;
    static bool opened;
    qk_fork_hold();
    pthread_mutex_lock(&mutex);
    const qk_status status = opened ? QK_OK : open_nvrtc(&table);
    opened = status == QK_OK;
    pthread_mutex_unlock(&mutex);
    qk_fork_release();
    *nvrtc = &table;
    return status;
}

qk_status qk_compiler_open(qk_compiler_info *info) {
    const qk_nvrtc *nvrtc = NULL;
    QK_TRY(qk_nvrtc_open(&nvrtc));
    *info = nvrtc->info;
    return QK_OK;
}
