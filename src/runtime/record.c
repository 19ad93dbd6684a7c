#include "runtime/record.h"

#include "base/text.h"
#include "runtime/context.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define FORMAT(field, type) ", \"" #field "\": %" PRId64
#define VALUE(field, type) , (int64_t)problem->field

/* One write with O_APPEND, so that the lines of threads and of ranks never mix. */
void qk_record_op(const qk_context *context, const qk_problem *problem) {
    const char *path = qk_environment("QKILN_RECORD_OPS");
    if (!path) return;
    char line[1024];
    const int length = snprintf(line, sizeof line, "{\"target\": \"%s\"" QK_RECORDED_FIELDS(FORMAT) "}\n",
                                context->target.name QK_RECORDED_FIELDS(VALUE));
    const int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    const ssize_t written = file < 0 ? -1 : write(file, line, (size_t)length);
    if (written != length)
        qk_log(&context->logger, QK_LOG_WARNING, "cannot record an op in %s: %s", path,
               strerror(written < 0 ? errno : ENOSPC));
    if (file >= 0) close(file);
}
