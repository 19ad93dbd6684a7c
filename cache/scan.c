#include "cache/scan.h"

#include "cache/rows.h"
#include "cache/schema.h"

#include <stdio.h>
#include <stdlib.h>

static void note_damage(qk_cache_report *report, const char *what) {
    if (!report->damage[0]) (void)snprintf(report->damage, sizeof report->damage, "%s", what);
}

/* If the connection failed on damage, notes that and lets it go on. */
static bool survive_damage(qk_db *db, qk_cache_report *report) {
    if (db->status != QK_ERR_MALFORMED) return false;
    note_damage(report, qk_last_error());
    db->status = QK_OK;
    return true;
}

static bool has_tables(qk_db *db) {
    const bool found = qk_schema_begin_read(db);
    if (!sqlite3_get_autocommit(db->handle)) (void)sqlite3_exec(db->handle, "ROLLBACK", NULL, NULL, NULL);
    return found;
}

bool qk_scan_open(qk_db *db, const char *path, qk_db_mode mode, qk_cache_report *report) {
    qk_db_open(db, path, mode, QK_MAINTENANCE_PATIENCE);
    if (!qk_db_ok(db)) return false;
    const bool found = has_tables(db);
    if (found) qk_db_run(db, "SELECT count(*) FROM sqlite_master", NULL);
    if (!survive_damage(db, report)) return found && qk_db_ok(db);
    /* This makes SQLite accept a file shorter than its header says, and a schema that does not parse. */
    qk_db_script(db, "PRAGMA writable_schema = ON");
    return has_tables(db);
}

void qk_scan_structure(qk_db *db, qk_cache_report *report) {
    sqlite3_stmt *check = qk_db_query(db, "PRAGMA integrity_check(1)", NULL);
    const char *verdict = qk_db_step(db, check) ? (const char *)sqlite3_column_text(check, 0) : NULL;
    if (verdict && strcmp(verdict, "ok") != 0) {
        const char *after_heading = strrchr(verdict, '\n');
        qk_set_error("the cache file %s is damaged (%s)", db->path, after_heading ? after_heading + 1 : verdict);
        note_damage(report, qk_last_error());
    }
    sqlite3_finalize(check);
    survive_damage(db, report);
}

typedef struct id_list {
    int64_t *ids;
    size_t count, capacity;
} id_list;

static qk_status append_id(id_list *list, int64_t id) {
    if (list->count == list->capacity) {
        const size_t capacity = 2 * list->capacity + 64;
        int64_t *grown = realloc(list->ids, capacity * sizeof *grown);
        if (!grown) return QK_FAIL_MEMORY();
        list->ids = grown;
        list->capacity = capacity;
    }
    list->ids[list->count++] = id;
    return QK_OK;
}

static void collect_ids(qk_db *db, const char *sql, id_list *list, qk_cache_report *report) {
    sqlite3_stmt *statement = qk_db_query(db, sql, NULL);
    while (qk_db_step(db, statement)) db->status = append_id(list, sqlite3_column_int64(statement, 0));
    sqlite3_finalize(statement);
    survive_damage(db, report);
}

static int compare_ids(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left;
    const int64_t b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* Each takes the statement at its row, or NULL for a row that cannot be read. */
static void visit_kernel(sqlite3_stmt *statement, const qk_cache_visitor *visitor, qk_cache_report *report) {
    qk_kernel_row row = {.name = "", .target = ""};
    const bool intact = statement && qk_kernel_decode(statement, &row);
    report->entries++;
    report->bytes += (int64_t)row.size;
    report->bad += !intact;
    if (visitor && visitor->kernel) visitor->kernel(visitor->user, &row, intact);
}

static void visit_tuning(sqlite3_stmt *statement, const qk_cache_visitor *visitor, qk_cache_report *report) {
    qk_tuning_row row = {.card = "", .problem = "", .plan = ""};
    const bool intact = statement && qk_tuning_decode(statement, &row);
    report->tuning_entries++;
    report->bad += !intact;
    if (visitor && visitor->tuning) visitor->tuning(visitor->user, &row, intact);
}

typedef struct table {
    const char *ids_from_table, *ids_from_index, *row_by_id;
    void (*visit)(sqlite3_stmt *statement, const qk_cache_visitor *visitor, qk_cache_report *report);
} table;

static const table tables[] = {
    {"SELECT id FROM kernels NOT INDEXED", "SELECT id FROM kernels INDEXED BY kernels_by_key ORDER BY key",
     QK_SELECT_KERNELS "WHERE id = ?", visit_kernel},
    {"SELECT id FROM tuning NOT INDEXED", "SELECT id FROM tuning INDEXED BY tuning_by_problem ORDER BY card",
     QK_SELECT_TUNING "WHERE id = ?", visit_tuning},
};

static void scan_table(qk_db *db, const table *which, const qk_cache_visitor *visitor, qk_cache_report *report) {
    /* A walk of either tree ends at its first bad page, so each supplies the ids that the other cannot reach. */
    id_list list = {0};
    collect_ids(db, which->ids_from_table, &list, report);
    collect_ids(db, which->ids_from_index, &list, report);
    if (list.count) qsort(list.ids, list.count, sizeof *list.ids, compare_ids);
    for (size_t i = 0; i < list.count && qk_db_ok(db); i++) {
        if (i > 0 && list.ids[i] == list.ids[i - 1]) continue;
        db->patience = QK_MAINTENANCE_PATIENCE;
        sqlite3_stmt *statement = qk_db_query(db, which->row_by_id, QK_DB_VALUES(QK_DB_INTEGER(list.ids[i])));
        if (qk_db_step(db, statement)) which->visit(statement, visitor, report);
        else if (survive_damage(db, report)) which->visit(NULL, visitor, report);
        /* A column that could not be allocated makes a good row look bad, and prune must not drop that. */
        if (sqlite3_errcode(db->handle) == SQLITE_NOMEM) qk_db_check(db, SQLITE_NOMEM);
        sqlite3_finalize(statement);
    }
    free(list.ids);
}

void qk_scan_rows(qk_db *db, const qk_cache_visitor *visitor, qk_cache_report *report) {
    for (size_t i = 0; i < QK_COUNT_OF(tables); i++) scan_table(db, &tables[i], visitor, report);
}
