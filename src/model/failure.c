#include "model/failure.h"

#include <stdarg.h>
#include <stdio.h>

enum { MESSAGE_BYTES = 2048, ESCAPE_BYTES = sizeof "\\x00" };
static _Thread_local char last_error[MESSAGE_BYTES];

static void keep_escaped(const char *message) {
    size_t length = 0;
    for (; *message && length + ESCAPE_BYTES <= sizeof last_error; message++) {
        const unsigned char byte = (unsigned char)*message;
        if (byte >= ' ' && byte != 0x7F) last_error[length++] = *message;
        else length += (size_t)snprintf(last_error + length, ESCAPE_BYTES, "\\x%02x", byte);
    }
    last_error[length] = '\0';
}

void qk_model_set_error(const char *format, ...) {
    char formatted[MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(formatted, sizeof formatted, format, values);
    va_end(values);
    keep_escaped(formatted);
}

const char *qk_model_last_error(void) { return last_error; }

qk_status qk_model_check_struct(const char *type, const void *given, size_t least, size_t most) {
    const size_t size = given ? *(const size_t *)given : most;
    if (size >= least && size <= most) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_STRUCT_SIZE, "%s.size is %zu, not from %zu to %zu: start from its inline function",
                         type, size, least, most);
}
