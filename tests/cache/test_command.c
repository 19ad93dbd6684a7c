/* `qkiln cache`, as a script sees it. The argument is the tool's path. */
#include "tests/cache/support.h"

#include <jansson.h>
#include <sys/wait.h>

static char *tool;
static json_t *result;

static void become_tool(void *arguments) {
    CHILD_CHECK(freopen("output", "w", stdout) && freopen("errors", "w", stderr));
    CHILD_CHECK(execv(tool, (char **)arguments) == 0);
}

static int run_tool(char **arguments) {
    int status = 0;
    fflush(NULL);
    assert_true(waitpid(start_child(become_tool, (void *)arguments), &status, 0) > 0 && WIFEXITED(status));
    json_decref(result);
    result = json_load_file("output", 0, NULL);
    return WEXITSTATUS(status);
}

#define RUN(...) run_tool((char *[]){tool, "cache", __VA_ARGS__, NULL})
#define RUN_JSON(...) RUN(__VA_ARGS__, "--json", "--cache", CACHE)

static void expect_field(const json_t *object, const char *name, json_int_t expected) {
    const json_t *value = json_object_get(object, name);
    assert_true(json_is_integer(value));
    assert_int_equal(json_integer_value(value), expected);
}

static void expect_counts(json_int_t entries, json_int_t bad) {
    expect_field(result, "entries", entries);
    expect_field(result, "bad", bad);
}

static void expect_printed(const char *stream, const char *words) {
    const file_image text = read_image(stream);
    text.bytes[text.size] = '\0';
    if (!strstr((char *)text.bytes, words)) fail_msg("no \"%s\" in: %s", words, text.bytes);
    free(text.bytes);
}

static void list_shows_every_row(void **state) {
    (void)state;
    fill(CACHE, 0, 2);
    put_plan(CACHE, 16, "a plan");
    assert_int_equal(RUN_JSON("list"), 0);
    expect_counts(2, 0);
    const json_t *kernel = json_array_get(json_object_get(result, "kernels"), 1);
    assert_string_equal(json_string_value(json_object_get(kernel, "name")), "kernel_1");
    assert_string_equal(json_string_value(json_object_get(kernel, "arch")), "sm_90a");
    expect_field(kernel, "bytes", KERNEL_BYTES);
    expect_field(json_array_get(json_object_get(result, "tuning"), 0), "m", 16);
    setenv("QKILN_CACHE", CACHE, 1);
    assert_int_equal(RUN("list"), 0);
    expect_printed("output", "NVRTC 13.0    10000 bytes  sm_90a  kernel_1\n");
    expect_printed("output", "a plan\n");
}

static void a_missing_cache_is_empty_and_stays_missing(void **state) {
    (void)state;
    char *const actions[] = {"list", "verify", "prune", "untune"};
    for (size_t i = 0; i < QK_COUNT_OF(actions); i++) {
        assert_int_equal(RUN_JSON(actions[i]), 0);
        expect_counts(0, 0);
        assert_true(json_is_false(json_object_get(result, "exists")));
    }
    assert_int_equal(access(CACHE, F_OK), -1);
}

static void verify_fails_until_prune_repairs(void **state) {
    (void)state;
    fill(CACHE, 0, 3);
    run_sql(CACHE, "UPDATE kernels SET name = x'ff1b' WHERE id = 1");
    assert_int_equal(RUN_JSON("verify"), 1);
    expect_counts(3, 1);
    assert_int_equal(json_array_size(json_object_get(result, "kernels")), 1);
    assert_int_equal(RUN_JSON("prune"), 0);
    expect_counts(2, 1);
    assert_int_equal(RUN_JSON("verify"), 0);
    expect_counts(2, 0);
    assert_int_equal(RUN_JSON("prune", "--max-mb", "0"), 0);
    expect_field(result, "removed", 2);

    write_file(CACHE, "not a database", 14);
    assert_int_equal(RUN_JSON("verify"), 1);
    expect_counts(0, 1);
    assert_int_equal(RUN_JSON("prune"), 2);
    expect_printed("errors", "not a qkiln cache");
}

static void merge_takes_several_files(void **state) {
    (void)state;
    fill("a.db", 0, 3);
    fill("file:b.db", 2, 5);
    assert_int_equal(RUN_JSON("merge", "a.db", "file:b.db"), 0);
    expect_counts(5, 0);
    expect_field(result, "added", 5);
    run_sql("a.db", "UPDATE kernels SET target = 'sm_80' WHERE id = 1");
    assert_int_equal(RUN_JSON("merge", "a.db", "file:b.db"), 1);
    expect_counts(5, 1);
    assert_int_equal(RUN_JSON("merge", "missing.db"), 2);
    expect_printed("errors", "missing.db");
}

static void untune_drops_only_the_plans(void **state) {
    (void)state;
    fill(CACHE, 0, 2);
    put_plan(CACHE, 16, "a plan");
    put_plan(CACHE, 32, "another");
    assert_int_equal(RUN_JSON("untune"), 0);
    expect_field(result, "tuning_removed", 2);
    assert_int_equal(RUN_JSON("verify"), 0);
    expect_counts(2, 0);
    expect_field(result, "tuning_entries", 0);

    write_file(CACHE, "not a database", 14);
    assert_int_equal(RUN_JSON("untune"), 2);
    expect_printed("errors", "not a qkiln cache");
}

static void bad_usage_is_named(void **state) {
    (void)state;
    assert_int_equal(RUN_JSON("clean"), 2);
    expect_printed("errors", "clean");
    assert_int_equal(RUN_JSON("prune", "--max-mb", "lots"), 2);
    expect_printed("errors", "lots");
    assert_int_equal(RUN_JSON("list", "--max-mb", "1"), 2);
    assert_int_equal(RUN_JSON("verify", "other.db"), 2);
    assert_int_equal(RUN_JSON("merge"), 2);
    assert_int_equal(RUN("list"), 2);
    expect_printed("errors", "--cache");
}

int main(int argc, char **argv) {
    tool = argc == 2 ? realpath(argv[1], NULL) : NULL;
    if (!tool) return 2;
    const struct CMUnitTest tests[] = {
        CACHE_TEST(list_shows_every_row),
        CACHE_TEST(a_missing_cache_is_empty_and_stays_missing),
        CACHE_TEST(verify_fails_until_prune_repairs),
        CACHE_TEST(merge_takes_several_files),
        CACHE_TEST(untune_drops_only_the_plans),
        CACHE_TEST(bad_usage_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
