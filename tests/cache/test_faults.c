/* Whatever is wrong with a file costs one warning and a miss, and leaves the file as it was. */
#include "tests/cache/support.h"

#include <grp.h>
#include <sys/resource.h>

static void expect_unusable(const char *path, const char *words) {
    qk_cache *cache = open_cache(path);
    for (int number = 0; number < 3; number++) {
        const qk_cache_key key = key_of(number);
        assert_false(get(cache, number));
        assert_false(qk_cache_lock(cache, &key));
        assert_false(put(cache, number));
        expect_plans(cache, "");
    }
    assert_int_not_equal(qk_cache_put_tuning(cache, &(qk_tuning_row){"card", "problem", "plan", 1, 1}), QK_OK);
    qk_cache_close(cache);
    expect_warnings(1, words);
}

static void expect_left_alone(const char *words) {
    const file_image before = read_image(CACHE);
    expect_unusable(CACHE, words);
    expect_unchanged(CACHE, before);
}

static void files_of_other_kinds(void **state) {
    (void)state;
    static const char notes[] = "somebody's notes\n";
    write_file(CACHE, notes, strlen(notes));
    expect_left_alone("not a qkiln cache");
    write_file(CACHE, "\n", 1);
    expect_left_alone("not a qkiln cache");
    remove(CACHE);
    run_sql(CACHE, "CREATE TABLE contacts (name)");
    expect_left_alone("application id 0x00000000");
    run_sql(CACHE, "PRAGMA application_id = 7; PRAGMA user_version = 1");
    expect_left_alone("application id 0x00000007");
}

static void paths_that_are_not_files(void **state) {
    (void)state;
    assert_int_equal(mkfifo("pipe", 0644), 0);
    expect_unusable("pipe", "not a regular file");
    expect_unusable(".", "not a regular file");
    write_file("plain", "", 0);
    expect_unusable("plain/" CACHE, "Not a directory");
}

static void a_newer_schema(void **state) {
    (void)state;
    fill(CACHE, 0, 3);
    run_sql(CACHE, "PRAGMA user_version = 1000");
    expect_left_alone("schema version 1000");
}

static void a_truncated_file(void **state) {
    (void)state;
    fill(CACHE, 0, 3);
    assert_int_equal(truncate(CACHE, 8192), 0);
    expect_left_alone("damaged");
}

static void a_file_that_others_may_write(void **state) {
    (void)state;
    fill(CACHE, 0, 3);
    assert_int_equal(chmod(CACHE, 0664), 0);
    expect_left_alone("0664");
    assert_int_equal(chmod(CACHE, 0646), 0);
    expect_left_alone("0646");
    assert_int_equal(chmod(CACHE, 0644), 0);
    write_file(CACHE "-journal", "", 0);
    assert_int_equal(chmod(CACHE "-journal", 0666), 0);
    expect_left_alone("-journal");
}

static void an_empty_file_becomes_a_cache(void **state) {
    (void)state;
    write_file(CACHE, "", 0);
    assert_int_equal(count_hits(CACHE, 0, 1), 0);
    fill(CACHE, 0, 1);
    expect_sound(CACHE, 1);
    expect_warnings(0, "");
}

static void bad_layers_do_not_hide_good_ones(void **state) {
    (void)state;
    write_file("bad.db", "not a database", 14);
    fill("good.db", 0, 2);
    qk_cache *cache = open_layers("", "bad.db:missing.db:good.db", QK_AUTO);
    assert_true(get(cache, 0));
    assert_true(get(cache, 1));
    qk_cache_close(cache);
    expect_warnings(2, "missing.db does not exist");
}

static void a_damaged_row_is_reported_then_replaced(void **state) {
    (void)state;
    static const char *const edits[] = {
        "UPDATE kernels SET binary = zeroblob(size) WHERE id = 1",
        "UPDATE kernels SET binary = substr(binary, 2), size = size - 1 WHERE id = 1",
        "UPDATE kernels SET (binary, checksum, name) = (SELECT binary, checksum, name FROM kernels WHERE id = 2)",
        "UPDATE kernels SET checksum = 5 WHERE id = 1",
    };
    for (size_t i = 0; i < QK_COUNT_OF(edits); i++) {
        remove(CACHE);
        fill(CACHE, 0, 2);
        run_sql(CACHE, edits[i]);
        qk_cache *cache = open_cache(CACHE);
        assert_false(get(cache, 0));
        assert_false(get(cache, 0));
        assert_true(get(cache, 1));
        assert_true(put(cache, 0));
        qk_cache_close(cache);
        expect_warnings(1, "damaged row");
        expect_sound(CACHE, 2);
    }
}

static void checksums_cover_the_compiler_and_the_plan(void **state) {
    (void)state;
    qk_cache *cache = open_cache(CACHE);
    assert_true(put_sized(cache, 0, 100, 12000));
    assert_true(put_sized(cache, 0, 100, 13000));
    put_plan(CACHE, 1, "kept");
    put_plan(CACHE, 2, "edited");
    run_sql(CACHE, "UPDATE kernels SET compiler = 12500 WHERE compiler = 13000;"
                   "UPDATE tuning SET plan = 'other' WHERE m = 2");
    assert_int_equal(get_version(cache, 0, 12999), 12000);
    expect_plans(cache, "1:kept ");
    qk_cache_close(cache);
    expect_warnings(1, "damaged row");
}

static void a_look_up_gives_up_on_locked_files(void **state) {
    (void)state;
    fill(CACHE, 0, 1);
    fill("layer.db", 1, 2);
    qk_cache *cache = open_layers(CACHE, "layer.db", QK_AUTO);
    sqlite3 *holders[] = {begin_sql(CACHE, "BEGIN EXCLUSIVE"), begin_sql("layer.db", "BEGIN EXCLUSIVE")};
    /* The best of a few, since a busy machine can only add to the time. */
    double best = 1e9;
    for (int attempt = 0; attempt < 10 && best > 0.25; attempt++) {
        const double start = qk_seconds();
        assert_false(get(cache, 0));
        best = qk_seconds() - start;
    }
    assert_true(best > 0.2 && best <= 0.25);
    expect_warnings(2, "locked");
    for (size_t i = 0; i < QK_COUNT_OF(holders); i++) sqlite3_close(holders[i]);
    assert_true(get(cache, 0) && get(cache, 1));
    qk_cache_close(cache);
}

static void a_store_waits_long_for_a_locked_file_only_once(void **state) {
    (void)state;
    if (!repeats(0, 1)) skip();
    fill(CACHE, 0, 1);
    qk_cache *cache = open_cache(CACHE);
    sqlite3 *holder = begin_sql(CACHE, "BEGIN EXCLUSIVE");
    const double start = qk_seconds();
    for (int number = 1; number < 4; number++) assert_false(get(cache, number) || put(cache, number));
    assert_in_range((int)(qk_seconds() - start), 5, 9);
    sqlite3_close(holder);
    assert_true(put(cache, 1));
    qk_cache_close(cache);
    expect_warnings(1, "locked");
}

static void store_until_full(void *stored) {
    const rlim_t limit = 100000;
    CHILD_CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, limit}) == 0);
    qk_cache *cache = open_cache(CACHE);
    int number = 0;
    while (number < 20 && put(cache, number)) number++;
    CHILD_CHECK(!put(cache, number) && get(cache, 0) && warning_count == 1);
    *(int *)stored = number;
}

static void a_full_disk(void **state) {
    (void)state;
    int *stored = shared_memory(sizeof *stored);
    expect_success(start_child(store_until_full, stored));
    assert_in_range(*stored, 1, 9);
    expect_sound(CACHE, *stored);
}

static void use_as_another_user(void *unused) {
    (void)unused;
    const uid_t nobody = 65534;
    CHILD_CHECK(setgroups(0, NULL) == 0 && setgid(nobody) == 0 && setuid(nobody) == 0);
    qk_cache *layered = open_layers("", "image/" CACHE, QK_AUTO);
    qk_cache *direct = open_cache("image/" CACHE);
    CHILD_CHECK(get(layered, 0) && get(direct, 0) && get(direct, 1) && !get(direct, 2) && warning_count == 0);
    const qk_cache_key key = key_of(2);
    CHILD_CHECK(!qk_cache_lock(direct, &key) && !put(direct, 2) && !put(direct, 3));
    CHILD_CHECK(get(direct, 1) && warning_count == 1);
    qk_cache_report report;
    CHILD_CHECK(qk_cache_verify("image/" CACHE, NULL, &report) == QK_OK && report.entries == 2 && report.bad == 0);
    qk_cache *uncreatable = open_cache("image/home/" CACHE);
    CHILD_CHECK(!get(uncreatable, 0) && !qk_cache_lock(uncreatable, &key) && !put(uncreatable, 0));
    CHILD_CHECK(!put(uncreatable, 1) && warning_count == 2);
}

static void an_image_built_by_root_serves_another_user(void **state) {
    (void)state;
    if (geteuid() != 0) skip();
    umask(077);
    fill("image/" CACHE, 0, 2);
    const file_image before = read_image("image/" CACHE);
    expect_success(start_child(use_as_another_user, NULL));
    expect_unchanged("image/" CACHE, before);
}

static void die_in_mid_write(void *written) {
    /* A small page cache spills the half-done transaction into the file. */
    begin_sql(CACHE, "PRAGMA cache_size = 2; BEGIN; UPDATE kernels SET binary = zeroblob(50000)");
    *(atomic_int *)written = 1;
    pause();
}

static void a_hot_journal_is_rolled_back(void **state) {
    (void)state;
    fill(CACHE, 0, 5);
    const file_image committed = read_image(CACHE);
    atomic_int *written = shared_memory(sizeof *written);
    const pid_t writer = start_child(die_in_mid_write, written);
    await_flag(written);
    kill_child(writer);

    const file_image torn = read_image(CACHE);
    assert_true(torn.size > committed.size);
    qk_cache *layered = open_layers("", CACHE, QK_AUTO);
    assert_false(get(layered, 0));
    expect_warnings(1, "interrupted write");
    expect_unchanged(CACHE, torn);

    assert_int_equal(count_hits(CACHE, 0, 5), 5);
    assert_true(get(layered, 0));
    qk_cache_close(layered);
    expect_unchanged(CACHE, committed);
    expect_warnings(0, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(files_of_other_kinds),
        CACHE_TEST(paths_that_are_not_files),
        CACHE_TEST(a_newer_schema),
        CACHE_TEST(a_truncated_file),
        CACHE_TEST(a_file_that_others_may_write),
        CACHE_TEST(an_empty_file_becomes_a_cache),
        CACHE_TEST(bad_layers_do_not_hide_good_ones),
        CACHE_TEST(a_damaged_row_is_reported_then_replaced),
        CACHE_TEST(checksums_cover_the_compiler_and_the_plan),
        CACHE_TEST(a_look_up_gives_up_on_locked_files),
        CACHE_TEST(a_store_waits_long_for_a_locked_file_only_once),
        CACHE_TEST(a_full_disk),
        CACHE_TEST(an_image_built_by_root_serves_another_user),
        CACHE_TEST(a_hot_journal_is_rolled_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
