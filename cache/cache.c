#include "cache/cache.h"

#include "base/clock.h"
#include "cache/key_lock.h"
#include "cache/recent_hits.h"
#include "cache/schema.h"
#include "cache/settings.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

/* In seconds. A look-up's is for all files together, and leaves room for its own work within 250 ms. */
static const double read_patience = 0.23;
static const double write_patience = 5;
static const double compile_patience = 15;
static const double eviction_time = 0.1;

/* Each kind warns once a file, so that a passing fault cannot hide a lasting one. */
typedef enum fault { FAULT_LOCKED = 1, FAULT_DAMAGED = 2, FAULT_UNUSABLE = 4, FAULT_OVER_CAP = 8 } fault;

typedef struct layer {
    const char *path;
    atomic_uint warned;
} layer;

struct qk_cache {
    qk_cache_settings settings;
    qk_logger logger;
    qk_recent_hits hits;
    atomic_bool stores_fail; /* as far as the last use of the writable file showed */
    atomic_uint warned;      /* of faults that belong to no layer */
    layer *writable;         /* the last layer, or NULL */
    size_t layer_count;
    layer layers[];
};

qk_status qk_cache_open(const qk_cache_config *config, qk_cache **cache) {
    QK_REQUIRE(config);
    QK_REQUIRE(cache);
    *cache = NULL;
    qk_cache_settings settings;
    const qk_status status = qk_cache_settings_read(config, &settings);
    qk_cache *made = status == QK_OK ? calloc(1, sizeof *made + (settings.readonly_count + 1) * sizeof(layer)) : NULL;
    if (!made) {
        qk_cache_settings_free(&settings);
        QK_TRY(status);
        return QK_FAIL_MEMORY();
    }
    made->settings = settings;
    made->logger = config->logger;
    pthread_mutex_init(&made->hits.mutex, NULL);
    for (size_t i = 0; i < settings.readonly_count; i++)
        made->layers[made->layer_count++].path = settings.readonly_paths[i];
    if (settings.path) {
        made->writable = &made->layers[made->layer_count++];
        made->writable->path = settings.path;
    }
    *cache = made;
    return QK_OK;
}

void qk_cache_close(qk_cache *cache) {
    if (!cache) return;
    pthread_mutex_destroy(&cache->hits.mutex);
    qk_cache_settings_free(&cache->settings);
    free(cache);
}

const char *qk_cache_path(const qk_cache *cache) { return cache->settings.path; }

/* Logs the thread's last error. Never call it with a connection open: the callback may fork. */
static void warn_once(const qk_cache *cache, atomic_uint *warned, fault kind) {
    const bool repeated = atomic_fetch_or(warned, kind) & kind;
    qk_log(&cache->logger, repeated ? QK_LOG_DEBUG : QK_LOG_WARNING, "%s", qk_last_error());
}

static fault fault_of(const qk_db *db) {
    if (db->timed_out) return FAULT_LOCKED;
    return db->status == QK_ERR_MALFORMED ? FAULT_DAMAGED : FAULT_UNUSABLE;
}

/* ---- Reading ---- */

static bool begin_read(const qk_cache *cache, const layer *file, double patience, qk_db *db) {
    qk_db_open(db, file->path, file == cache->writable ? QK_DB_EXISTING : QK_DB_READ_ONLY, patience);
    return qk_schema_begin_read(db);
}

static void end_read(qk_cache *cache, layer *file, qk_db *db, bool met_damage) {
    const qk_status status = qk_db_close(db);
    const bool cold = status == QK_ERR_NOT_FOUND && file == cache->writable;
    if (status != QK_OK && !cold) {
        if (file == cache->writable && !db->timed_out) cache->stores_fail = true;
        warn_once(cache, &file->warned, fault_of(db));
    } else if (met_damage) {
        qk_set_error("the cache file %s has a damaged row, which is ignored: `qkiln cache prune` removes such rows",
                     file->path);
        warn_once(cache, &file->warned, FAULT_DAMAGED);
    }
}

bool qk_cache_get(qk_cache *cache, const qk_cache_key *key, int max_compiler_version, qk_binary *binary) {
    *binary = (qk_binary){0};
    const double deadline = qk_seconds() + read_patience;
    /* The read-only files come first, as no writer holds them up. */
    for (layer *file = cache->layers; file < cache->layers + cache->layer_count; file++) {
        qk_db db;
        bool met_damage = false;
        const bool found = begin_read(cache, file, deadline - qk_seconds(), &db) &&
                           qk_kernel_find(&db, key, max_compiler_version, binary, &met_damage);
        end_read(cache, file, &db, met_damage);
        if (!found) continue;
        if (file == cache->writable) qk_recent_hits_add(&cache->hits, key, binary->compiler_version);
        return true;
    }
    return false;
}

void qk_cache_each_tuning(qk_cache *cache, const char *card, const char *problem, qk_tuning_visitor visit, void *user) {
    const double deadline = qk_seconds() + read_patience;
    for (layer *file = cache->layers; file < cache->layers + cache->layer_count; file++) {
        qk_db db;
        bool met_damage = false;
        if (begin_read(cache, file, deadline - qk_seconds(), &db))
            qk_tuning_find(&db, card, problem, visit, user, &met_damage);
        end_read(cache, file, &db, met_damage);
    }
}

/* ---- Writing ---- */

static qk_status require_writable(const qk_cache *cache) {
    if (cache->writable) return QK_OK;
    return QK_FAIL(QK_ERR_IO, "there is no cache file to write: %s",
                   cache->settings.homeless ? "set QKILN_CACHE, XDG_CACHE_HOME or HOME" : "its path is empty");
}

static void open_to_write(qk_cache *cache, qk_db *db) {
    /* A file that stays locked costs the long wait once, and not for every kernel. */
    qk_db_open(db, cache->writable->path, QK_DB_CREATE, cache->stores_fail ? read_patience : write_patience);
}

static qk_status end_write(qk_cache *cache, qk_db *db) {
    qk_db_script(db, "COMMIT");
    const qk_status status = qk_db_close(db);
    cache->stores_fail = status != QK_OK;
    return status;
}

/* Leaves a write transaction open. Far above the cap, it stops early and later stores go on. */
static void make_room(qk_cache *cache, qk_db *db, const qk_kernel_row *row) {
    qk_schema_begin_write(db);
    qk_recent_hits_record(&cache->hits, db);
    qk_kernel_delete(db, &row->key, row->compiler_version);
    const double deadline = qk_seconds() + eviction_time;
    while (qk_kernels_evict_some(db, cache->settings.max_bytes - (int64_t)row->size) && qk_seconds() < deadline) {
        qk_db_script(db, "COMMIT");
        qk_schema_begin_write(db);
    }
}

bool qk_cache_put(qk_cache *cache, const qk_cache_key *key, const char *name, const char *target,
                  const qk_binary *binary) {
    if (require_writable(cache) != QK_OK) {
        if (cache->settings.homeless) warn_once(cache, &cache->warned, FAULT_UNUSABLE);
        return false;
    }
    if (!binary->bytes || binary->size == 0) return false;
    if (binary->size > (uint64_t)cache->settings.max_bytes) {
        qk_set_error("the kernel %s is not stored: its %zu bytes exceed the cache's cap of %" PRId64, name,
                     binary->size, cache->settings.max_bytes);
        warn_once(cache, &cache->warned, FAULT_OVER_CAP);
        return false;
    }
    qk_kernel_row row = {*key, binary->compiler_version, name, target, binary->bytes, binary->size, 0};
    qk_db db;
    open_to_write(cache, &db);
    make_room(cache, &db, &row);
    row.used = qk_use_time();
    qk_kernel_insert(&db, &row);
    if (end_write(cache, &db) == QK_OK) return true;
    warn_once(cache, &cache->writable->warned, fault_of(&db));
    return false;
}

qk_status qk_cache_put_tuning(qk_cache *cache, const qk_tuning_row *row) {
    QK_REQUIRE(row);
    QK_REQUIRE(row->card);
    QK_REQUIRE(row->problem);
    QK_REQUIRE(row->plan);
    if (!isfinite(row->microseconds) || row->microseconds < 0)
        return QK_FAIL(QK_ERR_SIZE, "a tuned time of %g microseconds is not valid", row->microseconds);
    QK_TRY(require_writable(cache));
    qk_db db;
    open_to_write(cache, &db);
    qk_schema_begin_write(&db);
    qk_tuning_insert(&db, row);
    return end_write(cache, &db);
}

/* ---- Locking ---- */

bool qk_cache_lock(qk_cache *cache, const qk_cache_key *key) {
    /* Where nothing gets stored, taking turns would only make each process wait before its own compile. */
    if (!cache->writable || cache->stores_fail || cache->settings.max_bytes == 0) return false;
    const char *path = cache->settings.lock_path;
    const qk_lock_result result = qk_key_lock(path, key, cache, compile_patience);
    if (result == QK_LOCK_BUSY) {
        qk_set_error("gave up waiting for another compile after %g s: its process holds %s", compile_patience, path);
        warn_once(cache, &cache->warned, FAULT_LOCKED);
    } else if (result == QK_LOCK_UNAVAILABLE) {
        /* No warning: the usual cause is a folder that cannot be written, which the store then reports. */
        qk_log(&cache->logger, QK_LOG_INFO, "cannot lock %s, so other processes may compile the same kernel", path);
    }
    return result == QK_LOCK_TAKEN;
}

void qk_cache_unlock(qk_cache *cache, const qk_cache_key *key) { qk_key_unlock(key, cache); }
