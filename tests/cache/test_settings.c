/* Paths, modes and the environment. */
#include "tests/cache/support.h"

static void expect_path(const char *given, const char *expected) {
    qk_cache *cache = open_cache(given);
    if (expected) assert_string_equal(qk_cache_path(cache), expected);
    else assert_null(qk_cache_path(cache));
    qk_cache_close(cache);
}

static void the_most_explicit_path_wins(void **state) {
    (void)state;
    expect_path(NULL, NULL);
    setenv("HOME", "/home/someone", 1);
    setenv("XDG_CACHE_HOME", "relative", 1);
    setenv("QKILN_CACHE", "", 1);
    expect_path(NULL, "/home/someone/.cache/qkiln/kernels.db");
    setenv("XDG_CACHE_HOME", "/xdg", 1);
    expect_path(NULL, "/xdg/qkiln/kernels.db");
    setenv("QKILN_CACHE", "/variable.db", 1);
    expect_path(NULL, "/variable.db");
    expect_path("/given.db", "/given.db");
    expect_path("", NULL);
}

static void use_without_a_file(const char *path) {
    qk_cache *cache = open_cache(path);
    const qk_cache_key key = key_of(0);
    assert_false(get(cache, 0));
    assert_false(qk_cache_lock(cache, &key));
    assert_false(put(cache, 0));
    assert_false(put(cache, 1));
    assert_int_equal(qk_cache_put_tuning(cache, &(qk_tuning_row){"card", "problem", "plan", 1, 1}), QK_ERR_IO);
    qk_cache_close(cache);
}

static void having_no_file_warns_unless_it_was_asked_for(void **state) {
    (void)state;
    use_without_a_file("");
    expect_warnings(0, "");
    use_without_a_file(NULL);
    expect_warnings(1, "HOME");
}

static void layers_and_the_cap_come_from_the_environment(void **state) {
    (void)state;
    fill("shipped.db", 0, 1);
    setenv("QKILN_CACHE_READONLY", "shipped.db", 1);
    setenv("QKILN_CACHE_MAX_MB", "1", 1);
    qk_cache *cache = open_cache(CACHE);
    assert_true(get(cache, 0));
    assert_true(put_sized(cache, 1, 1 << 20, COMPILER));
    assert_false(put_sized(cache, 2, (1 << 20) + 1, COMPILER));
    qk_cache_close(cache);
    cache = open_layers(CACHE, "", 2 << 20);
    assert_false(get(cache, 0));
    assert_true(put_sized(cache, 2, (1 << 20) + 1, COMPILER));
    qk_cache_close(cache);
}

static void a_bad_cap_is_named(void **state) {
    (void)state;
    static const char *const values[] = {"big", "-1", "1.5", "12MB", " 1", "8796093022208", "99999999999999999999"};
    qk_cache *cache = NULL;
    for (size_t i = 0; i < QK_COUNT_OF(values); i++) {
        setenv("QKILN_CACHE_MAX_MB", values[i], 1);
        assert_int_equal(qk_cache_open(&(qk_cache_config){.max_bytes = QK_AUTO}, &cache), QK_ERR_SIZE);
        assert_non_null(strstr(qk_last_error(), values[i]));
    }
    assert_int_equal(qk_cache_open(&(qk_cache_config){.max_bytes = -7}, &cache), QK_ERR_SIZE);
    assert_non_null(strstr(qk_last_error(), "-7"));
    assert_null(cache);
}

static void relative_paths_survive_a_change_of_folder(void **state) {
    (void)state;
    fill("shipped.db", 0, 1);
    qk_cache *cache = open_layers(CACHE, "shipped.db", QK_AUTO);
    assert_int_equal(mkdir("elsewhere", 0755), 0);
    assert_int_equal(chdir("elsewhere"), 0);
    assert_true(get(cache, 0));
    assert_true(put(cache, 1));
    qk_cache_close(cache);
    expect_sound("../" CACHE, 1);
}

static void odd_names_mean_nothing_special(void **state) {
    (void)state;
    static const char *const paths[] = {"a folder/a file.db", "what?mode=ro", "100%25%s#.db", "file:x.db?mode=memory",
                                        ":memory:",           "a//b/../c.db", "k\xc3\xa9\xff"};
    for (size_t i = 0; i < QK_COUNT_OF(paths); i++) {
        fill(paths[i], 0, 1);
        assert_true(stat_of(paths[i]).st_size > KERNEL_BYTES);
        assert_int_equal(count_hits(paths[i], 0, 2), 1);
    }
    expect_warnings(0, "");
}

static void modes_ignore_the_umask(void **state) {
    (void)state;
    static const mode_t masks[] = {0, 077};
    const qk_cache_key key = key_of(0);
    for (size_t i = 0; i < QK_COUNT_OF(masks); i++) {
        umask(masks[i]);
        qk_cache *cache = open_cache("a/b/" CACHE);
        assert_true(qk_cache_lock(cache, &key));
        assert_true(put(cache, 0));
        qk_cache_unlock(cache, &key);
        qk_cache_close(cache);
        assert_int_equal(stat_of("a").st_mode & 0777, 0755);
        assert_int_equal(stat_of("a/b").st_mode & 0777, 0755);
        assert_int_equal(stat_of("a/b/" CACHE).st_mode & 0777, 0644);
        assert_int_equal(stat_of("a/b/" CACHE ".lock").st_mode & 0777, 0644);
        assert_int_equal(rename("a", i ? "second" : "first"), 0);
    }
}

static void an_owners_stricter_mode_is_kept(void **state) {
    (void)state;
    fill(CACHE, 0, 1);
    assert_int_equal(chmod(CACHE, 0600), 0);
    fill(CACHE, 1, 2);
    assert_int_equal(stat_of(CACHE).st_mode & 0777, 0600);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(the_most_explicit_path_wins),
        CACHE_TEST(having_no_file_warns_unless_it_was_asked_for),
        CACHE_TEST(layers_and_the_cap_come_from_the_environment),
        CACHE_TEST(a_bad_cap_is_named),
        CACHE_TEST(relative_paths_survive_a_change_of_folder),
        CACHE_TEST(odd_names_mean_nothing_special),
        CACHE_TEST(modes_ignore_the_umask),
        CACHE_TEST(an_owners_stricter_mode_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
