#include "reference/values.h"

#include "base/numbers.h"

#include <math.h>

static const float nf4[16] = {-1.0F,          -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
                              -0.0910500363F, 0.0F,          0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,
                              0.440709829F,   0.562617004F,  0.722956836F,  1.0F};
static const int iq4_nl[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

static double finite_float(uint32_t bits, int exponent_bits, int mantissa_bits) {
    const int bias = (1 << (exponent_bits - 1)) - 1, exponent = (int)(bits >> mantissa_bits) % (1 << exponent_bits);
    const uint32_t one = 1U << mantissa_bits, fraction = bits % one;
    const double magnitude =
        exponent ? ldexp(one + fraction, exponent - bias - mantissa_bits) : ldexp(fraction, 1 - bias - mantissa_bits);
    return bits >> (exponent_bits + mantissa_bits) ? -magnitude : magnitude;
}

double qk_value_of(qk_type type, uint32_t bits) {
    if (qk_type_is_wide_float(type)) return qk_load_float(type, &bits, 0);
    const int width = qk_type_bits(type);
    if (width < 32) bits %= 1U << width;
    if (qk_type_is_signed(type) || type == QK_INT32) return bits >> (width - 1) ? bits - ldexp(1, width) : bits;
    switch (type) {
    case QK_TYPE_NONE: return 1;
    case QK_INT1: return 2.0 * bits - 1;
    case QK_TERNARY: return bits - 1.0;
    case QK_E8M0: return bits == 255 ? NAN : ldexp(1, (int)bits - 127);
    case QK_E4M3: return bits % 128 == 127 ? NAN : finite_float(bits, 4, 3);
    case QK_E5M2: return qk_load_float(QK_F16, &(uint16_t){(uint16_t)(bits << 8)}, 0);
    case QK_E2M3: return finite_float(bits, 2, 3);
    case QK_E3M2: return finite_float(bits, 3, 2);
    case QK_E2M1: return finite_float(bits, 2, 1);
    case QK_NF4: return nf4[bits];
    case QK_IQ4_NL: return iq4_nl[bits];
    default: return bits;
    }
}

double qk_load_value(qk_type type, const void *array, size_t index) {
    if (qk_type_is_wide_float(type)) return qk_load_float(type, array, index);
    uint32_t bits = 0;
    const size_t bytes = qk_type_bytes(type);
    if (bytes) memcpy(&bits, (const char *)array + index * bytes, bytes);
    return qk_value_of(type, bits);
}

/* The leading one, and any carry from rounding, add into the exponent field. */
static uint32_t nearest_e4m3(double value) {
    const double magnitude = fmin(fabs(value), 448);
    const int exponent = ilogb(fmax(magnitude, 0x1p-6));
    return (signbit(value) ? 128U : 0U) + (uint32_t)(8 * (exponent + 6) + rint(ldexp(magnitude, 3 - exponent)));
}

uint32_t qk_nearest_bits(qk_type type, double value) {
    uint32_t nearest = 0;
    if (qk_type_is_wide_float(type)) {
        qk_store_float(type, &nearest, 0, value);
        return nearest;
    }
    if (type == QK_E4M3) return nearest_e4m3(value);
    if (qk_type_is_signed(type) || type == QK_INT32) {
        const int64_t half = INT64_C(1) << (qk_type_bits(type) - 1);
        return (uint32_t)(llrint(fmax((double)-half, fmin((double)(half - 1), value))) & (2 * half - 1));
    }
    double least = INFINITY;
    for (uint32_t bits = 0, count = 1U << qk_type_bits(type); bits < count && least > 0; bits++) {
        const double distance = fabs(qk_value_of(type, bits) - value);
        if (!(distance < least)) continue;
        least = distance;
        nearest = bits;
    }
    return nearest;
}

void qk_store_value(qk_type type, void *array, size_t index, double value) {
    const uint32_t bits = qk_nearest_bits(type, value);
    memcpy((char *)array + index * qk_type_bytes(type), &bits, qk_type_bytes(type));
}
