/* Processes that share a cache, through the whole runtime. */
#include "scenarios.h"

#include <grp.h>
#include <sys/prctl.h>

enum { RANKS = 8 };

static struct tally { atomic_int arrived, all_arrived, compiles, needed, compile_is_held; } * tally;

static void serve(void) {
    rig_open_with(cold_desc(QK_MISS_COMPILE));
    expect_product(rig.packer, FEW);
    assert_int_equal(count_logged(rig.packer, QK_LOG_WARNING, ""), 0);
    tally->compiles += (int)counter(rig.packer, QK_COUNTER_COMPILES);
    tally->needed = 1 + kernels_at(rig.packer->op, FEW);
}

static void serve_with_the_others(void) {
    open_device(0);
    if (++tally->arrived == RANKS) tally->all_arrived = 1;
    await_flag(&tally->all_arrived);
    serve();
}

void ranks_share_a_cold_cache(void) {
    tally = shared_memory(sizeof *tally);
    pid_t ranks[RANKS];
    for (int i = 0; i < RANKS; i++) ranks[i] = start_process(serve_with_the_others);
    for (int i = 0; i < RANKS; i++) expect_success(ranks[i]);
    assert_int_equal(tally->compiles, tally->needed);
    serve(); /* a later process compiles nothing */
    assert_int_equal(tally->compiles, tally->needed);
    assert_int_equal(counter(rig.packer, QK_COUNTER_CACHE_HITS), tally->needed);
}

/* Packs and multiplies, which takes two kernels or more. */
static void expect_served(const char *cache_path, int warnings) {
    qk_context_desc desc = cold_desc(QK_MISS_COMPILE);
    desc.cache_path = cache_path;
    server *s = server_open(desc);
    const qk_source source = qk_layer_source(&rig.layer);
    OK(qk_gpu_pack(&rig.gpu, s->op, &source, rig.trial.packed.data));
    expect_product(s, FEW);
    assert_int_equal(count_logged(s, QK_LOG_WARNING, ""), warnings);
    if (getenv("HOME"))
        assert_int_equal(counter(s, QK_COUNTER_FAILED_STORES), warnings ? counter(s, QK_COUNTER_COMPILES) : 0);
    server_close(s);
}

void ranks_need_no_writable_cache(void) {
    rig_open();
    expect_served(NULL, 1); /* there is no HOME */
    char home[1024];
    write_file("not-a-folder", "", 0);
    assert_non_null(getcwd(home, sizeof home / 2));
    snprintf(home + strlen(home), sizeof home / 2, "/not-a-folder");
    setenv("HOME", home, 1);
    expect_served(NULL, 1);
    expect_served(CACHE, 0);
}

static void *report_held_compile(void *held) {
    await_flag(held);
    tally->compile_is_held = 1;
    return NULL;
}

static void stall_in_a_compile(void) {
    rig_open_with(cold_desc(QK_MISS_COMPILE));
    rig.packer->hold_next_compile = 1;
    pthread_t reporter;
    assert_int_equal(pthread_create(&reporter, NULL, report_held_compile, &rig.packer->compile_is_held), 0);
    OK(multiply(rig.packer, FEW));
}

/* A lock that outlived its holder would cost a long wait, which ends in a warning. */
void ranks_outlive_a_killed_compile(void) {
    tally = shared_memory(sizeof *tally);
    const pid_t stalled = start_process(stall_in_a_compile);
    await_flag(&tally->compile_is_held);
    kill_child(stalled);
    serve();
    assert_int_equal(counter(rig.packer, QK_COUNTER_CACHE_HITS), 1); /* the packing kernel */
    assert_int_equal(tally->compiles, tally->needed - 1);
}

/* As when an image is built: without a device. */
static void warm_offline(void) {
    open_device(0);
    server *probe = server_open(cold_desc(QK_MISS_REFUSE));
    qk_context_desc desc = cold_desc(QK_MISS_COMPILE);
    desc.target = qk_context_target(probe->context);
    server *s = server_open(desc);
    OK(qk_op_prepare(s->op, FEW));
    server_close(s);
    server_close(probe);
}

void ranks_of_another_user_need_no_compiler(void) {
    run_process(warm_offline);
    assert_int_equal(remove(CACHE ".lock"), 0);
    assert_int_equal(chmod(CACHE, 0444), 0);
    const file_image before = read_image(CACHE);
    setenv("QKILN_NVRTC_LIB", "./absent.so", 1);
    setenv("QKILN_CACHE_READONLY", CACHE, 1);
    open_device(0); /* first, as the other user may be unable to reach the build folder */
    const uid_t nobody = 65534;
    if (geteuid() != 0 || setgroups(0, NULL) != 0 || setgid(nobody) != 0 || setuid(nobody) != 0)
        printf("this process cannot change its user, so only the file's mode keeps it from writing\n");
    prctl(PR_SET_DUMPABLE, 1); /* a leak checker must inspect the process */
    assert_true(geteuid() == 0 || access(CACHE, W_OK) != 0);

    rig_open_with(qk_context_desc_default());
    OK(qk_op_prepare(rig.packer->op, FEW));
    expect_product(rig.packer, FEW);
    assert_int_equal(counter(rig.packer, QK_COUNTER_COMPILES), 0);
    assert_int_equal(count_logged(rig.packer, QK_LOG_WARNING, ""), 0);
    EXPECT_ERROR(multiply(rig.packer, MANY), QK_ERR_NO_COMPILER, "is not cached");
    expect_unchanged(CACHE, before);
}
