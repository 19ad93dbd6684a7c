#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

enum { MESSAGE_BYTES = 4096 }; /* room for the start of a compiler's log */
static _Thread_local char last_error[MESSAGE_BYTES];

void qk_set_error(const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_error, message, strlen(message) + 1);
}

const char *qk_last_error(void) { return last_error; }

qk_status qk_read_struct(const char *name, const void *given, void *defaults, size_t least, size_t most) {
    size_t size = 0;
    memcpy(&size, given, sizeof size);
    if (size < least || size > most || size % sizeof size != 0)
        return QK_FAIL(QK_ERR_STRUCT_SIZE,
                       "%s.size is %zu, but qkiln %s takes a multiple of %zu from %zu to %zu: start from the struct's "
                       "inline function, with a header no newer than the library",
                       name, size, qk_version(), sizeof size, least, most);
    memcpy(defaults, given, size);
    return QK_OK;
}

#define NAME_OF(status)                                                                                                \
    case status: return #status

const char *qk_status_name(qk_status status) {
    switch (status) {
        NAME_OF(QK_OK);
        NAME_OF(QK_ERR_NULL_POINTER);
        NAME_OF(QK_ERR_MISALIGNED);
        NAME_OF(QK_ERR_SIZE);
        NAME_OF(QK_ERR_OVERFLOW);
        NAME_OF(QK_ERR_ENUM);
        NAME_OF(QK_ERR_STRUCT_SIZE);
        NAME_OF(QK_ERR_UNSUPPORTED);
        NAME_OF(QK_ERR_WORKSPACE);
        NAME_OF(QK_ERR_NO_COMPILER);
        NAME_OF(QK_ERR_COMPILE);
        NAME_OF(QK_ERR_NOT_CACHED);
        NAME_OF(QK_ERR_NO_DRIVER);
        NAME_OF(QK_ERR_NO_DEVICE);
        NAME_OF(QK_ERR_WRONG_CONTEXT);
        NAME_OF(QK_ERR_DRIVER);
        NAME_OF(QK_ERR_DEVICE_LOST);
        NAME_OF(QK_ERR_FORKED);
        NAME_OF(QK_ERR_OUT_OF_MEMORY);
        NAME_OF(QK_ERR_IO);
        NAME_OF(QK_ERR_TRUNCATED);
        NAME_OF(QK_ERR_MALFORMED);
        NAME_OF(QK_ERR_NOT_FOUND);
    }
    return "unknown status";
}

#define TEXT_OF(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)

const char *qk_version(void) { return VERSION_TEXT(QK_VERSION_MAJOR, QK_VERSION_MINOR, QK_VERSION_PATCH); }
