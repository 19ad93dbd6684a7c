/* Logs, dumps and compile errors. */
#include "jit/compiler.h"
#include "jit/source.h"
#include "scenarios.h"

/* The first time in a test it compiles, and after that it finds the kernel in the cache. */
static server *fetch_first_kernel(qk_context_desc desc, qk_log_level level) {
    desc.log_level = level;
    server *s = server_open(desc);
    OK(qk_op_kernel_compile(s->op, 0));
    return s;
}

static void expect_lines(qk_log_level asked, qk_log_level level, const char *words, int count) {
    server *s = fetch_first_kernel(offline_desc(), asked);
    assert_int_equal(count_logged(s, 0, ""), count);
    assert_int_equal(count_logged(s, level, words), count);
    server_close(s);
}

void log_callback_and_levels(void) {
    expect_lines(QK_LOG_WARNING, 0, "", 0);
    expect_lines(QK_LOG_INFO, 0, "", 0);
    expect_lines(QK_LOG_DEBUG, QK_LOG_DEBUG, "found qk_", 1);
    assert_int_equal(remove(CACHE), 0);
    expect_lines(QK_LOG_INFO, QK_LOG_INFO, "compiled qk_", 1);
    setenv("QKILN_LOG", "debug", 1); /* raises a callback's level, and never lowers it */
    expect_lines(QK_LOG_WARNING, QK_LOG_DEBUG, "found qk_", 1);
    setenv("QKILN_LOG", "warning", 1);
    expect_lines(QK_LOG_DEBUG, QK_LOG_DEBUG, "found qk_", 1);
}

static void compile_without_a_callback(void) {
    assert_non_null(freopen("stderr.txt", "w", stderr));
    const qk_context_desc desc = offline_desc();
    qk_context *context = NULL;
    qk_op *op = NULL;
    remove(CACHE);
    OK(qk_context_create(&desc, &context));
    OK(qk_op_create(context, &rig.layer_desc, &op));
    OK(qk_op_kernel_compile(op, 0));
    qk_op_destroy(op);
    qk_context_destroy(context);
}

void log_from_the_environment(void) {
    static const char start[] = "qkiln: compiled qk_";
    run_process(compile_without_a_callback);
    assert_int_equal(stat_of("stderr.txt").st_size, 0);
    setenv("QKILN_LOG", "info", 1);
    run_process(compile_without_a_callback);
    const file_image printed = read_image("stderr.txt");
    assert_true(printed.size > sizeof start);
    assert_memory_equal(printed.bytes, start, sizeof start - 1);
    free(printed.bytes);
}

static file_image read_dump(const server *s, const char *folder, const char *extension) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s.sm_90a.%s", folder, qk_op_kernel_name(s->op, 0), extension);
    return read_image(path);
}

static void expect_same(file_image dumped, const void *bytes, size_t size) {
    assert_int_equal(dumped.size, size);
    assert_memory_equal(dumped.bytes, bytes, size);
    free(dumped.bytes);
}

void dump_of_source_and_binary(void) {
    qk_context_desc desc = offline_desc();
    setenv("QKILN_DUMP", "compiled", 1);
    server_close(fetch_first_kernel(desc, QK_LOG_WARNING));
    desc.dump_path = "cached";
    server *s = fetch_first_kernel(desc, QK_LOG_WARNING);
    char *source = NULL;
    qk_binary binary = {0};
    OK(qk_op_kernel_source(s->op, 0, &source));
    OK(qk_compile(qk_op_kernel_name(s->op, 0), source, qk_op_target(s->op), &binary, NULL));
    static const char *const folders[] = {"compiled", "cached"};
    for (size_t i = 0; i < QK_COUNT_OF(folders); i++) {
        expect_same(read_dump(s, folders[i], "cu"), source, strlen(source));
        expect_same(read_dump(s, folders[i], "cubin"), binary.bytes, binary.size);
    }
    free(binary.bytes);
    qk_free(source);
    server_close(s);

    desc.dump_path = CACHE "/below-a-file";
    s = fetch_first_kernel(desc, QK_LOG_WARNING);
    assert_true(count_logged(s, QK_LOG_WARNING, "cannot dump") > 0);
    server_close(s);
}

void compile_error_holds_the_log(void) {
    qk_target target;
    qk_binary binary = {0};
    char *source = NULL;
    OK(qk_target_from_name("sm_80", &target));
    OK(qk_custom_source("qk_broken", "int broken = never_declared;\n", &source));
    EXPECT_ERROR(qk_compile("qk_broken", source, &target, &binary, NULL), QK_ERR_COMPILE, "never_declared");
    assert_non_null(strstr(qk_last_error(), "qk_broken does not compile for sm_80"));
    OK(qk_target_from_name("sm_990", &target));
    EXPECT_ERROR(qk_compile("qk_broken", source, &target, &binary, NULL), QK_ERR_NO_COMPILER, "does not know sm_990");
    assert_null(binary.bytes);
    free(source);
}
