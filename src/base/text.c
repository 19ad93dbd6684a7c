#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static bool reserve(qk_text *text, size_t more) {
    const size_t needed = text->length + more + 1;
    if (text->failed) return false;
    if (needed <= text->capacity) return true;
    char *grown = realloc(text->chars, 2 * needed);
    if (!grown) {
        text->failed = true;
        return false;
    }
    text->chars = grown;
    text->capacity = 2 * needed;
    return true;
}

void qk_text_append(qk_text *text, const char *chars, size_t length) {
    if (!reserve(text, length)) return;
    memcpy(text->chars + text->length, chars, length);
    text->length += length;
    text->chars[text->length] = '\0';
}

void qk_text_printf(qk_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0) text->failed = true;
    if (!reserve(text, (size_t)length)) return;
    va_start(arguments, format);
    (void)vsnprintf(text->chars + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

qk_status qk_text_finish(qk_text *text, char **string) {
    qk_text_append(text, "", 0);
    const qk_text finished = *text;
    *text = (qk_text){0};
    if (finished.failed) {
        free(finished.chars);
        *string = NULL;
        return QK_FAIL_MEMORY();
    }
    *string = finished.chars;
    return QK_OK;
}

const char *qk_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}
