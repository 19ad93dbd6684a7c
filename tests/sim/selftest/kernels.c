/* The device model: correct programs give the right result and each mistake is named, under every seed tried. */
#include "rig.h"

#include "base/numbers.h"

#include <math.h>

enum { SEEDS = 24 };

/* The tensor ends inside the box both ways, and the rest must read as zeros. */
enum { TENSOR_COLUMNS = COLUMNS - 3, TENSOR_DEPTH = DEPTH - 5 };

static int a_at(int row, int k) { return (row * 7 + k * k * 3 + row * k) % 11 - 5; }
static int b_at(int column, int k) { return (column * 5 + k * 3 + column * column * k) % 7 - 3; }

static void fill_matrices(launch *self) {
    const qk_type type = self->arguments.bf16 ? QK_BF16 : QK_F16;
    uint16_t elements[(ROWS + COLUMNS) * DEPTH];
    for (int i = 0; i < (ROWS + COLUMNS) * DEPTH; i++)
        qk_store_float(type, elements, (size_t)i,
                       i < ROWS * DEPTH ? a_at(i / DEPTH, i % DEPTH) : b_at(i / DEPTH - ROWS, i % DEPTH));
    OK(cuMemcpyHtoD(rig.in, elements, sizeof elements));
    map_b(self, sizeof *elements, TENSOR_DEPTH, TENSOR_COLUMNS);
}

static int count_wrong_sums(enum program program) {
    float sums[ROWS][COLUMNS];
    OK(cuMemcpyDtoH(sums, rig.out, sizeof sums));
    int wrong = 0;
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        const int row = i / COLUMNS, column = i % COLUMNS;
        int depth = DEPTH, expected = 0;
        if (program == WGMMA) depth = column < TENSOR_COLUMNS ? TENSOR_DEPTH : 0;
        for (int k = 0; k < depth; k++) expected += a_at(row, k) * b_at(column, k);
        wrong += sums[row][column] != (float)expected;
    }
    return wrong;
}

/* Leaves a chain open that has written the first words of `in` and read those of `out`, and restores them. */
static void start_earlier_kernels(void) {
    launch forth = launch_of(EXCHANGE, NO_MISTAKE), back = forth, idle = launch_of(OVERLAP, NO_MISTAKE);
    back.arguments.in = rig.out;
    back.arguments.out = rig.in;
    idle.arguments.in += 4096;
    idle.arguments.out += 4096;
    OK(start(&forth));
    OK(start(&back));
    OK(start(&idle));
}

static CUresult run(enum program program, enum mistake mistake, int seed) {
    qkiln_sim_clear_fault();
    qkiln_sim_set(QK_SIM_SEED, seed);
    launch self = launch_of(program, mistake);
    self.arguments.bf16 = program != MMA_F16_SUMS && seed % 2;
    fill_words();
    if (program >= MMA) fill_matrices(&self);
    if (program == OVERLAP) start_earlier_kernels();
    return finish(&self);
}

static void correct_programs_pass(void **state) {
    (void)state;
    for (enum program program = EXCHANGE; program <= WGMMA; program++)
        for (int seed = 0; seed < SEEDS; seed++) {
            expect_failure(run(program, NO_MISTAKE, seed), CUDA_SUCCESS, "");
            if (program < MMA) expect_swapped_words();
            else assert_int_equal(count_wrong_sums(program), 0);
        }
}

typedef struct expectation {
    enum mistake mistake;
    enum program program;
    CUresult result;
    const char *message;
} expectation;

static void mistake_is_named(void **state) {
    const expectation *expected = *state;
    for (int seed = 0; seed < SEEDS; seed++)
        expect_failure(run(expected->program, expected->mistake, seed), expected->result, expected->message);
}

static void a_fault_is_sticky_and_names_its_place(void **state) {
    (void)state;
    assert_int_equal(run(EXCHANGE, LOAD_PAST_END, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
    expect_failure(cuMemsetD8(rig.out, 0, 1), CUDA_ERROR_ILLEGAL_ADDRESS, "kernel probe, block 0, thread 63: ");
}

static void a_wrong_swizzle_gives_wrong_sums(void **state) {
    (void)state;
    OK(run(WGMMA, WRONG_SWIZZLE, 0));
    assert_true(count_wrong_sums(WGMMA) > ROWS * COLUMNS / 2);
}

static void fresh_memory_is_poisoned(void **state) {
    (void)state;
    OK(run(EXCHANGE, READ_FRESH_SHARED, 0));
    uint32_t from_shared = 0, from_global = 0;
    OK(cuMemcpyDtoH(&from_shared, rig.out, sizeof from_shared));
    OK(cuMemcpyDtoH(&from_global, rig.out + BUFFER_BYTES - sizeof from_global, sizeof from_global));
    assert_int_equal(from_shared, UINT32_MAX);
    assert_int_equal(from_global, UINT32_MAX);
}

static void a_kernel_that_waits_first_ends_the_chain(void **state) {
    (void)state;
    launch early = launch_of(OVERLAP, READ_BEFORE_WAIT), patient = launch_of(OVERLAP, WAIT_FIRST);
    patient.arguments.out += 4096;
    start_earlier_kernels();
    OK(start(&patient));
    OK(finish(&early));
}

static void a_copy_or_a_plain_launch_ends_the_chain(void **state) {
    (void)state;
    launch early = launch_of(OVERLAP, READ_BEFORE_WAIT), plain = launch_of(EXCHANGE, NO_MISTAKE);
    plain.arguments.out += 4096;
    start_earlier_kernels();
    OK(cuMemsetD8Async(rig.out + 4096, 0, 1, rig.stream));
    OK(finish(&early));
    start_earlier_kernels();
    OK(start(&plain));
    OK(finish(&early));
}

static void expect_rounded(qk_type type, const void *results, size_t index, double exact) {
    uint16_t expected = 0x7fff;
    if (!isnan(exact)) qk_store_float(type, &expected, 0, exact);
    assert_int_equal(((const uint16_t *)results)[index], expected);
}

enum { ARITHMETIC_BLOCKS = 256, CASES = ARITHMETIC_BLOCKS * WORDS };

static void check_arithmetic(qk_type type, const uint32_t operands[3], const uint32_t results[4]) {
    for (size_t half = 0; half < 2; half++) {
        const double x = qk_load_float(type, operands, half), y = qk_load_float(type, operands + 1, half),
                     z = qk_load_float(type, operands + 2, half), sum = x * y + z;
        /* Where double itself rounds, it is no reference. */
        if (!isfinite(sum) || (sum - z == x * y && sum - x * y == z)) expect_rounded(type, results, half, sum);
        expect_rounded(type, results + 1, half, x + y);
        expect_rounded(type, results + 2, half, x * y);
    }
    expect_rounded(type, results + 3, 0, qk_load_float(QK_F32, operands, 0));
    expect_rounded(type, results + 3, 1, qk_load_float(type, operands + 1, 0));
}

static void pairs_round_once_to_nearest_even(void **state) {
    (void)state;
    static uint32_t operands[CASES][3], results[CASES][4];
    uint64_t random = 1;
    for (int i = 0; i < CASES * 3; i++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        operands[i / 3][i % 3] = (uint32_t)(random >> 32);
    }
    /* In bf16, 7 * 37 lies midway between 258 and 260, and the least of addends must decide. */
    memcpy(operands[0], (uint32_t[]){0x40e040e0, 0x42144214, 0x00018001}, sizeof operands[0]);
    OK(cuMemcpyHtoD(rig.in, operands, sizeof operands));
    launch self = launch_of(ARITHMETIC, NO_MISTAKE);
    self.config.gridDimX = ARITHMETIC_BLOCKS;
    for (; self.arguments.bf16 < 2; self.arguments.bf16++) {
        OK(finish(&self));
        OK(cuMemcpyDtoH(results, rig.out, sizeof results));
        for (int i = 0; i < CASES; i++)
            check_arithmetic(self.arguments.bf16 ? QK_BF16 : QK_F16, operands[i], results[i]);
    }
    assert_int_equal(results[0][0], 0x43824381);
}

#define MISTAKE_TEST(mistake, program, error, message)                                                                 \
    {#mistake, mistake_is_named, NULL, NULL, &(expectation){mistake, program, CUDA_ERROR_##error, message}},

int run_kernel_tests(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(correct_programs_pass),
                                       cmocka_unit_test(a_fault_is_sticky_and_names_its_place),
                                       cmocka_unit_test(a_wrong_swizzle_gives_wrong_sums),
                                       cmocka_unit_test(fresh_memory_is_poisoned),
                                       cmocka_unit_test(a_kernel_that_waits_first_ends_the_chain),
                                       cmocka_unit_test(a_copy_or_a_plain_launch_ends_the_chain),
                                       cmocka_unit_test(pairs_round_once_to_nearest_even),
                                       MISTAKES(MISTAKE_TEST)};
    return cmocka_run_group_tests_name("kernels", tests, open_rig, close_rig);
}
