/* A hit writes nothing, so hits wait here for the next store to record them. Threads may share the list. */
#ifndef QK_CACHE_RECENT_HITS_H
#define QK_CACHE_RECENT_HITS_H

#include "cache/rows.h"

#include <pthread.h>

enum { QK_RECENT_HITS = 256 };

typedef struct qk_hit {
    qk_cache_key key;
    int compiler_version;
    int64_t used; /* 0 in a free slot */
} qk_hit;

/* Start from all zeros, but for the mutex. */
typedef struct qk_recent_hits {
    pthread_mutex_t mutex;
    qk_hit slots[QK_RECENT_HITS];
} qk_recent_hits;

/* The present, as the `used` column holds it. */
int64_t qk_use_time(void);
/* A full list forgets its oldest hit. */
void qk_recent_hits_add(qk_recent_hits *hits, const qk_cache_key *key, int compiler_version);
/* Moves them into the caller's write transaction. */
void qk_recent_hits_record(qk_recent_hits *hits, qk_db *db);

#endif
