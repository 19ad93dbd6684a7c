/* The lock on a key, between cache objects, processes and forks. */
#include "cache/key_lock.h"
#include "tests/cache/support.h"

#include <fcntl.h>

#define LOCK_FILE CACHE ".lock"

static qk_lock_result probe(int number, double patience) {
    static const char owner;
    const qk_cache_key key = key_of(number);
    const qk_lock_result result = qk_key_lock(LOCK_FILE, &key, &owner, patience);
    if (result == QK_LOCK_TAKEN) qk_key_unlock(&key, &owner);
    return result;
}

typedef struct probe_case {
    int number;
    qk_lock_result expected;
} probe_case;

static void probe_in_child(void *argument) {
    const probe_case *wanted = argument;
    CHILD_CHECK(probe(wanted->number, 0) == wanted->expected);
}

/* Both in this process and in another. */
static void expect_probe(int number, qk_lock_result expected) {
    assert_int_equal(probe(number, 0), expected);
    expect_success(start_child(probe_in_child, &(probe_case){number, expected}));
}

static bool lock(qk_cache *cache, int number) {
    const qk_cache_key key = key_of(number);
    return qk_cache_lock(cache, &key);
}

static void unlock(qk_cache *cache, int number) {
    const qk_cache_key key = key_of(number);
    qk_cache_unlock(cache, &key);
}

static int lowest_free_descriptor(void) {
    const int descriptor = open(".", O_RDONLY);
    close(descriptor);
    return descriptor;
}

static void a_lock_covers_one_key(void **state) {
    (void)state;
    const int free_before = lowest_free_descriptor();
    qk_cache *cache = open_cache(CACHE);
    assert_true(lock(cache, 1));
    expect_probe(1, QK_LOCK_BUSY);
    expect_probe(2, QK_LOCK_TAKEN);
    unlock(cache, 1);
    expect_probe(1, QK_LOCK_TAKEN);
    qk_cache_close(cache);
    assert_int_equal(stat_of(LOCK_FILE).st_size, 0);
    assert_int_equal(lowest_free_descriptor(), free_before);
}

static void closing_one_cache_keeps_anothers_lock(void **state) {
    (void)state;
    assert_int_equal(symlink(".", "alias"), 0);
    qk_cache *first = open_cache(CACHE);
    qk_cache *second = open_cache("alias/" CACHE);
    assert_true(lock(first, 1));
    assert_true(lock(second, 2));
    assert_true(put(first, 1));
    unlock(first, 1);
    qk_cache_close(first);
    expect_probe(1, QK_LOCK_TAKEN);
    expect_probe(2, QK_LOCK_BUSY);
    unlock(second, 2);
    qk_cache_close(second);
}

static void different_files_do_not_share_locks(void **state) {
    (void)state;
    qk_cache *cache = open_cache(CACHE);
    qk_cache *other = open_cache("other.db");
    assert_true(lock(cache, 1));
    assert_true(lock(other, 1));
    unlock(cache, 1);
    expect_probe(1, QK_LOCK_TAKEN);
    unlock(other, 1);
    qk_cache_close(cache);
    qk_cache_close(other);
}

static void hold_for_ever(void *holding) {
    CHILD_CHECK(lock(open_cache(CACHE), 1));
    *(atomic_int *)holding = 1;
    pause();
}

static void a_lock_dies_with_its_holder(void **state) {
    (void)state;
    atomic_int *holding = shared_memory(sizeof *holding);
    const pid_t holder = start_child(hold_for_ever, holding);
    await_flag(holding);
    const double start = qk_seconds();
    assert_int_equal(probe(1, 0.05), QK_LOCK_BUSY);
    assert_true(qk_seconds() - start >= 0.05);
    kill_child(holder);
    expect_probe(1, QK_LOCK_TAKEN);
}

static void hold_and_fork(void *flags) {
    atomic_int *done = flags;
    CHILD_CHECK(lock(open_cache(CACHE), 1));
    const pid_t heir = fork();
    CHILD_CHECK(heir >= 0);
    if (heir == 0) await_flag(done);
}

static void a_forked_child_does_not_keep_a_lock_alive(void **state) {
    (void)state;
    atomic_int *done = shared_memory(sizeof *done);
    expect_success(start_child(hold_and_fork, done));
    const qk_lock_result result = probe(1, 0);
    *done = 1;
    assert_int_equal(result, QK_LOCK_TAKEN);
}

static void wait_for_the_parent(void *cache) {
    unlock(cache, 1); /* the parent's, so this must do nothing */
    CHILD_CHECK(lock(cache, 1));
    CHILD_CHECK(get(cache, 1) && put(cache, 2));
}

static void a_forked_child_waits_for_its_parent(void **state) {
    (void)state;
    qk_cache *cache = open_cache(CACHE);
    assert_true(lock(cache, 1));
    const pid_t child = start_child(wait_for_the_parent, cache);
    sleep_for(0.05);
    assert_true(put(cache, 1));
    unlock(cache, 1);
    expect_success(child);
    assert_true(get(cache, 2));
    qk_cache_close(cache);
}

static void without_locks_the_cache_still_works(void **state) {
    (void)state;
    assert_int_equal(mkdir(LOCK_FILE, 0755), 0);
    qk_cache *cache = open_cache(CACHE);
    assert_false(lock(cache, 1));
    assert_true(put(cache, 1) && get(cache, 1));
    qk_cache_close(cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(a_lock_covers_one_key),
        CACHE_TEST(closing_one_cache_keeps_anothers_lock),
        CACHE_TEST(different_files_do_not_share_locks),
        CACHE_TEST(a_lock_dies_with_its_holder),
        CACHE_TEST(a_forked_child_does_not_keep_a_lock_alive),
        CACHE_TEST(a_forked_child_waits_for_its_parent),
        CACHE_TEST(without_locks_the_cache_still_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
