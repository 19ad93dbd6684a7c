#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

bool qk_library_function(void *library, const char *name, void *slot) {
    void *address = dlsym(library, name);
    memcpy(slot, &address, sizeof address);
    return address != NULL;
}

const char *qk_library_binary_format(void *library) {
    const char *(*format)(void) = NULL;
    return qk_library_function(library, "qkiln_binary_format", &format) ? format() : QK_CUBIN_FORMAT;
}
