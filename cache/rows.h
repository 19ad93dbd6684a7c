/* Rows to and from the tables, inside the caller's transaction. No row leaves here as intact unchecked. */
#ifndef QK_CACHE_ROWS_H
#define QK_CACHE_ROWS_H

#include "cache/checksum.h"
#include "cache/database.h"

#define QK_SELECT_KERNELS "SELECT key, compiler, name, target, size, used, checksum, binary FROM kernels "
#define QK_SELECT_TUNING "SELECT card, problem, m, plan, microseconds, checksum FROM tuning "

/* These decode the current row of the queries above, and say whether it is intact. The row's strings are never NULL,
 * and last until the next step. */
bool qk_kernel_decode(sqlite3_stmt *statement, qk_kernel_row *row);
bool qk_tuning_decode(sqlite3_stmt *statement, qk_tuning_row *row);

/* The intact binary from the newest compiler up to the given one. Sets *met_damage if it passed over a bad row. */
bool qk_kernel_find(qk_db *db, const qk_cache_key *key, int64_t max_compiler_version, qk_binary *binary,
                    bool *met_damage);
void qk_tuning_find(qk_db *db, const char *card, const char *problem, qk_tuning_visitor visit, void *user,
                    bool *met_damage);

/* These replace any row of the same identity. */
void qk_kernel_insert(qk_db *db, const qk_kernel_row *row);
void qk_tuning_insert(qk_db *db, const qk_tuning_row *row);

void qk_kernel_delete(qk_db *db, const qk_cache_key *key, int64_t compiler_version);
void qk_kernel_mark_used(qk_db *db, const qk_cache_key *key, int64_t compiler_version, int64_t used);

/* A commit locks readers out, so no transaction adds or deletes more kernels than this. */
enum { QK_ROWS_PER_TRANSACTION = 16 };
/* Deletes a few of the least recently used kernels. True if more must go before the rest fit in max_bytes. */
bool qk_kernels_evict_some(qk_db *db, int64_t max_bytes);

#endif
