/* What a layer's name says of it. */
#ifndef QK_MODEL_ROLES_H
#define QK_MODEL_ROLES_H

#include "qkiln_model.h"

#include <stdbool.h>

typedef struct qk_name_parts {
    qk_role role;
    int64_t block, expert;    /* their numbers, or -1 */
    size_t leaf, leaf_length; /* the part that gives the role, such as "q_proj" */
    /* The leaves of it and of its siblings, in the order to fuse them; NULL after the last, and for none. */
    const char *siblings[QK_MAX_SIBLINGS];
} qk_name_parts;

/* `model_type` is the config's, or "". */
qk_name_parts qk_parse_name(const char *model_type, const char *name);

#endif
