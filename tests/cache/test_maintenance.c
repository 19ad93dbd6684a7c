/* Verifying, pruning and merging files. */
#include "tests/cache/support.h"

#define SPOIL_SECOND_KERNEL "UPDATE kernels SET binary = zeroblob(size) WHERE id = 2"

static qk_cache_report verified(const char *path) {
    qk_cache_report report;
    assert_int_equal(qk_cache_verify(path, NULL, &report), QK_OK);
    return report;
}

static qk_cache_report pruned(int64_t max_bytes) {
    qk_cache_report report;
    assert_int_equal(qk_cache_prune(CACHE, max_bytes, &report), QK_OK);
    return report;
}

static qk_cache_report merged(const char *from) {
    qk_cache_report report;
    assert_int_equal(qk_cache_merge(CACHE, from, &report), QK_OK);
    return report;
}

static void expect_file_plans(const char *expected) {
    qk_cache *cache = open_cache(CACHE);
    expect_plans(cache, expected);
    qk_cache_close(cache);
}

static void prune_drops_exactly_the_bad_rows(void **state) {
    (void)state;
    fill(CACHE, 0, 4);
    put_plan(CACHE, 1, "kept");
    put_plan(CACHE, 2, "edited");
    run_sql(CACHE, SPOIL_SECOND_KERNEL "; UPDATE tuning SET microseconds = 0.5 WHERE m = 2");
    const ino_t inode = stat_of(CACHE).st_ino;
    assert_int_equal(verified(CACHE).bad, 2);
    const qk_cache_report report = pruned(INT64_MAX);
    assert_int_equal(report.bad, 2);
    assert_int_equal(report.removed, 1);
    assert_int_equal(report.tuning_entries, 1);
    expect_sound(CACHE, 3);
    expect_file_plans("1:kept ");
    assert_int_equal(stat_of(CACHE).st_ino, inode);
}

static void prune_keeps_the_newest_and_shrinks_the_file(void **state) {
    (void)state;
    fill(CACHE, 0, 40);
    put_plan(CACHE, 1, "kept");
    const file_image before = read_image(CACHE);
    assert_int_equal(pruned(40 * KERNEL_BYTES).removed, 0);
    expect_unchanged(CACHE, before);
    assert_int_equal(pruned(3 * KERNEL_BYTES + 1).removed, 37);
    assert_int_equal(count_hits(CACHE, 37, 40), 3);
    assert_true(stat_of(CACHE).st_size < 7 * KERNEL_BYTES);
    assert_int_equal(pruned(0).entries, 0);
    expect_file_plans("1:kept ");
}

static void rows_survive_the_loss_of_a_files_end(void **state) {
    (void)state;
    fill("cut.db", 0, 30);
    const file_image whole = read_image("cut.db");
    write_file("cut.db", whole.bytes, whole.size / 2);
    write_file("copy.db", whole.bytes, whole.size / 2);
    free(whole.bytes);
    assert_true(verified("cut.db").damage[0]);
    const qk_cache_report report = merged("cut.db");
    assert_true(report.bad > 0);
    assert_in_range(report.added, 10, 15);
    expect_sound(CACHE, report.added);
    assert_int_equal(rename("copy.db", CACHE), 0);
    assert_int_equal(pruned(INT64_MAX).entries, report.added);
    assert_int_equal(count_hits(CACHE, 0, 30), report.added);
}

static void merge_adds_repairs_and_carries_tuning(void **state) {
    (void)state;
    fill(CACHE, 0, 4);
    run_sql(CACHE, SPOIL_SECOND_KERNEL);
    put_plan(CACHE, 1, "own");
    put_plan(CACHE, 2, "replaced");
    fill("other.db", 1, 40);
    run_sql("other.db", "UPDATE kernels SET name = 'edited' WHERE name = 'kernel_39'");
    put_plan("other.db", 2, "merged");
    const file_image source = read_image("other.db");

    const qk_cache_report report = merged("other.db");
    assert_int_equal(report.added, 36);
    assert_int_equal(report.bad, 1);
    expect_sound(CACHE, 39);
    assert_int_equal(count_hits(CACHE, 0, 39), 39);
    expect_file_plans("1:own 2:merged ");
    expect_unchanged("other.db", source);
    assert_int_equal(merged("other.db").added, 0);
    assert_int_equal(merged("./" CACHE).entries, 39);
}

static void merge_keeps_each_compilers_row(void **state) {
    (void)state;
    qk_cache *cache = open_cache(CACHE);
    assert_true(put_sized(cache, 0, 100, 12000));
    fill("other.db", 0, 1);
    assert_int_equal(merged("other.db").added, 1);
    assert_int_equal(get_version(cache, 0, 13000), 13000);
    assert_int_equal(get_version(cache, 0, 12999), 12000);
    qk_cache_close(cache);
}

static void expect_refused(const char *path, qk_status status) {
    const file_image before = read_image(path);
    qk_cache_report report;
    assert_int_equal(qk_cache_verify(path, NULL, &report), status);
    assert_int_equal(qk_cache_prune(path, 0, &report), status);
    assert_int_equal(qk_cache_merge(path, CACHE, &report), status);
    assert_int_equal(qk_cache_merge("never.db", path, &report), status);
    assert_non_null(strstr(qk_last_error(), path));
    assert_int_equal(access("never.db", F_OK), -1);
    expect_unchanged(path, before);
}

static void foreign_and_newer_files_are_refused(void **state) {
    (void)state;
    fill(CACHE, 0, 1);
    write_file("text.db", "not a database", 14);
    expect_refused("text.db", QK_ERR_MALFORMED);
    run_sql("foreign.db", "CREATE TABLE kernels (name)");
    expect_refused("foreign.db", QK_ERR_MALFORMED);
    fill("newer.db", 0, 1);
    run_sql("newer.db", "PRAGMA user_version = 1000");
    expect_refused("newer.db", QK_ERR_UNSUPPORTED);
}

/* ---- SQLite running out of memory ---- */

static sqlite3_mem_methods real_allocator;
static int allocations_left = -1; /* one allocation fails when this passes 0 */

static bool allocation_fails(void) { return allocations_left >= 0 && allocations_left-- == 0; }
static void *failing_malloc(int size) { return allocation_fails() ? NULL : real_allocator.xMalloc(size); }
static void *failing_realloc(void *old, int size) {
    return allocation_fails() ? NULL : real_allocator.xRealloc(old, size);
}

static void install_failing_allocator(void) {
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &real_allocator);
    sqlite3_mem_methods failing = real_allocator;
    failing.xMalloc = failing_malloc;
    failing.xRealloc = failing_realloc;
    sqlite3_config(SQLITE_CONFIG_MALLOC, &failing);
}

static void a_failed_allocation_loses_no_row(void **state) {
    (void)state;
    fill(CACHE, 0, 3);
    run_sql(CACHE, SPOIL_SECOND_KERNEL);
    const file_image start = read_image(CACHE);
    const int64_t memory_before = sqlite3_memory_used();
    int failures = 0;
    for (int position = 0;; position += repeats(53, 1), failures++) {
        write_file(CACHE, start.bytes, start.size);
        qk_cache *cache = open_cache(CACHE);
        qk_cache_report report;
        allocations_left = position;
        get(cache, 0);
        const bool stored = put(cache, 3);
        qk_cache_prune(CACHE, INT64_MAX, &report);
        const bool failed = allocations_left < 0;
        allocations_left = -1;
        assert_true(get(cache, 0) && get(cache, 2) && (!stored || get(cache, 3)));
        qk_cache_close(cache);
        assert_int_equal(sqlite3_memory_used(), memory_before);
        if (!failed) break;
    }
    print_message("%d allocations failed in turn\n", failures);
    assert_true(failures > 10);
    free(start.bytes);
}

int main(void) {
    install_failing_allocator();
    const struct CMUnitTest tests[] = {
        CACHE_TEST(prune_drops_exactly_the_bad_rows),     CACHE_TEST(prune_keeps_the_newest_and_shrinks_the_file),
        CACHE_TEST(rows_survive_the_loss_of_a_files_end), CACHE_TEST(merge_adds_repairs_and_carries_tuning),
        CACHE_TEST(merge_keeps_each_compilers_row),       CACHE_TEST(foreign_and_newer_files_are_refused),
        CACHE_TEST(a_failed_allocation_loses_no_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
