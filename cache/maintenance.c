#include "cache/maintenance.h"

#include "cache/rows.h"
#include "cache/scan.h"
#include "cache/schema.h"

#include <stdlib.h>
#include <sys/stat.h>

static void count_damage_as_bad(qk_cache_report *report) {
    if (report->damage[0] && report->bad == 0) report->bad = 1;
}

static void count_rows(qk_db *db, qk_cache_report *report) {
    report->entries = qk_db_run(db, "SELECT count(*) FROM kernels", NULL);
    report->bytes = qk_db_run(db, "SELECT total(size) FROM kernels", NULL);
    report->tuning_entries = qk_db_run(db, "SELECT count(*) FROM tuning", NULL);
}

qk_status qk_cache_verify(const char *path, const qk_cache_visitor *visitor, qk_cache_report *report) {
    *report = (qk_cache_report){0};
    qk_db db;
    if (qk_scan_open(&db, path, QK_DB_EXISTING, report)) {
        qk_scan_structure(&db, report);
        qk_scan_rows(&db, visitor, report);
    }
    count_damage_as_bad(report);
    return qk_db_close(&db);
}

/* ---- Copying rows ---- */

/* The destination always has a write transaction open. */
typedef struct row_copier {
    qk_db *destination;
    int64_t rows, added_kernels;
} row_copier;

static void start_next_transaction(qk_db *db) {
    qk_db_script(db, "COMMIT");
    db->patience = QK_MAINTENANCE_PATIENCE;
    qk_schema_begin_write(db);
}

static void count_copy(row_copier *copier) {
    if (++copier->rows % QK_ROWS_PER_TRANSACTION == 0) start_next_transaction(copier->destination);
}

static bool holds_intact(qk_db *db, const qk_kernel_row *row) {
    qk_binary held;
    bool met_damage = false;
    if (!qk_kernel_find(db, &row->key, row->compiler_version, &held, &met_damage)) return false;
    free(held.bytes);
    return held.compiler_version == row->compiler_version;
}

static void copy_kernel(void *user, const qk_kernel_row *row, bool intact) {
    row_copier *copier = user;
    if (!intact) return;
    if (holds_intact(copier->destination, row)) {
        qk_kernel_mark_used(copier->destination, &row->key, row->compiler_version, row->used);
    } else {
        qk_kernel_insert(copier->destination, row);
        copier->added_kernels++;
    }
    count_copy(copier);
}

static void copy_tuning(void *user, const qk_tuning_row *row, bool intact) {
    row_copier *copier = user;
    if (!intact) return;
    qk_tuning_insert(copier->destination, row);
    count_copy(copier);
}

/* `source` may be NULL, for no rows. */
static void copy_rows(qk_db *source, qk_db *destination, qk_cache_report *report) {
    row_copier copier = {.destination = destination};
    qk_schema_begin_write(destination);
    if (source && qk_db_ok(destination))
        qk_scan_rows(source, &(qk_cache_visitor){copy_kernel, copy_tuning, &copier}, report);
    report->added = copier.added_kernels;
    count_rows(destination, report);
    qk_db_script(destination, "COMMIT");
}

/* ---- Merging ---- */

static bool same_file(const char *first, const char *second) {
    struct stat a;
    struct stat b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

qk_status qk_cache_merge(const char *path, const char *from, qk_cache_report *report) {
    *report = (qk_cache_report){0};
    qk_db source;
    /* A shell pattern for the sources easily takes in the destination, which has nothing to add. */
    const bool has_rows = qk_scan_open(&source, from, QK_DB_READ_ONLY, report) && !same_file(path, from);
    qk_status status = QK_OK;
    if (qk_db_ok(&source)) {
        qk_db destination;
        qk_db_open(&destination, path, QK_DB_CREATE, QK_MAINTENANCE_PATIENCE);
        copy_rows(has_rows ? &source : NULL, &destination, report);
        status = qk_db_close(&destination);
    }
    count_damage_as_bad(report);
    QK_TRY(qk_db_close(&source));
    return status;
}

/* ---- Pruning ---- */

/* In one transaction, and in place: others may have the file open, and it keeps its owner and mode. */
static void overwrite(qk_db *db, qk_db *with) {
    sqlite3_backup *backup = sqlite3_backup_init(db->handle, "main", with->handle, "main");
    if (!backup) {
        qk_db_check(db, sqlite3_errcode(db->handle));
        return;
    }
    qk_db_check(db, sqlite3_backup_step(backup, -1));
    qk_db_check(db, sqlite3_backup_finish(backup));
}

/* A row on a damaged page cannot be deleted, so the intact rows go to a new database, which replaces every page. */
static qk_status rebuild(const char *path) {
    qk_cache_report unused = {0};
    qk_db db;
    qk_db fresh;
    qk_scan_open(&db, path, QK_DB_EXISTING, &unused);
    /* Keeps the lock until the close, or a store made between the copy and the overwrite would be lost. */
    qk_db_script(&db, "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT");
    qk_db_open(&fresh, "(a temporary copy)", QK_DB_TEMPORARY, 0);
    if (qk_db_ok(&db)) copy_rows(&db, &fresh, &unused);
    if (qk_db_ok(&db) && qk_db_ok(&fresh)) overwrite(&db, &fresh);
    const qk_status copied = qk_db_close(&fresh);
    QK_TRY(qk_db_close(&db));
    return copied;
}

static qk_status shrink(const char *path, int64_t max_bytes, qk_cache_report *report) {
    qk_db db;
    qk_db_open(&db, path, QK_DB_EXISTING, QK_MAINTENANCE_PATIENCE);
    qk_schema_begin_write(&db);
    while (qk_kernels_evict_some(&db, max_bytes)) start_next_transaction(&db);
    count_rows(&db, report);
    qk_db_script(&db, "COMMIT");
    if (qk_db_run(&db, "PRAGMA freelist_count", NULL) > 0) qk_db_script(&db, "VACUUM");
    return qk_db_close(&db);
}

qk_status qk_cache_prune(const char *path, int64_t max_bytes, qk_cache_report *report) {
    QK_TRY(qk_cache_verify(path, NULL, report));
    const int64_t entries_before = report->entries, tuning_before = report->tuning_entries;
    if (report->bad > 0) QK_TRY(rebuild(path));
    QK_TRY(shrink(path, max_bytes, report));
    if (report->entries < entries_before) report->removed = entries_before - report->entries;
    if (report->tuning_entries < tuning_before) report->tuning_removed = tuning_before - report->tuning_entries;
    return QK_OK;
}

qk_status qk_cache_untune(const char *path, qk_cache_report *report) {
    *report = (qk_cache_report){0};
    qk_db db;
    qk_db_open(&db, path, QK_DB_EXISTING, QK_MAINTENANCE_PATIENCE);
    qk_schema_begin_write(&db);
    report->tuning_removed = qk_db_run(&db, "SELECT count(*) FROM tuning", NULL);
    qk_db_script(&db, "DELETE FROM tuning");
    count_rows(&db, report);
    qk_db_script(&db, "COMMIT");
    return qk_db_close(&db);
}
