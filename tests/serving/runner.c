/* Runs each scenario in a process of its own. This one never loads the driver, which would not survive the forks. */
#include "base/integers.h"
#include "base/text.h"
#include "harness/parallel.h"
#include "rig.h"

#include <fnmatch.h>
#include <sys/wait.h>

enum { EXIT_BAD_USAGE = 2, EXIT_SKIPPED = 77 };

static void (*process_body)(void);

static void run_body(void *unused) {
    (void)unused;
    process_body();
    rig_close();
    exit(EXIT_SUCCESS);
}

pid_t start_process(void (*body)(void)) {
    fflush(NULL);
    process_body = body;
    return start_child(run_body, NULL);
}

void run_process(void (*body)(void)) { expect_success(start_process(body)); }

void skip_scenario(const char *why) {
    printf("skipped: %s\n", why);
    rig_close();
    exit(EXIT_SKIPPED);
}

static const scenario *current;

static TEST(run_current) {
    current->run();
    rig_close();
}

static void run_under_cmocka(void) {
    if (qk_environment("QKILN_TEST_LONG")) alarm(900);
    const struct CMUnitTest test = {.name = current->name, .test_func = run_current};
    /* A failed test may have left threads waiting, which exit would wait for. */
    if (_cmocka_run_group_tests(current->name, &test, 1, NULL, NULL) != 0) _exit(EXIT_FAILURE);
}

static int wait_status(void (*body)(void)) {
    int status = -1;
    waitpid(start_process(body), &status, 0);
    return status;
}

static bool passes(const scenario *picked) {
    if (enter_scratch_folder(NULL) != 0) return false;
    const double start = qk_seconds();
    current = picked;
    const int status = wait_status(run_under_cmocka);
    const bool skipped = WEXITSTATUS(status) == EXIT_SKIPPED;
    printf("%s %s in %.1f s", picked->name, skipped ? "skipped" : status ? "FAILED" : "passed", qk_seconds() - start);
    if (WIFSIGNALED(status)) printf(": %s", strsignal(WTERMSIG(status)));
    printf("\n");
    return leave_scratch_folder(NULL) == 0 && (status == 0 || skipped);
}

/* Its output is held back in a file until it ends, so that scenarios side by side do not mix theirs. */
static void supervise(void *picked) {
    alarm(0);
    const int output = dup(STDOUT_FILENO);
    FILE *held = tmpfile();
    if (output < 0 || !held || dup2(fileno(held), STDOUT_FILENO) < 0 || dup2(fileno(held), STDERR_FILENO) < 0) abort();
    const bool passed = passes(picked);
    static char text[1 << 16];
    ssize_t length = 0;
    for (off_t at = 0; (length = pread(fileno(held), text, sizeof text, at)) > 0; at += length)
        if (write(output, text, (size_t)length) != length) abort();
    _exit(passed ? EXIT_SUCCESS : EXIT_FAILURE);
}

typedef struct tally {
    int started, running, failed;
} tally;

static void wait_until_running(tally *counts, int most) {
    for (; counts->running > most; counts->running--) {
        int status = -1;
        wait(&status);
        counts->failed += status != 0;
    }
}

static void start_scenario(const scenario *picked, int most_at_once, tally *counts) {
    wait_until_running(counts, picked->alone ? 0 : most_at_once - 1);
    fflush(NULL);
    start_child(supervise, (void *)picked);
    counts->started++;
    counts->running++;
    if (picked->alone) wait_until_running(counts, 0);
}

static void probe_device(void) {
    const qk_status status = qk_gpu_open(0, &rig.gpu);
    qk_gpu_close(&rig.gpu);
    if (status == QK_ERR_NO_DRIVER || status == QK_ERR_NO_DEVICE) skip_scenario(qk_last_error());
}

static bool is_picked(const char *name, char **patterns) {
    for (char **pattern = patterns; *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0) return true;
    return !*patterns;
}

/* The default cache, as a path that outlasts a change of folder and of HOME. */
static const char *find_stock_cache(void) {
    static qk_cache *cache;
    const qk_cache_config config = {.max_bytes = QK_AUTO};
    return qk_cache_open(&config, &cache) == QK_OK && qk_cache_path(cache) ? qk_cache_path(cache) : "";
}

int run_scenarios(const scenario *scenarios, size_t count, bool needs_device, char **arguments) {
    static const char *const settings[] = {"QKILN_ON_MISS", "QKILN_LOG", "QKILN_DUMP"};
    for (size_t i = 0; i < QK_COUNT_OF(settings); i++) unsetenv(settings[i]);
    setvbuf(stdout, NULL, _IOLBF, 0);
    const bool mma = arguments[1] && strcmp(arguments[1], "--mma") == 0;
    rig.stock_cache = find_stock_cache();
    /* Narrow and deep, so that plans split K. */
    rig.layer_desc = qk_op_desc_for(72, 2048, QK_UINT4, QK_F16);
    rig.layer_desc.backend = mma ? QK_BACKEND_MMA : QK_BACKEND_DEFAULT;
    if (needs_device && WEXITSTATUS(wait_status(probe_device)) == EXIT_SKIPPED) return EXIT_SKIPPED;

    /* On a GPU much of a scenario is waiting for the driver, so there are more than cores. */
    const int most_at_once = needs_device ? (int)qk_max(1, INT64_C(2) * (qk_core_count() - 1)) : 1;
    tally counts = {0};
    for (size_t i = 0; i < count; i++)
        if (is_picked(scenarios[i].name, arguments + 1 + mma)) start_scenario(&scenarios[i], most_at_once, &counts);
    wait_until_running(&counts, 0);
    printf("%d scenarios run, %d failed\n", counts.started, counts.failed);
    if (counts.started == 0) return EXIT_BAD_USAGE;
    return counts.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
