/* Storing and finding kernels and tuning rows in healthy files. */
#include "tests/cache/support.h"

#include <math.h>
#include <xxhash.h>

static void keys_hash_each_part_with_its_terminator(void **state) {
    (void)state;
    qk_cache_key key;
    assert_int_equal(qk_cache_key_of((const char *[]){"ab", "", "c"}, 3, &key), QK_OK);
    XXH128_canonical_t expected;
    XXH128_canonicalFromHash(&expected, XXH3_128bits("ab\0\0c", 6));
    assert_memory_equal(key.bytes, expected.digest, sizeof key.bytes);
}

static void a_miss_makes_no_file(void **state) {
    (void)state;
    qk_cache *cache = open_cache("new/" CACHE);
    assert_false(get(cache, 1));
    expect_plans(cache, "");
    qk_cache_close(cache);
    assert_int_equal(access("new", F_OK), -1);
    expect_warnings(0, "");
}

static void a_hit_writes_nothing(void **state) {
    (void)state;
    fill(CACHE, 0, 3);
    const file_image before = read_image(CACHE);
    const struct timespec folder_changed = stat_of(".").st_mtim;
    assert_int_equal(count_hits(CACHE, 0, 5), 3);
    expect_unchanged(CACHE, before);
    const struct timespec folder_changed_now = stat_of(".").st_mtim;
    assert_memory_equal(&folder_changed, &folder_changed_now, sizeof folder_changed);
    expect_warnings(0, "");
}

static void the_newest_allowed_compiler_wins(void **state) {
    (void)state;
    qk_cache *cache = open_cache(CACHE);
    assert_true(put_sized(cache, 1, 100, 12080));
    assert_true(put_sized(cache, 1, 1, 13010));
    assert_true(put_sized(cache, 1, 3 << 20, 12040));
    assert_true(put_sized(cache, 1, 200, 12080));
    assert_int_equal(get_version(cache, 1, INT32_MAX), 13010);
    assert_int_equal(get_version(cache, 1, 12999), 12080);
    assert_int_equal(get_version(cache, 1, 12040), 12040);
    assert_int_equal(get_version(cache, 1, 12039), 0);
    qk_cache_close(cache);
    expect_sound(CACHE, 3);
}

static void read_only_layers_serve_and_stay_unchanged(void **state) {
    (void)state;
    fill("a.db", 0, 2);
    fill("b.db", 2, 4);
    const file_image before = read_image("a.db");
    qk_cache *cache = open_layers(CACHE, ":a.db::b.db:", QK_AUTO);
    assert_true(put(cache, 4));
    for (int number = 0; number < 6; number++) assert_int_equal(get(cache, number), number < 5);
    qk_cache_close(cache);
    expect_unchanged("a.db", before);
    expect_sound(CACHE, 1);
    expect_warnings(0, "");
}

static void tuning_rows_come_layer_by_layer(void **state) {
    (void)state;
    put_plan("a.db", 16, "shipped");
    put_plan(CACHE, 16, "replaced");
    put_plan(CACHE, 16, "local");
    put_plan(CACHE, 0, "");
    qk_cache *cache = open_layers(CACHE, "a.db", QK_AUTO);
    assert_int_equal(qk_cache_put_tuning(cache, &(qk_tuning_row){"other", "problem", "x", 16, -0.0}), QK_OK);
    assert_int_equal(qk_cache_put_tuning(cache, &(qk_tuning_row){"card", "other", "x", 16, 2}), QK_OK);
    assert_int_equal(qk_cache_put_tuning(cache, &(qk_tuning_row){"card", "problem", "x", 1, NAN}), QK_ERR_SIZE);
    assert_int_equal(qk_cache_put_tuning(cache, &(qk_tuning_row){"card", "problem", NULL, 1, 1}), QK_ERR_NULL_POINTER);
    expect_plans(cache, "16:shipped 0: 16:local ");
    qk_cache_close(cache);
    expect_sound(CACHE, 0);
}

static void eviction_spares_recent_hits(void **state) {
    (void)state;
    qk_cache *cache = open_layers(CACHE, NULL, 4 * KERNEL_BYTES);
    for (int number = 0; number < 4; number++) assert_true(put(cache, number));
    assert_true(put(cache, 3)); /* a replacement needs no room */
    assert_true(get(cache, 0));
    assert_true(put(cache, 4));
    assert_true(put(cache, 5));
    for (int number = 0; number < 6; number++) assert_int_equal(get(cache, number), number != 1 && number != 2);
    qk_cache_close(cache);
}

static void the_file_stops_growing_at_the_cap(void **state) {
    (void)state;
    qk_cache *cache = open_layers(CACHE, NULL, 5 * KERNEL_BYTES);
    for (int number = 0; number < 40; number++) assert_true(put(cache, number));
    qk_cache_close(cache);
    expect_sound(CACHE, 5);
    assert_in_range(stat_of(CACHE).st_size, 5 * KERNEL_BYTES, 10 * KERNEL_BYTES);
}

static void stores_work_down_to_a_lowered_cap(void **state) {
    (void)state;
    fill(CACHE, 0, 40);
    qk_cache *cache = open_layers(CACHE, NULL, 2 * KERNEL_BYTES);
    for (int number = 40; number < 44; number++) assert_true(put(cache, number));
    qk_cache_close(cache);
    expect_sound(CACHE, 2);
    assert_int_equal(count_hits(CACHE, 42, 44), 2);
}

static void a_kernel_above_the_cap_evicts_nothing(void **state) {
    (void)state;
    qk_cache *cache = open_layers(CACHE, NULL, KERNEL_BYTES);
    assert_true(put(cache, 0));
    assert_false(put_sized(cache, 1, KERNEL_BYTES + 1, COMPILER));
    assert_false(put_sized(cache, 2, KERNEL_BYTES + 1, COMPILER));
    assert_true(get(cache, 0));
    qk_cache_close(cache);
    expect_warnings(1, "10001 bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(keys_hash_each_part_with_its_terminator),
        CACHE_TEST(a_miss_makes_no_file),
        CACHE_TEST(a_hit_writes_nothing),
        CACHE_TEST(the_newest_allowed_compiler_wins),
        CACHE_TEST(read_only_layers_serve_and_stay_unchanged),
        CACHE_TEST(tuning_rows_come_layer_by_layer),
        CACHE_TEST(eviction_spares_recent_hits),
        CACHE_TEST(the_file_stops_growing_at_the_cap),
        CACHE_TEST(stores_work_down_to_a_lowered_cap),
        CACHE_TEST(a_kernel_above_the_cap_evicts_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
