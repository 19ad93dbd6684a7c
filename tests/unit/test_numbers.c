/* Every f16 and bf16 value, and every boundary between two of them. */
#include "base/numbers.h"
#include "tests/support.h"

#include <math.h>

static const struct {
    qk_type type;
    unsigned infinity;
} types[] = {{QK_F16, 0x7c00}, {QK_BF16, 0x7f80}};

static double load(qk_type type, unsigned bits) {
    const uint16_t element = (uint16_t)bits;
    return qk_load_float(type, &element, 0);
}

static unsigned store(qk_type type, double value) {
    uint16_t element = 0;
    qk_store_float(type, &element, 0, value);
    return element;
}

static TEST(bf16_is_the_top_of_a_float) {
    for (uint32_t bits = 0; bits <= 0xffff; bits++) {
        const uint32_t word = bits << 16;
        const double got = load(QK_BF16, bits), expected = qk_load_float(QK_F32, &word, 0);
        assert_true(isnan(expected) ? isnan(got) : got == expected && !signbit(got) == !signbit(expected));
    }
}

/* Counts up from zero, in steps that double after each 1,024 normal values. */
static TEST(f16_values_rise_in_their_steps) {
    double expected = 0, step = 0x1p-24;
    for (unsigned bits = 0; bits < 0x7c00; bits++) {
        assert_true(load(QK_F16, bits) == expected && load(QK_F16, bits | 0x8000) == -expected);
        if (bits >= 2048 && bits % 1024 == 0) step *= 2;
        expected += step;
    }
    assert_true(load(QK_F16, 0x7bff) == 65504 && load(QK_F16, 0x7c00) == INFINITY);
    for (unsigned bits = 0x7c01; bits <= 0x7fff; bits++) assert_true(isnan(load(QK_F16, bits)));
}

static void expect_stored(qk_type type, double value, unsigned bits) {
    if (store(type, value) != bits || store(type, -value) != (bits | 0x8000))
        FAIL("%a became 0x%x in %s, not 0x%x", value, store(type, value), qk_type_name(type), bits);
}

/* The doubles beside each tie would round the wrong way if they went through a float first. */
static TEST(stores_round_once_to_even) {
    for (size_t i = 0; i < QK_COUNT_OF(types); i++) {
        const qk_type type = types[i].type;
        for (unsigned bits = 0; bits < types[i].infinity; bits++) {
            const double value = load(type, bits);
            const double gap =
                bits + 1 < types[i].infinity ? load(type, bits + 1) - value : value - load(type, bits - 1);
            const double tie = value + gap / 2;
            expect_stored(type, value, bits);
            expect_stored(type, nextafter(tie, 0), bits);
            expect_stored(type, tie, bits + bits % 2);
            expect_stored(type, nextafter(tie, INFINITY), bits + 1);
        }
        expect_stored(type, 1e-300, 0);
        expect_stored(type, 1e300, types[i].infinity);
        expect_stored(type, INFINITY, types[i].infinity);
        assert_true(isnan(load(type, store(type, NAN))));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(bf16_is_the_top_of_a_float),
                                       cmocka_unit_test(f16_values_rise_in_their_steps),
                                       cmocka_unit_test(stores_round_once_to_even)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
