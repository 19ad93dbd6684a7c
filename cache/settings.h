/* A cache's configuration, with the defaults from the environment filled in. */
#ifndef QK_CACHE_SETTINGS_H
#define QK_CACHE_SETTINGS_H

#include "cache/cache.h"

/* All paths are absolute. */
typedef struct qk_cache_settings {
    char *path, *lock_path; /* NULL if no file is writable */
    bool homeless;          /* none is, although nobody asked for that */
    char **readonly_paths;
    size_t readonly_count;
    int64_t max_bytes;
} qk_cache_settings;

/* Free the settings after a failure too. */
qk_status qk_cache_settings_read(const qk_cache_config *config, qk_cache_settings *settings);
void qk_cache_settings_free(qk_cache_settings *settings);

/* Parses a whole number of MiB. `name` is what the message calls it. */
qk_status qk_cache_parse_megabytes(const char *name, const char *text, int64_t *bytes);

#endif
