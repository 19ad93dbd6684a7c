/* Matrices on the device, of which the host looks at a few rows. Free each after a failure too. */
#ifndef QK_HARNESS_MATRIX_H
#define QK_HARNESS_MATRIX_H

#include "harness/guarded.h"
#include "harness/random.h"

typedef struct qk_matrix {
    qk_guarded buffer; /* bare on a simulator, and with no gap after the last row */
    qk_type type;
    int64_t rows, columns, stride;
} qk_matrix;

/* It starts as poison. With no rows or no columns its data is NULL. */
qk_status qk_matrix_create(const qk_gpu *gpu, qk_type type, int64_t rows, int64_t columns, int64_t stride,
                           qk_matrix *matrix);
void qk_matrix_free(const qk_gpu *gpu, qk_matrix *matrix);
qk_status qk_matrix_poison(const qk_gpu *gpu, const qk_matrix *matrix);
/* Fills it with numbers from `least` to `most`. A large one repeats after a prime number of rows. */
qk_status qk_matrix_randomise(const qk_gpu *gpu, const qk_matrix *matrix, double least, double most, qk_random *random);

/* One row with the gap after it, as the only row of an image. Free its bytes, after a failure too. */
qk_status qk_matrix_fetch_row(const qk_gpu *gpu, const qk_matrix *matrix, int64_t row, qk_image *image);
/* The same as numbers. A matrix without data leaves them alone. */
qk_status qk_matrix_read_row(const qk_gpu *gpu, const qk_matrix *matrix, int64_t row, double *values);
/* Demands the same bytes of two matrices of one shape. */
qk_status qk_judge_same(const qk_gpu *gpu, const qk_matrix *got, const qk_matrix *wanted, const char *what,
                        qk_verdict *verdict);

/* Number i of `count` rising indices below `total`, spread over it and with both its ends. */
int64_t qk_sample(int64_t i, int64_t count, int64_t total);

#endif
