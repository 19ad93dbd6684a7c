/* The ways in which configs name layers. */
#ifndef QK_MODEL_PATTERNS_H
#define QK_MODEL_PATTERNS_H

#include "model/settings.h"

/* Python's re.match, less back-references and flags, which it refuses. `where` is for messages. */
qk_status qk_regex_matches(qk_settings *settings, qk_setting where, const char *regex, const char *name, bool *matches);

typedef enum qk_naming {
    QK_NAMING_EXACT,
    QK_NAMING_REGEX, /* after "re:" */
    QK_NAMING_PARTS  /* whole dotted parts anywhere in the name, with * for anything */
} qk_naming;

/* Whether an entry of a list, which may be absent, names the layer in that way. A language model within a larger one
 * has two spellings, and either counts. */
qk_status qk_list_names(qk_settings *settings, qk_setting list, qk_naming naming, const char *name, bool *named);

#endif
