/* fork and exit, while other threads are inside the compiler. */
#include "harness/random.h"
#include "jit/compiler.h"
#include "scenarios.h"

static atomic_bool stopping;

/* Each round has a context of its own and no cache, so it really compiles. */
static qk_status compile_one(int number) {
    qk_context_desc desc = offline_desc();
    desc.cache_path = "";
    qk_context *context = NULL;
    qk_op *op = NULL;
    qk_status status = qk_context_create(&desc, &context);
    if (status == QK_OK) status = qk_op_create(context, &rig.layer_desc, &op);
    if (status == QK_OK) status = qk_op_kernel_compile(op, number % qk_op_kernel_count(op));
    qk_op_destroy(op);
    qk_context_destroy(context);
    return status;
}

/* Returns NULL unless a compile failed. */
static void *keep_compiling(void *first) {
    for (int number = *(const int *)first; !stopping; number++)
        if (compile_one(number) != QK_OK) return first;
    return NULL;
}

static void compile_in_child(void *inherited) {
    server *s = inherited;
    OK(qk_op_kernel_compile(s->op, 0));
    server_close(s);
    OK(compile_one(0));
}

void fork_during_compiles(void) {
    static int firsts[] = {0, 3};
    server *s = server_open(offline_desc());
    pthread_t threads[QK_COUNT_OF(firsts)];
    for (size_t i = 0; i < QK_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, keep_compiling, &firsts[i]), 0);
    qk_random random = {1};
    for (int round = 0; round < repeats(3, 100); round++) {
        sleep_for(0.001 * (double)qk_random_between(&random, 1, 100));
        expect_success(start_child(compile_in_child, s));
    }
    stopping = true;
    for (size_t i = 0; i < QK_COUNT_OF(threads); i++) {
        void *failed = NULL;
        pthread_join(threads[i], &failed);
        assert_null(failed);
    }
    server_close(s);
}

static qk_random exit_random = {1};

/* The steps of the background policy, which itself needs a device. */
static void exit_at_a_random_moment(void) {
    static int first;
    qk_target target;
    OK(qk_target_from_name("sm_90a", &target));
    OK(qk_compiler_guard_exit(&target));
    first = (int)qk_random_between(&exit_random, 0, 11);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, keep_compiling, &first), 0);
    pthread_detach(thread);
    sleep_for(0.001 * (double)qk_random_between(&exit_random, 0, 400));
    exit(EXIT_SUCCESS);
}

void exit_during_a_compile(void) {
    for (int round = 0; round < repeats(5, 100); round++) {
        exit_random.state = (uint64_t)round;
        run_process(exit_at_a_random_moment);
    }
}
