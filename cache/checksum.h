/* The checksums of rows. They are part of the file format, which docs/cache.md spells out. */
#ifndef QK_CACHE_CHECKSUM_H
#define QK_CACHE_CHECKSUM_H

#include "cache/cache.h"

typedef struct qk_checksum {
    unsigned char bytes[16];
} qk_checksum;

/* A row of the kernels table. It owns nothing. */
typedef struct qk_kernel_row {
    qk_cache_key key;
    int64_t compiler_version;
    const char *name, *target;
    const void *bytes;
    size_t size;
    int64_t used; /* microseconds since 1970; it changes, so the checksum leaves it out */
} qk_kernel_row;

qk_checksum qk_kernel_checksum(const qk_kernel_row *row);
qk_checksum qk_tuning_checksum(const qk_tuning_row *row);

#endif
