/* What `qkiln cache` does to whole files. Unlike a look-up, these report a file's faults as failures. Other processes
 * may use the file meanwhile. */
#ifndef QK_CACHE_MAINTENANCE_H
#define QK_CACHE_MAINTENANCE_H

#include "cache/checksum.h"

typedef struct qk_cache_report {
    int64_t entries, tuning_entries; /* kernels and tuning rows in the file when the call returns, bad ones too */
    int64_t bytes;                   /* of those kernels */
    int64_t bad;                     /* bad rows that it met; at least 1 if it met damage */
    int64_t added, removed;          /* kernels */
    int64_t tuning_removed;
    char damage[512]; /* the first fault that it met in a file's structure, or "" */
} qk_cache_report;

/* Either function may be NULL. The fields of a row that is not intact may hold anything, but no string is NULL. */
typedef struct qk_cache_visitor {
    void (*kernel)(void *user, const qk_kernel_row *row, bool intact);
    void (*tuning)(void *user, const qk_tuning_row *row, bool intact);
    void *user;
} qk_cache_visitor;

/* Checks the file's structure and every row. Damage goes in the report; QK_ERR_MALFORMED means that the file cannot
 * be recognised as a cache at all. */
qk_status qk_cache_verify(const char *path, const qk_cache_visitor *visitor, qk_cache_report *report);
/* Drops what is bad, evicts down to max_bytes, and gives free space back to the file system. */
qk_status qk_cache_prune(const char *path, int64_t max_bytes, qk_cache_report *report);
/* Drops every tuning row, and keeps the kernels. */
qk_status qk_cache_untune(const char *path, qk_cache_report *report);
/* Copies the intact rows of `from` into `path`, whatever the cap. Its tuning rows replace those already there. */
qk_status qk_cache_merge(const char *path, const char *from, qk_cache_report *report);

#endif
