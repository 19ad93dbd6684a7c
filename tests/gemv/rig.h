/* What the dense GEMV's tests on a device share. */
#ifndef QK_TESTS_GEMV_RIG_H
#define QK_TESTS_GEMV_RIG_H

#include "harness/gemv_trial.h"
#include "tests/support.h"

/* `trial` and `own_context` are released when a test ends. */
extern struct rig {
    qk_gpu gpu;
    qk_context *context, *own_context;
    qk_gemv_trial trial;
} rig;

/* Replaces the rig's trial. It is made in the test's own context, if there is one. */
qk_gemv_trial *start(const qk_gemv_case *of);
/* Gives the test a context in which nothing is loaded yet. */
void use_own_context(qk_miss_policy policy, bool with_cache);
int64_t counter(qk_counter which);

/* Each fails the test with the case and the plan, which may be NULL. */
void check(const qk_gemv_plan *plan);
void judge(void);

int release(void **state);
#define RIG_TEST(name) cmocka_unit_test_teardown(name, release)

int run_product_tests(void);
int run_decode_step_tests(void);
int run_call_tests(void);

#endif
