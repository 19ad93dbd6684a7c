/* Prints what a look-up and a store cost, for the figures in docs/cache.md. */
#include "tests/cache/support.h"

enum { CUBIN_BYTES = 40000, SAMPLES = 1001 };

static int compare_times(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

static void print_times(const char *what, int rows, double *seconds, size_t count) {
    qsort(seconds, count, sizeof *seconds, compare_times);
    printf("%5d rows: %-7s median %.3f ms, 99th percentile %.3f ms\n", rows, what, 1e3 * seconds[count / 2],
           1e3 * seconds[count * 99 / 100]);
}

static void measure(const char *path, int rows) {
    static double seconds[SAMPLES];
    qk_cache *cache = open_cache(path);
    for (int number = 0; number < rows; number++) {
        const double start = qk_seconds();
        assert_true(put_sized(cache, number, CUBIN_BYTES, COMPILER));
        seconds[number % 100] = qk_seconds() - start;
    }
    print_times("store", rows, seconds, 100);
    uint64_t seed = 1;
    for (int i = 0; i < SAMPLES; i++) {
        const qk_cache_key key = key_of((int)(next_random(&seed) % (uint64_t)rows));
        qk_binary binary;
        const double start = qk_seconds();
        assert_true(qk_cache_get(cache, &key, COMPILER, &binary));
        seconds[i] = qk_seconds() - start;
        free(binary.bytes);
    }
    print_times("look-up", rows, seconds, SAMPLES);
    qk_cache_close(cache);
}

int main(void) {
    if (enter_scratch_folder(NULL) != 0) return 1;
    measure("small.db", 100);
    measure("large.db", 10000);
    return leave_scratch_folder(NULL);
}
