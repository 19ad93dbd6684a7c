#include "tests/cache/support.h"

#include "base/text.h"

#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

atomic_int warning_count;
static pthread_mutex_t warning_mutex = PTHREAD_MUTEX_INITIALIZER;
static char last_warning[2048];
static char scratch_folder[PATH_MAX];

int enter_scratch_folder(void **state) {
    (void)state;
    static const char *const variables[] = {"QKILN_CACHE", "QKILN_CACHE_READONLY", "QKILN_CACHE_MAX_MB",
                                            "XDG_CACHE_HOME", "HOME"};
    for (size_t i = 0; i < QK_COUNT_OF(variables); i++) unsetenv(variables[i]);
    umask(022);
    warning_count = 0;
    /* Not TMPDIR, which another user may be unable to enter. */
    snprintf(scratch_folder, sizeof scratch_folder, "/tmp/qkiln-cache-XXXXXX");
    return mkdtemp(scratch_folder) && chmod(scratch_folder, 0755) == 0 ? chdir(scratch_folder) : -1;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *position) {
    (void)info, (void)type, (void)position;
    return remove(path);
}

int leave_scratch_folder(void **state) {
    (void)state;
    return chdir("/") == 0 ? nftw(scratch_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) : -1;
}

int repeats(int quick, int full) { return qk_environment("QKILN_TEST_LONG") ? full : quick; }

/* The golden files hold its output, so it must never change. */
uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 33;
}

void sleep_for(double seconds) { usleep((useconds_t)(seconds * 1e6)); }

static void note_warning(void *user, qk_log_level level, const char *message) {
    (void)user, (void)level;
    pthread_mutex_lock(&warning_mutex);
    snprintf(last_warning, sizeof last_warning, "%s", message);
    warning_count++;
    pthread_mutex_unlock(&warning_mutex);
}

void expect_warnings(int count, const char *words) {
    const int seen = atomic_exchange(&warning_count, 0);
    if (seen != count || (count > 0 && !strstr(last_warning, words)))
        fail_msg("wanted %d warnings with \"%s\", got %d; the last: %s", count, words, seen, last_warning);
}

qk_cache *open_layers(const char *path, const char *readonly_paths, int64_t max_bytes) {
    const qk_cache_config config = {path, readonly_paths, max_bytes, {note_warning, NULL, QK_LOG_WARNING}};
    qk_cache *cache = NULL;
    if (qk_cache_open(&config, &cache) != QK_OK) abort();
    return cache;
}

qk_cache *open_cache(const char *path) { return open_layers(path, NULL, QK_AUTO); }

qk_cache_key key_of(int number) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    qk_cache_key key;
    if (qk_cache_key_of((const char *[]){"source", text}, 2, &key) != QK_OK) abort();
    return key;
}

qk_binary make_binary(int number, size_t size, int compiler_version) {
    unsigned char *bytes = malloc(size);
    if (!bytes) abort();
    uint64_t state = (uint64_t)number << 40 ^ (uint64_t)compiler_version << 24 ^ size;
    for (size_t i = 0; i < size; i++) bytes[i] = (unsigned char)next_random(&state);
    return (qk_binary){bytes, size, compiler_version};
}

bool put_sized(qk_cache *cache, int number, size_t size, int compiler_version) {
    char name[32];
    snprintf(name, sizeof name, "kernel_%d", number);
    const qk_cache_key key = key_of(number);
    const qk_binary binary = make_binary(number, size, compiler_version);
    const bool stored = qk_cache_put(cache, &key, name, "sm_90a", &binary);
    free(binary.bytes);
    return stored;
}

bool put(qk_cache *cache, int number) { return put_sized(cache, number, KERNEL_BYTES, COMPILER); }

int get_version(qk_cache *cache, int number, int max_compiler_version) {
    const qk_cache_key key = key_of(number);
    qk_binary found;
    if (!qk_cache_get(cache, &key, max_compiler_version, &found)) return 0;
    const qk_binary expected = make_binary(number, found.size, found.compiler_version);
    if (memcmp(found.bytes, expected.bytes, found.size) != 0 || found.compiler_version > max_compiler_version) {
        fprintf(stderr, "the cache returned a wrong binary for kernel %d\n", number);
        abort();
    }
    free(found.bytes);
    free(expected.bytes);
    return found.compiler_version;
}

bool get(qk_cache *cache, int number) { return get_version(cache, number, COMPILER) != 0; }

void fill(const char *path, int first, int end) {
    qk_cache *cache = open_cache(path);
    for (int number = first; number < end; number++) assert_true(put(cache, number));
    qk_cache_close(cache);
}

int count_hits(const char *path, int first, int end) {
    qk_cache *cache = open_cache(path);
    int hits = 0;
    for (int number = first; number < end; number++) hits += get(cache, number);
    qk_cache_close(cache);
    return hits;
}

void put_plan(const char *path, int64_t m, const char *plan) {
    qk_cache *cache = open_cache(path);
    assert_int_equal(qk_cache_put_tuning(cache, &(qk_tuning_row){"card", "problem", plan, m, (double)m / 3}), QK_OK);
    qk_cache_close(cache);
}

static void describe_plan(void *text, const qk_tuning_row *row) {
    qk_text_printf(text, "%" PRId64 ":%s%s ", row->m, row->plan,
                   row->microseconds == (double)row->m / 3 ? "" : "(wrong time)");
}

void expect_plans(qk_cache *cache, const char *expected) {
    qk_text text = {0};
    char *plans = NULL;
    qk_cache_each_tuning(cache, "card", "problem", describe_plan, &text);
    assert_int_equal(qk_text_finish(&text, &plans), QK_OK);
    assert_string_equal(plans, expected);
    free(plans);
}

void expect_sound(const char *path, int64_t entries) {
    qk_cache_report report;
    assert_int_equal(qk_cache_verify(path, NULL, &report), QK_OK);
    assert_string_equal(report.damage, "");
    assert_int_equal(report.bad, 0);
    assert_int_equal(report.entries, entries);
}

struct stat stat_of(const char *path) {
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    return info;
}

file_image read_image(const char *path) {
    file_image image = {.size = (size_t)stat_of(path).st_size};
    image.bytes = malloc(image.size + 1);
    FILE *file = fopen(path, "rb");
    if (!image.bytes || !file) abort();
    assert_int_equal(fread(image.bytes, 1, image.size, file), image.size);
    fclose(file);
    return image;
}

void write_file(const char *path, const void *bytes, size_t size) {
    remove(path); /* some file systems flush a file that is truncated and rewritten */
    FILE *file = fopen(path, "wb");
    if (!file) abort();
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void expect_unchanged(const char *path, file_image before) {
    const file_image after = read_image(path);
    assert_int_equal(after.size, before.size);
    assert_true(memcmp(after.bytes, before.bytes, before.size) == 0);
    free(after.bytes);
    free(before.bytes);
}

sqlite3 *begin_sql(const char *path, const char *sql) {
    sqlite3 *db = NULL;
    if (sqlite3_open(path, &db) != SQLITE_OK || sqlite3_exec(db, sql, NULL, NULL, NULL) != SQLITE_OK) {
        fprintf(stderr, "%s: %s\n", sql, sqlite3_errmsg(db));
        abort();
    }
    return db;
}

void run_sql(const char *path, const char *sql) { sqlite3_close(begin_sql(path, sql)); }

void child_check(bool holds, const char *condition, int line) {
    if (holds) return;
    fprintf(stderr, "a child failed at line %d: %s; its last warning: %s\n", line, condition, last_warning);
    _exit(1);
}

pid_t start_child(void (*body)(void *argument), void *argument) {
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0) return child;
    /* Neither a hang nor a failed parent may leave it behind. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(120);
    body(argument);
    _exit(0);
}

static int wait_status_of(pid_t child) {
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

void expect_success(pid_t child) { assert_int_equal(wait_status_of(child), 0); }

void kill_child(pid_t child) {
    assert_int_equal(kill(child, SIGKILL), 0);
    const int status = wait_status_of(child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void *shared_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) abort();
    return memory;
}

void await_flag(const atomic_int *flag) {
    const double deadline = qk_seconds() + 60;
    while (!*flag) {
        if (qk_seconds() > deadline) abort();
        sleep_for(0.001);
    }
}
