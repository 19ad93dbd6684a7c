/* The device model's 8-bit products and conversions. */
#include "rig.h"

#include "base/numbers.h"

#include <math.h>

enum { BYTE_DEPTH = 2 * DEPTH, TENSOR_DEPTH = BYTE_DEPTH - 8, E4M3_ONE = 0x38, E4M3_LARGEST = 0x7e };

static double e4m3_value(unsigned code) {
    const int exponent = (int)(code >> 3 & 15), fraction = (int)(code & 7);
    return (code & 0x80 ? -1 : 1) * (exponent ? ldexp(8 + fraction, exponent - 10) : ldexp(fraction, -9));
}

static uint8_t operands[ROWS + COLUMNS][BYTE_DEPTH];
static float sums[ROWS][COLUMNS];

static void multiply(enum program program, bool e4m3) {
    launch self = launch_of(program, NO_MISTAKE);
    self.arguments.e4m3 = e4m3;
    map_b(&self, 1, TENSOR_DEPTH, COLUMNS);
    OK(cuMemcpyHtoD(rig.in, operands, sizeof operands));
    OK(finish(&self));
    OK(cuMemcpyDtoH(sums, rig.out, sizeof sums));
}

static double exact_sum(int row, int column, int depth, bool e4m3) {
    double sum = 0;
    for (int k = 0; k < depth; k++) {
        const uint8_t a = operands[row][k], b = operands[ROWS + column][k];
        sum += e4m3 ? e4m3_value(a) * e4m3_value(b) : (int8_t)a * (int8_t)b;
    }
    return sum;
}

/* e4m3 keeps to magnitudes of 1, 1.5, 2 and 3, whose sums fit its bits. */
static void small_products_are_exact(void **state) {
    (void)state;
    uint32_t random = 1;
    for (int e4m3 = 0; e4m3 < 2; e4m3++) {
        for (int i = 0; i < (ROWS + COLUMNS) * BYTE_DEPTH; i++) {
            random = random * 1664525U + 1013904223U;
            operands[i / BYTE_DEPTH][i % BYTE_DEPTH] =
                (uint8_t)(e4m3 ? E4M3_ONE + (random >> 24 & 0x8c) : random >> 24);
        }
        for (enum program program = BYTE_MMA; program <= BYTE_WGMMA; program++) {
            multiply(program, e4m3);
            const int depth = program == BYTE_MMA ? BYTE_DEPTH : TENSOR_DEPTH;
            for (int i = 0; i < ROWS * COLUMNS; i++)
                assert_true(sums[i / COLUMNS][i % COLUMNS] == exact_sum(i / COLUMNS, i % COLUMNS, depth, e4m3));
        }
    }
}

/* Beside 128 * 64 a product of 1 is the last that counts, and beside 128 * 128 it is lost. */
static void e4m3_sums_keep_13_bits(void **state) {
    (void)state;
    memset(operands, E4M3_ONE, sizeof operands);
    operands[0][0] = E4M3_ONE + 6 * 8;
    operands[1][0] = operands[ROWS][0] = E4M3_ONE + 7 * 8;
    multiply(BYTE_WGMMA, true);
    assert_true(sums[0][0] == 128 * 64 + TENSOR_DEPTH - 1);
    assert_true(sums[1][0] == 128 * 128);
}

/* Each code's value, and what lies just below, at and just above the midpoint to the next. */
static void conversions_round_to_nearest_even_and_saturate(void **state) {
    (void)state;
    enum { CASES = 128 * 4 };
    float values[CASES];
    uint32_t results[CASES][4];
    for (unsigned i = 0; i < CASES; i++) {
        const float value = (float)e4m3_value(i / 4),
                    middle = (value + (i / 4 < 127 ? (float)e4m3_value(i / 4 + 1) : 1e6F)) / 2;
        values[i] = (float[]){value, nextafterf(middle, 0), middle, nextafterf(middle, INFINITY)}[i % 4];
    }
    OK(cuMemcpyHtoD(rig.in, values, sizeof values));
    launch self = launch_of(CONVERT, NO_MISTAKE);
    self.config.gridDimX = CASES / WORDS;
    OK(finish(&self));
    OK(cuMemcpyDtoH(results, rig.out, sizeof results));
    for (unsigned i = 0; i < CASES; i++) {
        const unsigned nearest = i / 4 + (i % 4 == 2 ? i / 4 % 2 : i % 4 == 3);
        const unsigned code = nearest < E4M3_LARGEST ? nearest : E4M3_LARGEST;
        assert_int_equal(results[i][0], code * 0x101 + 0x8000);
        assert_true(qk_load_float(QK_F16, &results[i][1], 0) == e4m3_value(code));
        assert_true(qk_load_float(QK_F16, &results[i][1], 1) == -e4m3_value(code));
        assert_memory_equal(&results[i][2], &values[i ^ 5], sizeof(float));
    }
}

int run_byte_tests(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(small_products_are_exact),
                                       cmocka_unit_test(e4m3_sums_keep_13_bits),
                                       cmocka_unit_test(conversions_round_to_nearest_even_and_saturate)};
    return cmocka_run_group_tests_name("bytes", tests, open_rig, close_rig);
}
