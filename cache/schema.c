#include "cache/schema.h"

#include <inttypes.h>

enum { APPLICATION_ID = 0x716b6c6e }; /* "qkln" */

/* Step i takes a file from version i to version i + 1. Never edit a step: append one, and add a golden file. A
 * read-only file is never migrated, so the queries in rows.c must go on working on every older version. */
static const char *const migrations[] = {
    /* Rowid tables, with the binary last, so that neither a search nor the other columns touch its pages. */
    "PRAGMA application_id = 0x716b6c6e;"
    "CREATE TABLE kernels (id INTEGER PRIMARY KEY, key BLOB NOT NULL, compiler INTEGER NOT NULL, name TEXT NOT NULL,"
    " target TEXT NOT NULL, size INTEGER NOT NULL, used INTEGER NOT NULL, checksum BLOB NOT NULL,"
    " binary BLOB NOT NULL);"
    "CREATE UNIQUE INDEX kernels_by_key ON kernels (key, compiler);"
    "CREATE INDEX kernels_by_use ON kernels (used, size);"
    "CREATE TABLE tuning (id INTEGER PRIMARY KEY, card TEXT NOT NULL, problem TEXT NOT NULL, m INTEGER NOT NULL,"
    " plan TEXT NOT NULL, microseconds REAL NOT NULL, checksum BLOB NOT NULL);"
    "CREATE UNIQUE INDEX tuning_by_problem ON tuning (card, problem, m);"
    "PRAGMA user_version = 1;",
};
enum { CURRENT_VERSION = QK_COUNT_OF(migrations) };

/* 0 for a blank file. */
static int64_t read_version(qk_db *db) {
    const int64_t application = qk_db_run(db, "PRAGMA application_id", NULL);
    const int64_t version = qk_db_run(db, "PRAGMA user_version", NULL);
    const bool blank = application == 0 && version == 0 && !qk_db_run(db, "SELECT count(*) FROM sqlite_master", NULL);
    if (blank || !qk_db_ok(db)) return 0;
    if (application != APPLICATION_ID || version < 1)
        db->status = QK_FAIL(QK_ERR_MALFORMED,
                             "%s is not a qkiln cache: it is a database with application id 0x%08" PRIx32
                             " and version %" PRId64,
                             db->path, (uint32_t)application, version);
    else if (version > CURRENT_VERSION)
        db->status = QK_FAIL(QK_ERR_UNSUPPORTED,
                             "the cache file %s is from a newer qkiln: it has schema version %" PRId64
                             ", and qkiln %s reads up to %d",
                             db->path, version, qk_version(), CURRENT_VERSION);
    return version;
}

bool qk_schema_begin_read(qk_db *db) {
    qk_db_script(db, "BEGIN");
    return read_version(db) > 0 && qk_db_ok(db);
}

void qk_schema_begin_write(qk_db *db) {
    /* A deferred transaction would fail without waiting when it came to write. */
    qk_db_script(db, "BEGIN IMMEDIATE");
    for (int64_t version = read_version(db); qk_db_ok(db) && version < CURRENT_VERSION; version++)
        qk_db_script(db, migrations[version]);
}
