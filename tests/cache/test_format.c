/* The golden file must open whole for ever, and no damage to it may yield a wrong binary.
 * `cache_format FILE` writes the golden contents in the current schema. */
#include "tests/cache/support.h"

enum { PAGE_BYTES = 4096 };

static const struct {
    int number, compiler_version;
    size_t size;
} golden_kernels[] = {{0, 13000, 1}, {1, 12080, 700}, {1, 13000, 900}, {2, 13000, 9000}, {3, 12000, 3000}};
enum { GOLDEN_KERNELS = QK_COUNT_OF(golden_kernels) };
#define GOLDEN_PLANS "1:small 4096:large "

static file_image golden;

static void write_golden(const char *path) {
    qk_cache *cache = open_cache(path);
    for (int i = 0; i < GOLDEN_KERNELS; i++)
        assert_true(
            put_sized(cache, golden_kernels[i].number, golden_kernels[i].size, golden_kernels[i].compiler_version));
    qk_cache_close(cache);
    put_plan(path, 1, "small");
    put_plan(path, 4096, "large");
}

static int count_golden_hits(qk_cache *cache) {
    int hits = 0;
    for (int i = 0; i < GOLDEN_KERNELS; i++) {
        const int version = golden_kernels[i].compiler_version;
        hits += get_version(cache, golden_kernels[i].number, version) == version;
    }
    return hits;
}

static void expect_golden_contents(const char *path, const char *readonly_path) {
    qk_cache *cache = open_layers(path, readonly_path, QK_AUTO);
    assert_int_equal(count_golden_hits(cache), GOLDEN_KERNELS);
    expect_plans(cache, GOLDEN_PLANS);
    qk_cache_close(cache);
    expect_warnings(0, "");
}

static void version_1_opens_whole(void **state) {
    (void)state;
    write_file(CACHE, golden.bytes, golden.size);
    expect_golden_contents("", CACHE);
    expect_golden_contents(CACHE, "");
    expect_sound(CACHE, GOLDEN_KERNELS);

    qk_cache_report report;
    assert_int_equal(qk_cache_merge("merged.db", CACHE, &report), QK_OK);
    expect_golden_contents("merged.db", "");

    fill(CACHE, 10, 11);
    expect_golden_contents(CACHE, "");
    expect_sound(CACHE, GOLDEN_KERNELS + 1);
}

static int append_text(void *text, int count, char **values, char **names) {
    (void)names;
    for (int i = 0; i < count; i++) sqlite3_str_appendf(text, "%s\n", values[i]);
    return 0;
}

static char *describe_schema(const char *path) {
    sqlite3 *db = begin_sql(path, "");
    sqlite3_str *text = sqlite3_str_new(NULL);
    assert_int_equal(sqlite3_exec(db,
                                  "PRAGMA application_id; PRAGMA user_version; PRAGMA journal_mode;"
                                  "SELECT sql FROM sqlite_master ORDER BY name",
                                  append_text, text, NULL),
                     SQLITE_OK);
    sqlite3_close(db);
    return sqlite3_str_finish(text);
}

/* Fails if the schema changes without a migration. */
static void an_old_file_and_a_new_one_end_up_alike(void **state) {
    (void)state;
    write_file("old.db", golden.bytes, golden.size);
    fill("old.db", 10, 11);
    fill("new.db", 10, 11);
    char *migrated = describe_schema("old.db");
    char *created = describe_schema("new.db");
    assert_string_equal(migrated, created);
    sqlite3_free(migrated);
    sqlite3_free(created);
}

static void count_intact(void *count, const qk_kernel_row *row, bool intact) {
    (void)row;
    *(int *)count += intact;
}

/* The look-ups abort on a wrong binary. True if the damage cost a kernel. */
static bool check_damaged(const unsigned char *bytes, size_t size) {
    write_file(CACHE, bytes, size);
    qk_cache *cache = open_cache(CACHE);
    const int hits = count_golden_hits(cache);
    qk_cache_report report;
    int intact = 0;
    const qk_status verified = qk_cache_verify(CACHE, &(qk_cache_visitor){count_intact, NULL, &intact}, &report);
    if (verified == QK_OK && report.bad == 0) {
        assert_int_equal(hits, GOLDEN_KERNELS);
        expect_plans(cache, GOLDEN_PLANS);
    } else if (verified == QK_OK && qk_cache_prune(CACHE, INT64_MAX, &report) == QK_OK) {
        assert_int_equal(count_golden_hits(cache), intact);
        expect_sound(CACHE, intact);
        assert_true(put(cache, 10) && get(cache, 10));
    } else if (verified == QK_OK) {
        fail_msg("prune could not repair the file: %s", qk_last_error());
    }
    qk_cache_close(cache);
    return hits < GOLDEN_KERNELS;
}

static bool check_flip(size_t offset, unsigned char mask) {
    golden.bytes[offset] ^= mask;
    const bool harmed = check_damaged(golden.bytes, golden.size);
    golden.bytes[offset] ^= mask;
    return harmed;
}

static void flipped_bytes_never_yield_a_wrong_binary(void **state) {
    (void)state;
    uint64_t seed = 3;
    int harmful = 0;
    const int flips = repeats(150, 5000);
    for (int i = 0; i < flips; i++) {
        size_t offset = next_random(&seed) % golden.size;
        /* Most of a page is padding or payload: its structure is at the two ends. */
        const size_t page = offset - offset % PAGE_BYTES;
        if (i % 3 == 1) offset = page + offset % (page ? 24 : 128);
        if (i % 3 == 2) offset = page + PAGE_BYTES - 1 - offset % 256;
        harmful += check_flip(offset, (unsigned char)(1 + next_random(&seed) % 255));
    }
    print_message("%d of %d flips cost a kernel\n", harmful, flips);
    assert_true(harmful > flips / 10);
}

static void truncation_never_yields_a_wrong_binary(void **state) {
    (void)state;
    for (size_t size = 1; size < golden.size; size += (size_t)repeats(2039, 61)) check_damaged(golden.bytes, size);
    for (size_t size = PAGE_BYTES; size < golden.size; size += PAGE_BYTES)
        assert_true(check_damaged(golden.bytes, size));
}

int main(int argc, char **argv) {
    if (argc == 2) {
        write_golden(argv[1]);
        return 0;
    }
    golden = read_image("golden/v1.db");
    const struct CMUnitTest tests[] = {
        CACHE_TEST(version_1_opens_whole),
        CACHE_TEST(an_old_file_and_a_new_one_end_up_alike),
        CACHE_TEST(flipped_bytes_never_yield_a_wrong_binary),
        CACHE_TEST(truncation_never_yields_a_wrong_binary),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
