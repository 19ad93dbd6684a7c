/* What the cache's tests share. Each test runs in a fresh folder, which is the working directory. */
#ifndef QK_TESTS_CACHE_SUPPORT_H
#define QK_TESTS_CACHE_SUPPORT_H

#include "base/clock.h"
#include "cache/maintenance.h"

#include <setjmp.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#define CACHE "kernels.db"
enum { COMPILER = 13000, KERNEL_BYTES = 10000 };

int enter_scratch_folder(void **state);
int leave_scratch_folder(void **state);
#define CACHE_TEST(function) cmocka_unit_test_setup_teardown(function, enter_scratch_folder, leave_scratch_folder)

/* `full` under QKILN_TEST_LONG, else `quick`. */
int repeats(int quick, int full);
uint64_t next_random(uint64_t *state);
void sleep_for(double seconds);

/* ---- Caches ---- */

/* Counts the warnings of every cache that open_layers made, since the test began. */
extern atomic_int warning_count;
/* Demands that many since the last call, the last of which holds `words`. */
void expect_warnings(int count, const char *words);

qk_cache *open_layers(const char *path, const char *readonly_paths, int64_t max_bytes);
qk_cache *open_cache(const char *path);

/* Made-up kernels, whose key and bytes follow from their number. */
qk_cache_key key_of(int number);
qk_binary make_binary(int number, size_t size, int compiler_version);
bool put_sized(qk_cache *cache, int number, size_t size, int compiler_version);
bool put(qk_cache *cache, int number);
/* The compiler version of the binary found, or 0. Aborts on wrong bytes, so that it works in any thread or child. */
int get_version(qk_cache *cache, int number, int max_compiler_version);
bool get(qk_cache *cache, int number);
/* Stores the kernels from `first` to before `end`, or counts those that are found. */
void fill(const char *path, int first, int end);
int count_hits(const char *path, int first, int end);

void put_plan(const char *path, int64_t m, const char *plan);
/* Demands the rows that put_plan made, in the order visited, as in "1:a 16:b ". */
void expect_plans(qk_cache *cache, const char *expected);
/* Demands that verification finds that many kernels, and nothing bad. */
void expect_sound(const char *path, int64_t entries);

/* ---- Files ---- */

typedef struct file_image {
    unsigned char *bytes;
    size_t size;
} file_image;

file_image read_image(const char *path);
void write_file(const char *path, const void *bytes, size_t size);
/* Also frees the image. */
void expect_unchanged(const char *path, file_image before);
struct stat stat_of(const char *path);
/* Leaves the connection open, with whatever lock the statements took. */
sqlite3 *begin_sql(const char *path, const char *sql);
void run_sql(const char *path, const char *sql);

/* ---- Child processes, where cmocka's assertions cannot be used ---- */

#define CHILD_CHECK(condition) child_check((condition), #condition, __LINE__)
void child_check(bool holds, const char *condition, int line);
pid_t start_child(void (*body)(void *argument), void *argument);
void expect_success(pid_t child);
void kill_child(pid_t child);
/* Zeroed memory that children share with their parent. */
void *shared_memory(size_t size);
void await_flag(const atomic_int *flag);

#endif
