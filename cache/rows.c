#include "cache/rows.h"

#include <stdlib.h>

enum { KEY, COMPILER, NAME, TARGET, SIZE, USED, KERNEL_CHECKSUM, BINARY };
enum { CARD, PROBLEM, M, PLAN, MICROSECONDS, TUNING_CHECKSUM };

#define KEY_VALUE(key) QK_DB_BLOB((key)->bytes, sizeof(key)->bytes)

static const char *text_column(sqlite3_stmt *statement, int column) {
    const unsigned char *text = sqlite3_column_text(statement, column);
    return text ? (const char *)text : "";
}

static bool copy_column(sqlite3_stmt *statement, int column, void *bytes, size_t size) {
    const void *stored = sqlite3_column_blob(statement, column);
    if (!stored || (size_t)sqlite3_column_bytes(statement, column) != size) return false;
    memcpy(bytes, stored, size);
    return true;
}

static bool has_checksum(sqlite3_stmt *statement, int column, qk_checksum expected) {
    qk_checksum stored;
    return copy_column(statement, column, stored.bytes, sizeof stored.bytes) &&
           memcmp(stored.bytes, expected.bytes, sizeof stored.bytes) == 0;
}

bool qk_kernel_decode(sqlite3_stmt *statement, qk_kernel_row *row) {
    *row = (qk_kernel_row){.compiler_version = sqlite3_column_int64(statement, COMPILER),
                           .name = text_column(statement, NAME),
                           .target = text_column(statement, TARGET),
                           .bytes = sqlite3_column_blob(statement, BINARY),
                           .used = sqlite3_column_int64(statement, USED)};
    row->size = (size_t)sqlite3_column_bytes(statement, BINARY);
    return copy_column(statement, KEY, row->key.bytes, sizeof row->key.bytes) && row->bytes &&
           sqlite3_column_int64(statement, SIZE) == (int64_t)row->size &&
           has_checksum(statement, KERNEL_CHECKSUM, qk_kernel_checksum(row));
}

bool qk_tuning_decode(sqlite3_stmt *statement, qk_tuning_row *row) {
    *row = (qk_tuning_row){.card = text_column(statement, CARD),
                           .problem = text_column(statement, PROBLEM),
                           .m = sqlite3_column_int64(statement, M),
                           .plan = text_column(statement, PLAN),
                           .microseconds = sqlite3_column_double(statement, MICROSECONDS)};
    return has_checksum(statement, TUNING_CHECKSUM, qk_tuning_checksum(row));
}

static bool copy_binary(qk_db *db, const qk_kernel_row *row, qk_binary *binary) {
    void *bytes = malloc(row->size);
    if (!bytes) {
        db->status = QK_FAIL_MEMORY();
        return false;
    }
    memcpy(bytes, row->bytes, row->size);
    *binary = (qk_binary){.bytes = bytes, .size = row->size, .compiler_version = (int)row->compiler_version};
    return true;
}

bool qk_kernel_find(qk_db *db, const qk_cache_key *key, int64_t max_compiler_version, qk_binary *binary,
                    bool *met_damage) {
    sqlite3_stmt *statement =
        qk_db_query(db, QK_SELECT_KERNELS "WHERE key = ? AND compiler <= ? ORDER BY compiler DESC",
                    QK_DB_VALUES(KEY_VALUE(key), QK_DB_INTEGER(max_compiler_version)));
    bool found = false;
    while (!found && qk_db_step(db, statement)) {
        qk_kernel_row row;
        /* A damaged index can lead to an intact row that nobody asked for. */
        if (qk_kernel_decode(statement, &row) && memcmp(row.key.bytes, key->bytes, sizeof key->bytes) == 0 &&
            row.compiler_version <= max_compiler_version)
            found = copy_binary(db, &row, binary);
        else *met_damage = true;
    }
    sqlite3_finalize(statement);
    return found;
}

void qk_tuning_find(qk_db *db, const char *card, const char *problem, qk_tuning_visitor visit, void *user,
                    bool *met_damage) {
    sqlite3_stmt *statement = qk_db_query(db, QK_SELECT_TUNING "WHERE card = ? AND problem = ? ORDER BY m",
                                          QK_DB_VALUES(QK_DB_TEXT(card), QK_DB_TEXT(problem)));
    while (qk_db_step(db, statement)) {
        qk_tuning_row row;
        if (qk_tuning_decode(statement, &row) && strcmp(row.card, card) == 0 && strcmp(row.problem, problem) == 0)
            visit(user, &row);
        else *met_damage = true;
    }
    sqlite3_finalize(statement);
}

void qk_kernel_insert(qk_db *db, const qk_kernel_row *row) {
    const qk_checksum checksum = qk_kernel_checksum(row);
    qk_db_run(db,
              "REPLACE INTO kernels (key, compiler, name, target, size, used, checksum, binary) "
              "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
              QK_DB_VALUES(KEY_VALUE(&row->key), QK_DB_INTEGER(row->compiler_version), QK_DB_TEXT(row->name),
                           QK_DB_TEXT(row->target), QK_DB_INTEGER(row->size), QK_DB_INTEGER(row->used),
                           QK_DB_BLOB(checksum.bytes, sizeof checksum.bytes), QK_DB_BLOB(row->bytes, row->size)));
}

void qk_tuning_insert(qk_db *db, const qk_tuning_row *row) {
    const qk_checksum checksum = qk_tuning_checksum(row);
    qk_db_run(db, "REPLACE INTO tuning (card, problem, m, plan, microseconds, checksum) VALUES (?, ?, ?, ?, ?, ?)",
              QK_DB_VALUES(QK_DB_TEXT(row->card), QK_DB_TEXT(row->problem), QK_DB_INTEGER(row->m),
                           QK_DB_TEXT(row->plan), QK_DB_REAL(row->microseconds),
                           QK_DB_BLOB(checksum.bytes, sizeof checksum.bytes)));
}

void qk_kernel_delete(qk_db *db, const qk_cache_key *key, int64_t compiler_version) {
    qk_db_run(db, "DELETE FROM kernels WHERE key = ? AND compiler = ?",
              QK_DB_VALUES(KEY_VALUE(key), QK_DB_INTEGER(compiler_version)));
}

void qk_kernel_mark_used(qk_db *db, const qk_cache_key *key, int64_t compiler_version, int64_t used) {
    qk_db_run(db, "UPDATE kernels SET used = ?3 WHERE key = ?1 AND compiler = ?2 AND used < ?3",
              QK_DB_VALUES(KEY_VALUE(key), QK_DB_INTEGER(compiler_version), QK_DB_INTEGER(used)));
}

bool qk_kernels_evict_some(qk_db *db, int64_t max_bytes) {
    /* Both queries read only the index on (used, size). Doubles, as a damaged size must not overflow. */
    double excess = (double)qk_db_run(db, "SELECT total(size) FROM kernels", NULL) - (double)max_bytes;
    int64_t victims[QK_ROWS_PER_TRANSACTION];
    int count = 0;
    sqlite3_stmt *oldest = qk_db_query(db, "SELECT id, size FROM kernels ORDER BY used", NULL);
    while (excess > 0 && count < QK_ROWS_PER_TRANSACTION && qk_db_step(db, oldest)) {
        victims[count++] = sqlite3_column_int64(oldest, 0);
        excess -= sqlite3_column_double(oldest, 1);
    }
    sqlite3_finalize(oldest);
    int deleted = 0;
    for (int i = 0; i < count && qk_db_ok(db); i++) {
        qk_db_run(db, "DELETE FROM kernels WHERE id = ?", QK_DB_VALUES(QK_DB_INTEGER(victims[i])));
        deleted += sqlite3_changes(db->handle);
    }
    return excess > 0 && deleted > 0 && qk_db_ok(db);
}
