/* This library's own message, since libqkiln exports no way to set its. Of base/error.h it uses only QK_TRY and the
 * like, which need no linking. */
#ifndef QK_MODEL_FAILURE_H
#define QK_MODEL_FAILURE_H

#include "base/error.h"
#include "qkiln_model.h"

/* The arguments may include qk_model_last_error(). */
QK_PRINTF(1, 2) void qk_model_set_error(const char *format, ...);

#define QK_MODEL_FAIL(status, ...) (qk_model_set_error(__VA_ARGS__), (qk_status)(status))
#define QK_MODEL_FAIL_MEMORY() QK_MODEL_FAIL(QK_ERR_OUT_OF_MEMORY, "out of host memory")

#define QK_MODEL_REQUIRE(pointer)                                                                                      \
    do {                                                                                                               \
        if (!(pointer)) return QK_MODEL_FAIL(QK_ERR_NULL_POINTER, "%s is NULL", #pointer);                             \
    } while (0)

/* A caller's struct may be NULL, and else must reach `last`, the last field that we use. */
#define QK_MODEL_CHECK_STRUCT(type, pointer, last)                                                                     \
    qk_model_check_struct(#type, pointer, offsetof(type, last) + sizeof(((type *)0)->last), sizeof(type))
qk_status qk_model_check_struct(const char *type, const void *given, size_t least, size_t most);

#endif
