#ifndef QK_TESTS_UNIT_OFFLINE_H
#define QK_TESTS_UNIT_OFFLINE_H

#include "tests/support.h"

#include <stdbool.h>

/* A context with no device and no cache. */
static inline qk_context *offline_context(const char *target) {
    qk_context_desc desc = qk_context_desc_default();
    desc.target = target;
    desc.cache_path = desc.readonly_cache_paths = "";
    qk_context *context = NULL;
    OK(qk_context_create(&desc, &context));
    return context;
}

/* FP8 tensor cores begin with sm_89. */
static inline bool suits(const qk_op_desc *desc, const char *target) {
    return desc->activation != QK_E4M3 || strtol(target + strlen("sm_"), NULL, 10) >= 89;
}

#endif
