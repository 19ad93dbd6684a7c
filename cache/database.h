/* One SQLite connection, for the length of one operation, during which a fork waits.
 *
 * The first failure sticks: later calls do nothing, and qk_db_close reports it. */
#ifndef QK_CACHE_DATABASE_H
#define QK_CACHE_DATABASE_H

#include "base/error.h"

#include <signal.h>
#include <sqlite3.h>
#include <stdbool.h>

typedef enum qk_db_mode {
    QK_DB_READ_ONLY, /* never changes the file */
    QK_DB_EXISTING,  /* may write, so it can roll back what a killed writer left; only reads where it must */
    QK_DB_CREATE,    /* also makes the file and its folders */
    QK_DB_TEMPORARY  /* a private file that vanishes; the path only names it in messages */
} qk_db_mode;

typedef struct qk_db {
    sqlite3 *handle;
    const char *path;
    double patience; /* seconds that it may still spend waiting for other connections */
    qk_status status;
    bool timed_out; /* the failure is that patience ran out */
    bool blocked_size_signal;
} qk_db;

/* Always pair them, even after a failure. Closing rolls back an open transaction. */
void qk_db_open(qk_db *db, const char *path, qk_db_mode mode, double patience);
qk_status qk_db_close(qk_db *db);

static inline bool qk_db_ok(const qk_db *db) { return db->status == QK_OK; }
/* Makes a SQLite result code the connection's failure, unless it is a success. */
void qk_db_check(qk_db *db, int code);

typedef struct qk_db_value {
    int type; /* SQLITE_INTEGER and so on; 0 ends a list */
    int64_t integer;
    double real;
    const void *bytes; /* must outlive the statement */
    size_t size;
} qk_db_value;

#define QK_DB_INTEGER(value)                                                                                           \
    { .type = SQLITE_INTEGER, .integer = (int64_t)(value) }
#define QK_DB_REAL(value)                                                                                              \
    { .type = SQLITE_FLOAT, .real = (value) }
#define QK_DB_TEXT(value)                                                                                              \
    { .type = SQLITE_TEXT, .bytes = (value), .size = strlen(value) }
#define QK_DB_BLOB(value, length)                                                                                      \
    { .type = SQLITE_BLOB, .bytes = (value), .size = (length) }
#define QK_DB_VALUES(...) ((const qk_db_value[]){__VA_ARGS__, {0}})

/* Prepares one statement and binds `values`, which may be NULL. The caller finalizes it; NULL after a failure. */
sqlite3_stmt *qk_db_query(qk_db *db, const char *sql, const qk_db_value *values);
/* True if there is another row. */
bool qk_db_step(qk_db *db, sqlite3_stmt *statement);
/* Runs one statement, and returns the first column of its first row, or 0. */
int64_t qk_db_run(qk_db *db, const char *sql, const qk_db_value *values);
void qk_db_script(qk_db *db, const char *sql);

#endif
