#include "cache/database.h"

#include "base/clock.h"
#include "base/fork.h"
#include "cache/files.h"

#include <pthread.h>
#include <unistd.h>

/* SQLite's own timeout backs off to 100 ms, and so misses the short gaps between busy writers' commits. */
static int wait_briefly(void *connection, int attempts) {
    (void)attempts;
    qk_db *db = connection;
    if (db->patience <= 0) return 0;
    const double start = qk_seconds();
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    db->patience -= qk_seconds() - start;
    return 1;
}

static sigset_t size_signal(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGXFSZ);
    return set;
}

/* A write past RLIMIT_FSIZE raises a signal that ends the process. Blocked, it is only a failed write. */
static bool block_size_signal(void) {
    const sigset_t set = size_signal();
    sigset_t before;
    return pthread_sigmask(SIG_BLOCK, &set, &before) == 0 && !sigismember(&before, SIGXFSZ);
}

static void discard_size_signal(void) {
    const sigset_t set = size_signal();
    (void)sigtimedwait(&set, NULL, &(struct timespec){0});
    (void)pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

static qk_status describe_failure(const qk_db *db, int code) {
    const char *detail = sqlite3_errcode(db->handle) == code ? sqlite3_errmsg(db->handle) : sqlite3_errstr(code);
    if (code == SQLITE_IOERR_NOMEM || code == SQLITE_NOMEM) return QK_FAIL_MEMORY();
    if (code == SQLITE_READONLY_ROLLBACK)
        return QK_FAIL(QK_ERR_IO,
                       "the cache file %s holds an interrupted write: `qkiln cache verify`, run on it by its owner, "
                       "recovers it",
                       db->path);
    switch (code & 0xff) {
    case SQLITE_BUSY: return QK_FAIL(QK_ERR_IO, "the cache file %s is locked by another connection", db->path);
    case SQLITE_NOTADB: return QK_FAIL(QK_ERR_MALFORMED, "%s is not a qkiln cache: %s", db->path, detail);
    case SQLITE_CORRUPT:
    case SQLITE_CONSTRAINT:
    case SQLITE_TOOBIG:
    case SQLITE_ERROR: /* our statements are valid for an intact schema */
        return QK_FAIL(QK_ERR_MALFORMED, "the cache file %s is damaged (%s): run `qkiln cache prune`, or delete it",
                       db->path, detail);
    default: return QK_FAIL(QK_ERR_IO, "cannot use the cache file %s: %s", db->path, detail);
    }
}

void qk_db_check(qk_db *db, int code) {
    if (!qk_db_ok(db) || code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return;
    db->timed_out = (code & 0xff) == SQLITE_BUSY;
    db->status = describe_failure(db, code);
}

static qk_status connect_to(qk_db *db, const char *path, int flags) {
    qk_db_check(db, sqlite3_open_v2(path, &db->handle, flags | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_PRIVATECACHE, NULL));
    QK_TRY(db->status);
    sqlite3_extended_result_codes(db->handle, 1);
    sqlite3_busy_handler(db->handle, wait_briefly, db);
    /* Some builds zero deleted rows, which doubles what an eviction writes. */
    qk_db_script(db, "PRAGMA cell_size_check = ON; PRAGMA trusted_schema = OFF; PRAGMA secure_delete = OFF");
    return db->status;
}

static qk_status connect_to_file(qk_db *db, qk_db_mode mode) {
    struct stat info;
    const qk_status found = qk_check_cache_file(db->path, &info);
    if (found == QK_ERR_NOT_FOUND && mode == QK_DB_CREATE) {
        QK_TRY(qk_make_folders_above(db->path));
        QK_TRY(connect_to(db, db->path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE));
        QK_TRY(qk_check_cache_file(db->path, &info));
    } else {
        QK_TRY(found);
        QK_TRY(connect_to(db, db->path, mode == QK_DB_READ_ONLY ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE));
    }
    /* Undoes the umask before the first write, as journals copy this mode. */
    if (mode == QK_DB_CREATE && info.st_size == 0 && sqlite3_db_readonly(db->handle, "main") == 0 &&
        (info.st_mode & S_IWUSR))
        (void)chmod(db->path, QK_CACHE_FILE_MODE);
    /* SQLite's name for the file has its links followed, and journals lie beside that. */
    return qk_check_journals(sqlite3_db_filename(db->handle, "main"), info.st_uid);
}

void qk_db_open(qk_db *db, const char *path, qk_db_mode mode, double patience) {
    qk_fork_hold();
    *db = (qk_db){.path = path, .patience = patience};
    db->blocked_size_signal = mode != QK_DB_READ_ONLY && block_size_signal();
    db->status = mode == QK_DB_TEMPORARY ? connect_to(db, "", SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE)
                                         : connect_to_file(db, mode);
}

qk_status qk_db_close(qk_db *db) {
    sqlite3_close(db->handle);
    db->handle = NULL;
    if (db->blocked_size_signal) discard_size_signal();
    qk_fork_release();
    return db->status;
}

static int bind_value(sqlite3_stmt *statement, int position, const qk_db_value *value) {
    switch (value->type) {
    case SQLITE_INTEGER: return sqlite3_bind_int64(statement, position, value->integer);
    case SQLITE_FLOAT: return sqlite3_bind_double(statement, position, value->real);
    case SQLITE_TEXT:
        return sqlite3_bind_text64(statement, position, value->bytes, value->size, SQLITE_STATIC, SQLITE_UTF8);
    default: return sqlite3_bind_blob64(statement, position, value->bytes, value->size, SQLITE_STATIC);
    }
}

sqlite3_stmt *qk_db_query(qk_db *db, const char *sql, const qk_db_value *values) {
    sqlite3_stmt *statement = NULL;
    if (qk_db_ok(db)) qk_db_check(db, sqlite3_prepare_v2(db->handle, sql, -1, &statement, NULL));
    for (int i = 0; values && values[i].type && qk_db_ok(db); i++)
        qk_db_check(db, bind_value(statement, i + 1, &values[i]));
    if (qk_db_ok(db)) return statement;
    sqlite3_finalize(statement);
    return NULL;
}

bool qk_db_step(qk_db *db, sqlite3_stmt *statement) {
    if (!qk_db_ok(db)) return false;
    const int code = sqlite3_step(statement);
    qk_db_check(db, code);
    return code == SQLITE_ROW;
}

int64_t qk_db_run(qk_db *db, const char *sql, const qk_db_value *values) {
    sqlite3_stmt *statement = qk_db_query(db, sql, values);
    const int64_t result = qk_db_step(db, statement) ? sqlite3_column_int64(statement, 0) : 0;
    sqlite3_finalize(statement);
    return result;
}

void qk_db_script(qk_db *db, const char *sql) {
    if (qk_db_ok(db)) qk_db_check(db, sqlite3_exec(db->handle, sql, NULL, NULL, NULL));
}
