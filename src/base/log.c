#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

void qk_log(const qk_logger *logger, qk_log_level level, const char *format, ...) {
    if (!logger->write || level > logger->level) return;
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    logger->write(logger->user, level, message);
}

void qk_log_to_stderr(void *user, qk_log_level level, const char *message) {
    (void)user;
    (void)fprintf(stderr, "qkiln: %s%s\n", level == QK_LOG_WARNING ? "warning: " : "", message);
}
