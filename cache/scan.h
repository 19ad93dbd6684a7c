/* A walk over all rows that goes on past damage, and holds the file's lock for one row at a time. */
#ifndef QK_CACHE_SCAN_H
#define QK_CACHE_SCAN_H

#include "cache/database.h"
#include "cache/maintenance.h"

/* Seconds that maintenance waits for other connections, at each step. */
#define QK_MAINTENANCE_PATIENCE 10.0

/* Like qk_db_open, but also gets into a truncated file. True if there are tables to scan. */
bool qk_scan_open(qk_db *db, const char *path, qk_db_mode mode, qk_cache_report *report);
/* These add to the report. */
void qk_scan_rows(qk_db *db, const qk_cache_visitor *visitor, qk_cache_report *report);
void qk_scan_structure(qk_db *db, qk_cache_report *report);

#endif
