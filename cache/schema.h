/* The tables and their versions. Every transaction starts here, so that none touches a foreign or a newer file. */
#ifndef QK_CACHE_SCHEMA_H
#define QK_CACHE_SCHEMA_H

#include "cache/database.h"

/* False after a failure, and for a blank file, which has no tables yet. */
bool qk_schema_begin_read(qk_db *db);
/* Brings a blank or an older file up to date, in the same transaction. */
void qk_schema_begin_write(qk_db *db);

#endif
