/* A growing string. Appending cannot fail: a failed allocation is reported once, by qk_text_finish. */
#ifndef QK_BASE_TEXT_H
#define QK_BASE_TEXT_H

#include "base/error.h"

#include <stdbool.h>

/* Start from all zeros. */
typedef struct qk_text {
    char *chars;
    size_t length, capacity;
    bool failed;
} qk_text;

void qk_text_append(qk_text *text, const char *chars, size_t length);
QK_PRINTF(2, 3) void qk_text_printf(qk_text *text, const char *format, ...);
/* Hands over the string, to be freed by the caller, and leaves `text` empty. */
qk_status qk_text_finish(qk_text *text, char **string);

/* The variable's value, or NULL if it is unset or empty. */
const char *qk_environment(const char *name);

#endif
