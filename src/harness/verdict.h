/* Judges what a kernel left in memory. Needs no device. */
#ifndef QK_HARNESS_VERDICT_H
#define QK_HARNESS_VERDICT_H

#include "reference/product.h"

/* Start from all zeros, which is a pass. */
typedef struct qk_verdict {
    bool failed;
    char why[256];      /* the first fault */
    double worst_share; /* the largest error seen, as a share of its bound */
} qk_verdict;

QK_PRINTF(2, 3) void qk_verdict_fail(qk_verdict *verdict, const char *format, ...);

/* Fills guards, gaps between rows, outputs and workspaces before a launch. It is a NaN in every float type. */
enum { QK_POISON = 0xff };

/* The offset of the first byte that is not QK_POISON, or `count`. */
size_t qk_poison_length(const unsigned char *bytes, size_t count);

/* A host copy of an output, with the guards around it. */
typedef struct qk_image {
    unsigned char *bytes;
    size_t size;
    size_t start; /* of the first row */
    qk_type type;
    int64_t rows, columns, stride;
} qk_image;

unsigned char *qk_image_row(const qk_image *image, int64_t row);

/* Every element must be finite, and so written, and every other byte still QK_POISON. Any integer passes. */
void qk_judge_coverage(const qk_image *image, qk_verdict *verdict);
/* Only the other bytes. */
void qk_judge_gaps(const qk_image *image, qk_verdict *verdict);
/* A bound of 0 demands the same value. NaN fails unless it is expected, and poison always does. */
void qk_judge_element(const qk_image *image, int64_t row, int64_t column, qk_expected expected, qk_verdict *verdict);
/* What an element must be if `value` is rounded to `type` and nothing else is. */
qk_expected qk_expect_exactly(qk_type type, double value);

#endif
