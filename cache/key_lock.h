/* One lock for each key, between processes and between threads, that dies with its holder. Each is a record lock on
 * one byte of a lock file, which stays empty and is never deleted. */
#ifndef QK_CACHE_KEY_LOCK_H
#define QK_CACHE_KEY_LOCK_H

#include "cache/cache.h"

typedef enum qk_lock_result { QK_LOCK_TAKEN, QK_LOCK_BUSY, QK_LOCK_UNAVAILABLE } qk_lock_result;

/* QK_LOCK_BUSY if another still holds it after `patience` seconds. `owner` only pairs the two calls. */
qk_lock_result qk_key_lock(const char *path, const qk_cache_key *key, const void *owner, double patience);
/* Does nothing in a child that was forked after the lock was taken: the lock stayed with the parent. */
void qk_key_unlock(const qk_cache_key *key, const void *owner);

#endif
