#ifndef QK_JIT_INCLUDE_H
#define QK_JIT_INCLUDE_H

#include "base/text.h"

/* Appends the embedded files that `body` includes, each once and after its own includes, and then `body`. The result
 * stands alone, so its hash covers all that is compiled. Each file starts with a #line that names it. */
void qk_append_with_includes(qk_text *text, const char *name, const char *body);

#endif
