/* What the tests of qk_quantize_x and qk_quantize share. */
#ifndef QK_TESTS_QUANTIZE_RIG_H
#define QK_TESTS_QUANTIZE_RIG_H

#include "harness/gpu.h"
#include "tests/kernels/support.h"

extern struct rig {
    qk_gpu gpu;
    qk_context *context;
    bool has_fp8;
} rig;

/* Each of these lasts until its test ends. */
qk_op *new_op(const qk_op_desc *desc);
void *new_zeros(size_t bytes);
/* Device memory, all QK_POISON. The test fails at its end if anything wrote beside it. */
void *new_output(size_t bytes);
void *on_device(const void *host, size_t bytes);
void *on_host(const void *device, size_t bytes);

int release_all(void **state);
#define RIG_TEST(name) cmocka_unit_test_teardown(name, release_all)

void expect_refusal(qk_status status, qk_status expected, const char *part_of_message);

int run_activation_tests(void);
int run_weight_tests(void);

#endif
