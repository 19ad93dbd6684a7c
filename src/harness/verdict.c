#include "harness/verdict.h"

#include "base/numbers.h"
#include "reference/values.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

void qk_verdict_fail(qk_verdict *verdict, const char *format, ...) {
    if (verdict->failed) return;
    verdict->failed = true;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(verdict->why, sizeof verdict->why, format, arguments);
    va_end(arguments);
}

size_t qk_poison_length(const unsigned char *bytes, size_t count) {
    size_t length = 0;
    while (length < count && bytes[length] == QK_POISON) length++;
    return length;
}

unsigned char *qk_image_row(const qk_image *image, int64_t row) {
    return image->bytes + image->start + (size_t)(row * image->stride) * qk_type_bytes(image->type);
}

/* The exponent fields of eight bytes of elements. */
static uint64_t exponent_mask(qk_type type) {
    if (type == QK_F16) return UINT64_C(0x7c007c007c007c00);
    return type == QK_BF16 ? UINT64_C(0x7f807f807f807f80) : UINT64_C(0x7f8000007f800000);
}

/* Eight bytes at a time, as an output can hold a hundred million elements: one more than an exponent of all ones
 * carries into the sign's place. */
static size_t finite_bytes(qk_type type, const unsigned char *bytes, size_t count) {
    const uint64_t exponents = exponent_mask(type), ones = exponents & ~(exponents << 1);
    size_t at = 0;
    for (; at + sizeof(uint64_t) <= count; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, sizeof word);
        if (((word & exponents) + ones) & ~exponents) break;
    }
    while (at < count && isfinite(qk_load_float(type, bytes + at, 0))) at += qk_type_bytes(type);
    return at;
}

void qk_judge_gaps(const qk_image *image, qk_verdict *verdict) {
    const size_t before = image->rows ? image->start : image->size, clean = qk_poison_length(image->bytes, before);
    if (clean < before) qk_verdict_fail(verdict, "guard byte %zu of %zu before the output was written", clean, before);
    for (int64_t row = 0; row < image->rows && !verdict->failed; row++) {
        const unsigned char *end = qk_image_row(image, row) + (size_t)image->columns * qk_type_bytes(image->type);
        const unsigned char *next = row + 1 < image->rows ? qk_image_row(image, row + 1) : image->bytes + image->size;
        const size_t untouched = qk_poison_length(end, (size_t)(next - end));
        if (end + untouched < next)
            qk_verdict_fail(verdict, "guard byte %zu after row %" PRId64 " of the output was written", untouched, row);
    }
}

static bool is_poison(const qk_image *image, int64_t row, int64_t column) {
    const size_t element = qk_type_bytes(image->type);
    return qk_poison_length(qk_image_row(image, row) + (size_t)column * element, element) == element;
}

void qk_judge_coverage(const qk_image *image, qk_verdict *verdict) {
    const size_t element = qk_type_bytes(image->type), row_bytes = (size_t)image->columns * element;
    for (int64_t row = 0; row < image->rows && image->type != QK_INT32 && !verdict->failed; row++) {
        const int64_t finite = (int64_t)(finite_bytes(image->type, qk_image_row(image, row), row_bytes) / element);
        if (finite < image->columns)
            qk_verdict_fail(verdict, "output [%" PRId64 ",%" PRId64 "] %s", row, finite,
                            is_poison(image, row, finite) ? "was not written" : "is not finite");
    }
    qk_judge_gaps(image, verdict);
}

void qk_judge_element(const qk_image *image, int64_t row, int64_t column, qk_expected expected, qk_verdict *verdict) {
    const double got = qk_load_value(image->type, qk_image_row(image, row), (size_t)column);
    const double error = fabs(got - expected.value);
    if (got == expected.value || (isnan(got) && isnan(expected.value) && !is_poison(image, row, column))) return;
    if (isfinite(error) && error <= expected.bound) {
        if (error > verdict->worst_share * expected.bound) verdict->worst_share = error / expected.bound;
        return;
    }
    qk_verdict_fail(verdict, "output [%" PRId64 ",%" PRId64 "] is %.9g, but must be within %.3g of %.9g", row, column,
                    got, expected.bound, expected.value);
}

qk_expected qk_expect_exactly(qk_type type, double value) { return (qk_expected){qk_round_to(type, value), 0}; }
