/* The stand-in for NVRTC. */
#include "rig.h"

#include "base/clock.h"

#include <stdio.h>

static void expect_compile(const char *arch, const char *text, nvrtcResult expected, const char *part_of_log) {
    const compiled made = compile(arch, text);
    free(made.binary);
    if (made.result != expected || !strstr(made.log, part_of_log))
        fail_msg("%s for %s gave %d and \"%s\"", text, arch, made.result, made.log);
}

static void an_instruction_needs_a_target_that_has_it(void **state) {
    (void)state;
    static const struct {
        const char *call, *has, *lacks, *message;
    } cases[] = {
        {"async_commit()", "sm_80", "sm_75", "needs sm_80"},
        {"pair_from_e4m3(0)", "sm_89", "sm_86", "needs sm_89"},
        {"e4m3_from_floats(0, 0)", "sm_120", "sm_80", "needs sm_89"},
        {"float s[4]; mma<Type::e4m3>(s, {0}, 0, 0)", "sm_89", "sm_86", "needs sm_89"},
        {"cluster_arrive()", "sm_120", "sm_89", "needs sm_90"},
        {"bulk_copy(0, nullptr, 16, 0, 0)", "sm_100", "sm_86", "needs sm_90"},
        {"wgmma_fence()", "sm_90a", "sm_90", "needs sm_90a"},
        {"wgmma_wait<0>()", "sm_90a", "sm_100a", "needs sm_90a"},
        {"registers_grow<232>()", "sm_120a", "sm_120", "setmaxnreg needs"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char text[128];
        snprintf(text, sizeof text, "KERNEL(int, 128, 1) { %s; }", cases[i].call);
        expect_compile(cases[i].has, text, NVRTC_SUCCESS, "");
        expect_compile(cases[i].lacks, text, NVRTC_ERROR_COMPILATION, cases[i].message);
    }
}

static void a_discarded_instruction_needs_nothing(void **state) {
    (void)state;
    expect_compile("sm_80", "KERNEL(int, 32, 1) { if constexpr (HAS_FP8) pair_from_e4m3(e4m3_from_floats(0, 0)); }",
                   NVRTC_SUCCESS, "");
}

static void errors_say_what_and_where(void **state) {
    (void)state;
    expect_compile("sm_80", "\nKERNEL(int, 32, 1) { threadIdx.x; }", NVRTC_ERROR_COMPILATION, "text.cuh:2");
    expect_compile("sm_80", "#line 1 \"ptx/new.cuh\"\n", NVRTC_ERROR_COMPILATION, "no host version of ptx/new.cuh");
    expect_compile("sm_70", "", NVRTC_ERROR_INVALID_OPTION, "sm_70");
}

static void compiles_are_counted_delayed_and_repeatable(void **state) {
    (void)state;
    const char *text = "KERNEL(int, 32, 1) {}";
    const int64_t before = qkiln_sim_compiles();
    const compiled first = compile("sm_80", text);
    qkiln_sim_delay_compiles(300);
    const double started = qk_seconds();
    const compiled second = compile("sm_80", text);
    assert_true(qk_seconds() - started >= 0.3);
    qkiln_sim_delay_compiles(0);
    assert_int_equal(qkiln_sim_compiles() - before, 2);
    assert_int_equal(first.size, second.size);
    assert_memory_equal(first.binary, second.binary, first.size);
    free(first.binary);
    free(second.binary);
}

static void both_libraries_name_one_format_of_their_own(void **state) {
    (void)state;
    const char *(*of_driver)(void) = NULL, *(*of_compiler)(void) = NULL;
    assert_true(qk_sim_find("QKILN_CUDA_LIB", "qkiln_binary_format", (void *)&of_driver));
    assert_true(qk_sim_find("QKILN_NVRTC_LIB", "qkiln_binary_format", (void *)&of_compiler));
    assert_string_equal(of_driver(), of_compiler());
    assert_memory_equal(of_driver(), "sim-", 4);
    qk_sim_control control;
    assert_true(qk_sim_control_open(&control));
    assert_int_equal(control.compiles(), qkiln_sim_compiles());
}

int run_compiler_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_instruction_needs_a_target_that_has_it),
        cmocka_unit_test(a_discarded_instruction_needs_nothing),
        cmocka_unit_test(errors_say_what_and_where),
        cmocka_unit_test(compiles_are_counted_delayed_and_repeatable),
        cmocka_unit_test(both_libraries_name_one_format_of_their_own),
    };
    return cmocka_run_group_tests_name("compiler", tests, NULL, NULL);
}
