/* Many processes and threads on one file, and writers that die. QKILN_TEST_LONG=1 runs the full counts. */
#include "base/fork.h"
#include "tests/cache/support.h"

#include <pthread.h>

enum { PROCESSES = 32, THREADS = 8, KERNELS = 4 };

typedef struct race {
    char path[64];
    qk_cache *cache; /* shared by half of the threads */
    atomic_int started, stop, runners, compiles;
} race;

/* What the runtime does for a kernel. */
static void obtain(qk_cache *cache, int number, atomic_int *compiles) {
    const qk_cache_key key = key_of(number);
    if (get(cache, number)) return;
    qk_fork_hold();
    CHILD_CHECK(qk_cache_lock(cache, &key));
    if (!get(cache, number)) {
        ++*compiles;
        sleep_for(0.01);
        CHILD_CHECK(put(cache, number));
    }
    qk_cache_unlock(cache, &key);
    qk_fork_release();
}

static void obtain_all(void *argument) {
    race *shared = argument;
    const int rank = shared->runners++;
    qk_cache *own = open_cache(shared->path);
    await_flag(&shared->started);
    for (int i = 0; i < KERNELS; i++)
        obtain(shared->cache && rank % 2 ? shared->cache : own, (rank / 2 + i) % KERNELS, &shared->compiles);
    qk_cache_close(own);
}

/* A look-up that a slow disk times out compiles again, which is allowed but must be rare. Without locks there would
 * be several compiles for every kernel. */
static void expect_few_compiles(int compiles, int kernels) {
    print_message("%d compiles for %d kernels\n", compiles, kernels);
    assert_in_range(compiles, kernels, kernels + kernels / 4);
}

static void processes_on_a_cold_cache_compile_once(void **state) {
    (void)state;
    race *shared = shared_memory(sizeof *shared);
    const int rounds = repeats(3, 50);
    for (int round = 0; round < rounds; round++) {
        snprintf(shared->path, sizeof shared->path, "round %d/qkiln/" CACHE, round);
        shared->started = 0;
        pid_t children[PROCESSES];
        for (int i = 0; i < PROCESSES; i++) children[i] = start_child(obtain_all, shared);
        shared->started = 1;
        for (int i = 0; i < PROCESSES; i++) expect_success(children[i]);
        expect_sound(shared->path, KERNELS);
    }
    expect_few_compiles(shared->compiles, rounds * KERNELS);
}

static void *obtain_all_in_thread(void *shared) {
    obtain_all(shared);
    return NULL;
}

static void threads_on_a_cold_cache_compile_once(void **state) {
    (void)state;
    race shared = {.started = 1};
    const int rounds = repeats(3, 50);
    for (int round = 0; round < rounds; round++) {
        snprintf(shared.path, sizeof shared.path, "%d.db", round);
        shared.cache = open_cache(shared.path);
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, obtain_all_in_thread, &shared), 0);
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        qk_cache_close(shared.cache);
        expect_sound(shared.path, KERNELS);
    }
    expect_few_compiles(shared.compiles, rounds * KERNELS);
}

static void *keep_busy(void *argument) {
    race *shared = argument;
    const int first = 1000000 * ++shared->runners;
    for (int number = first; !shared->stop; number++) obtain(shared->cache, number, &shared->compiles);
    return NULL;
}

static void use_inherited_cache(void *argument) {
    race *shared = argument;
    obtain(shared->cache, getpid() | 1 << 30, &shared->compiles);
}

static void a_fork_among_busy_threads_never_hangs(void **state) {
    (void)state;
    race shared = {.cache = open_cache(CACHE)};
    pthread_t threads[3];
    for (size_t i = 0; i < QK_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, keep_busy, &shared), 0);
    /* A thread allocates as it starts, and a child would inherit that lock of AddressSanitizer's allocator. */
    while (shared.runners < (int)QK_COUNT_OF(threads)) sleep_for(0.001);
    const int forks = repeats(10, 100);
    for (int i = 0; i < forks; i++) expect_success(start_child(use_inherited_cache, &shared));
    shared.stop = 1;
    for (size_t i = 0; i < QK_COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
    qk_cache_close(shared.cache);
    expect_sound(CACHE, shared.compiles + forks);
}

static void store_for_ever(void *argument) {
    atomic_int *committed = argument;
    qk_cache *cache = open_cache(CACHE);
    for (;; ++*committed) {
        const qk_cache_key key = key_of(*committed);
        CHILD_CHECK(qk_cache_lock(cache, &key) && put(cache, *committed));
        qk_cache_unlock(cache, &key);
    }
}

static void killed_writers_lose_no_committed_entry(void **state) {
    (void)state;
    atomic_int *committed = shared_memory(sizeof *committed);
    uint64_t seed = 1;
    int journals = 0;
    const int kills = repeats(20, 200);
    /* A kill can fall within the making of the file, so a few writers start from nothing. */
    for (int i = 0; i < kills; i++) {
        if (i % 20 == 0) {
            remove(CACHE "-journal");
            remove(CACHE);
            *committed = 0;
        }
        const pid_t writer = start_child(store_for_ever, committed);
        sleep_for(1e-6 * (double)(next_random(&seed) % (i % 20 < 3 ? 3000 : 30000)));
        kill_child(writer);
        journals += access(CACHE "-journal", F_OK) == 0;
        assert_int_equal(count_hits(CACHE, 0, *committed), *committed);
        if (access(CACHE, F_OK) == 0) expect_sound(CACHE, count_hits(CACHE, 0, *committed + 1));
    }
    print_message("%d of %d kills left a journal\n", journals, kills);
    assert_true(journals > 0);
    expect_warnings(0, "");
}

static void prune_for_ever(void *unused) {
    (void)unused;
    for (;;) {
        qk_cache_report report;
        run_sql(CACHE, "REPLACE INTO tuning VALUES (1, 'card', 'problem', 1, 'bad row', 1, x'00')");
        CHILD_CHECK(qk_cache_prune(CACHE, INT64_MAX, &report) == QK_OK && report.bad == 1);
    }
}

static void a_killed_prune_loses_nothing(void **state) {
    (void)state;
    fill(CACHE, 0, 20);
    uint64_t seed = 2;
    for (int i = repeats(10, 100); i > 0; i--) {
        const pid_t pruner = start_child(prune_for_ever, NULL);
        sleep_for(1e-6 * (double)(next_random(&seed) % 30000));
        kill_child(pruner);
        assert_int_equal(count_hits(CACHE, 0, 20), 20);
    }
    expect_warnings(0, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(processes_on_a_cold_cache_compile_once), CACHE_TEST(threads_on_a_cold_cache_compile_once),
        CACHE_TEST(a_fork_among_busy_threads_never_hangs),  CACHE_TEST(killed_writers_lose_no_committed_entry),
        CACHE_TEST(a_killed_prune_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
