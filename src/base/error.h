/* A failure is a status, returned, and a message, kept for the thread. */
#ifndef QK_BASE_ERROR_H
#define QK_BASE_ERROR_H

#include "qkiln.h"

#define QK_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define QK_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The arguments may include qk_last_error(), to add context to a message. */
QK_PRINTF(1, 2) void qk_set_error(const char *format, ...);

/* A macro, so that static analysis sees which status comes back. */
#define QK_FAIL(status, ...) (qk_set_error(__VA_ARGS__), (qk_status)(status))
#define QK_FAIL_MEMORY() QK_FAIL(QK_ERR_OUT_OF_MEMORY, "out of host memory")

#define QK_TRY(call)                                                                                                   \
    do {                                                                                                               \
        const qk_status tried_ = (call);                                                                               \
        if (tried_ != QK_OK) return tried_;                                                                            \
    } while (0)

#define QK_REQUIRE(pointer)                                                                                            \
    do {                                                                                                               \
        if (!(pointer)) return QK_FAIL(QK_ERR_NULL_POINTER, "%s is NULL", #pointer);                                   \
    } while (0)

/* Copies a caller's struct, which starts with its size, over `defaults`: fields that an older header lacked keep
 * their default. `least` is the size up to the last field that has no default. */
qk_status qk_read_struct(const char *name, const void *given, void *defaults, size_t least, size_t most);

#endif
