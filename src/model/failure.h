/* This library's own message, since libqkiln exports no way to set its. Of base/error.h it uses only QK_TRY and the
 * like, which need no linking. */
#ifndef QK_MODEL_FAILURE_H
#define QK_MODEL_FAILURE_H

#include "base/error.h"
#include "qkiln_model.h"

/* The arguments may include qk_model_last_error(). */
QK_PRINTF(1, 2) void qk_model_set_error(const char *format, ...);

#define QK_MODEL_FAIL(status, ...) (qk_model_set_error(__VA_ARGS__), (status))
#define QK_MODEL_FAIL_MEMORY() QK_MODEL_FAIL(QK_ERR_OUT_OF_MEMORY, "out of host memory")

#endif
