#include "cache/recent_hits.h"

#include "base/fork.h"

#include <time.h>

int64_t qk_use_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static qk_hit *slot_for(qk_recent_hits *hits, const qk_cache_key *key, int compiler_version) {
    qk_hit *oldest = hits->slots;
    for (qk_hit *slot = hits->slots; slot < hits->slots + QK_RECENT_HITS; slot++) {
        if (slot->compiler_version == compiler_version && memcmp(slot->key.bytes, key->bytes, sizeof key->bytes) == 0)
            return slot;
        if (slot->used < oldest->used) oldest = slot;
    }
    return oldest;
}

void qk_recent_hits_add(qk_recent_hits *hits, const qk_cache_key *key, int compiler_version) {
    qk_fork_hold();
    pthread_mutex_lock(&hits->mutex);
    *slot_for(hits, key, compiler_version) = (qk_hit){*key, compiler_version, qk_use_time()};
    pthread_mutex_unlock(&hits->mutex);
    qk_fork_release();
}

void qk_recent_hits_record(qk_recent_hits *hits, qk_db *db) {
    if (!qk_db_ok(db)) return;
    /* A copy, so that no look-up waits for these writes. The open connection already holds off a fork. */
    qk_hit taken[QK_RECENT_HITS];
    pthread_mutex_lock(&hits->mutex);
    memcpy(taken, hits->slots, sizeof taken);
    memset(hits->slots, 0, sizeof hits->slots);
    pthread_mutex_unlock(&hits->mutex);
    for (size_t i = 0; i < QK_COUNT_OF(taken); i++)
        if (taken[i].used) qk_kernel_mark_used(db, &taken[i].key, taken[i].compiler_version, taken[i].used);
}
