/* test_kernels [--quick] [PATTERN...]
 *
 * Patterns pick tests by name, as in "every_*" or "mma.every_m", or leave them out, as in "!pairwise_*". --quick
 * gives a GPU the simulator's sizes and leaves inputs without guards, for compute-sanitizer. QKILN_TEST_SEED
 * changes the inputs and the random cases, and QKILN_TEST_LONG=1 runs the threads for a minute, pairs every type
 * in the matrix and gives the tests of tilings.c every tiling. */
#include "suite.h"

#include "base/text.h"

#include <fnmatch.h>
#include <stdio.h>

enum { EXIT_BAD_USAGE = 2, EXIT_SKIPPED = 77 };

suite_state suite;

#define LIST_TEST(name) cmocka_unit_test(name),
static const struct CMUnitTest all_tests[] = {KERNEL_TESTS(LIST_TEST)};

static bool is_picked(const char *backend, const char *test, char **patterns) {
    char full_name[128];
    snprintf(full_name, sizeof full_name, "%s.%s", backend, test);
    bool picked = !*patterns || **patterns == '!';
    for (char **pattern = patterns; *pattern; pattern++) {
        const bool leaves_out = **pattern == '!';
        if (fnmatch(*pattern + leaves_out, test, 0) == 0 || fnmatch(*pattern + leaves_out, full_name, 0) == 0)
            picked = !leaves_out;
    }
    return picked;
}

/* Returns the number that failed. */
static int run_backend(qk_backend backend, const char *name, char **patterns, size_t *run) {
    struct CMUnitTest picked[QK_COUNT_OF(all_tests)];
    size_t count = 0;
    for (size_t i = 0; i < QK_COUNT_OF(all_tests); i++)
        if (is_picked(name, all_tests[i].name, patterns)) picked[count++] = all_tests[i];
    if (count == 0) return 0;
    *run += count;
    suite.backend = backend;
    printf("%s on %s (%s)%s, seed %llu\n", name, suite.gpu.name, qk_context_target(suite.context),
           suite.gpu.simulated ? ", simulated" : "", (unsigned long long)suite.seed);
    fflush(stdout);
    if (!*patterns || **patterns == '!') compile_formats();
    return _cmocka_run_group_tests(name, picked, count, NULL, NULL);
}

static int run_backends(char **patterns) {
    qk_target target;
    if (qk_target_from_name(qk_context_target(suite.context), &target) != QK_OK) return EXIT_FAILURE;
    size_t run = 0;
    suite.has_two_loops = target.has_wgmma;
    int failed = target.has_wgmma ? run_backend(QK_BACKEND_WGMMA, "wgmma", patterns, &run) : 0;
    failed += run_backend(QK_BACKEND_MMA, "mma", patterns, &run);
    if (run) return failed ? EXIT_FAILURE : EXIT_SUCCESS;
    fprintf(stderr, "no test matches %s\n", *patterns);
    return EXIT_BAD_USAGE;
}

int main(int argc, char **argv) {
    const bool quick = argc > 1 && strcmp(argv[1], "--quick") == 0;
    const char *seed = qk_environment("QKILN_TEST_SEED");
    suite.seed = seed ? strtoull(seed, NULL, 10) : 1;
    const char *long_run = qk_environment("QKILN_TEST_LONG");
    suite.long_run = long_run && strcmp(long_run, "0") != 0;
    qk_status status = qk_gpu_open(0, &suite.gpu);
    if (status == QK_OK) status = qk_context_create(NULL, &suite.context);
    suite.large = !quick && !suite.gpu.simulated;
    const bool absent = status == QK_ERR_NO_DRIVER || status == QK_ERR_NO_DEVICE;
    int code = absent ? EXIT_SKIPPED : EXIT_FAILURE;
    if (status == QK_OK) code = run_backends(argv + 1 + quick);
    else fprintf(stderr, "%s: %s\n", absent ? "skipped" : "failed", qk_last_error());
    qk_context_destroy(suite.context);
    qk_gpu_close(&suite.gpu);
    return code;
}
