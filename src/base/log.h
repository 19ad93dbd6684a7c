#ifndef QK_BASE_LOG_H
#define QK_BASE_LOG_H

#include "base/error.h"

/* All zeros is a logger that drops everything. */
typedef struct qk_logger {
    qk_log_fn write;
    void *user;
    qk_log_level level;
} qk_logger;

QK_PRINTF(3, 4) void qk_log(const qk_logger *logger, qk_log_level level, const char *format, ...);
/* A qk_log_fn. */
void qk_log_to_stderr(void *user, qk_log_level level, const char *message);

#endif
