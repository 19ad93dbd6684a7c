/* The store of compiled kernels and tuning results. It knows nothing of CUDA.
 *
 * Threads may share a cache, and it survives a fork. No fault of a file fails a look-up: it is a miss, with one
 * warning. */
#ifndef QK_CACHE_CACHE_H
#define QK_CACHE_CACHE_H

#include "base/log.h"

#include <stdbool.h>

typedef struct qk_cache qk_cache;

typedef struct qk_cache_key {
    unsigned char bytes[16];
} qk_cache_key;

/* XXH3-128 over the strings, each with its terminator. */
qk_status qk_cache_key_of(const char *const *parts, size_t count, qk_cache_key *key);

/* The first three are as in qk_context_desc, with the same defaults from the environment. All are copied. */
typedef struct qk_cache_config {
    const char *path;
    const char *readonly_paths;
    int64_t max_bytes;
    qk_logger logger;
} qk_cache_config;

/* Touches no file. Fails only for want of memory, or on a bad setting. */
qk_status qk_cache_open(const qk_cache_config *config, qk_cache **cache);
void qk_cache_close(qk_cache *cache);
/* The writable file, or NULL if there is none. */
const char *qk_cache_path(const qk_cache *cache);

typedef struct qk_binary {
    void *bytes; /* from malloc */
    size_t size;
    int compiler_version; /* 13000 for NVRTC 13.0 */
} qk_binary;

/* Finds an intact binary whose compiler is no newer than max_compiler_version. The caller frees its bytes. */
bool qk_cache_get(qk_cache *cache, const qk_cache_key *key, int max_compiler_version, qk_binary *binary);
/* False if it was not stored. The name and the target are for listings. */
bool qk_cache_put(qk_cache *cache, const qk_cache_key *key, const char *name, const char *target,
                  const qk_binary *binary);

/* Keeps other processes from compiling this key too. After a bounded wait, or where locks do not work, it gives up
 * and returns false: compile anyway. Look the key up again once it returns. Unlock only after true. */
bool qk_cache_lock(qk_cache *cache, const qk_cache_key *key);
void qk_cache_unlock(qk_cache *cache, const qk_cache_key *key);

/* The plan that measured fastest on a card model, for a problem and a number of tokens. The strings are opaque. */
typedef struct qk_tuning_row {
    const char *card, *problem, *plan;
    int64_t m;
    double microseconds;
} qk_tuning_row;

typedef void (*qk_tuning_visitor)(void *user, const qk_tuning_row *row);

/* Visits the read-only files' rows first, so that a later row overrides an earlier one. */
void qk_cache_each_tuning(qk_cache *cache, const char *card, const char *problem, qk_tuning_visitor visit, void *user);
/* Replaces the row of that card, problem and m. */
qk_status qk_cache_put_tuning(qk_cache *cache, const qk_tuning_row *row);

#endif
