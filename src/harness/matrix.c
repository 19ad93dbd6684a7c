#include "harness/matrix.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "reference/values.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MANY_ELEMENTS = 1 << 20, PERIOD = 61 };

static size_t row_pitch(const qk_matrix *matrix) { return (size_t)matrix->stride * qk_type_bytes(matrix->type); }

qk_status qk_matrix_create(const qk_gpu *gpu, qk_type type, int64_t rows, int64_t columns, int64_t stride,
                           qk_matrix *matrix) {
    *matrix = (qk_matrix){.type = type, .rows = rows, .columns = columns, .stride = stride};
    const size_t elements = rows && columns ? (size_t)((rows - 1) * stride + columns) : 0;
    return qk_guarded_create(gpu, elements * qk_type_bytes(type), gpu->simulated, &matrix->buffer);
}

void qk_matrix_free(const qk_gpu *gpu, qk_matrix *matrix) {
    qk_guarded_free(gpu, &matrix->buffer);
    *matrix = (qk_matrix){0};
}

qk_status qk_matrix_poison(const qk_gpu *gpu, const qk_matrix *matrix) {
    return qk_gpu_fill(gpu, matrix->buffer.data, QK_POISON, matrix->buffer.bytes);
}

qk_status qk_matrix_randomise(const qk_gpu *gpu, const qk_matrix *matrix, double least, double most,
                              qk_random *random) {
    const qk_guarded *buffer = &matrix->buffer;
    if (!buffer->data) return QK_OK;
    const int64_t rows = matrix->rows * matrix->columns > MANY_ELEMENTS ? qk_min(matrix->rows, PERIOD) : matrix->rows;
    const size_t period = (size_t)rows * row_pitch(matrix);
    void *host = malloc(period);
    if (!host) return QK_FAIL_MEMORY();
    memset(host, QK_POISON, period);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < matrix->columns; i++)
            qk_store_value(matrix->type, host, (size_t)(row * matrix->stride + i),
                           least + (most - least) * (1 + qk_random_real(random)) / 2);
    const qk_status status = qk_gpu_upload(gpu, buffer->data, host, period < buffer->bytes ? period : buffer->bytes);
    free(host);
    return status == QK_OK ? qk_gpu_repeat(gpu, buffer->data, period, buffer->bytes) : status;
}

qk_status qk_matrix_fetch_row(const qk_gpu *gpu, const qk_matrix *matrix, int64_t row, qk_image *image) {
    const size_t start = (size_t)row * row_pitch(matrix);
    const size_t size = row + 1 < matrix->rows ? row_pitch(matrix) : matrix->buffer.bytes - start;
    *image = (qk_image){malloc(size), size, 0, matrix->type, 1, matrix->columns, matrix->stride};
    if (!image->bytes) return QK_FAIL_MEMORY();
    return qk_gpu_download(gpu, image->bytes, matrix->buffer.data + start, size);
}

qk_status qk_matrix_read_row(const qk_gpu *gpu, const qk_matrix *matrix, int64_t row, double *values) {
    if (!matrix->buffer.data) return QK_OK;
    qk_image image;
    const qk_status status = qk_matrix_fetch_row(gpu, matrix, row, &image);
    for (int64_t i = 0; i < matrix->columns && status == QK_OK; i++)
        values[i] = qk_load_value(matrix->type, image.bytes, (size_t)i);
    free(image.bytes);
    return status;
}

qk_status qk_judge_same(const qk_gpu *gpu, const qk_matrix *got, const qk_matrix *wanted, const char *what,
                        qk_verdict *verdict) {
    const size_t bytes = got->buffer.bytes;
    unsigned char *both = malloc(2 * bytes + 1);
    if (!both) return QK_FAIL_MEMORY();
    qk_status status = qk_gpu_download(gpu, both, got->buffer.data, bytes);
    if (status == QK_OK) status = qk_gpu_download(gpu, both + bytes, wanted->buffer.data, bytes);
    if (status == QK_OK && memcmp(both, both + bytes, bytes) != 0) {
        size_t at = 0;
        while (both[at] == both[bytes + at]) at++;
        at /= qk_type_bytes(got->type);
        qk_verdict_fail(verdict, "%s: [%" PRId64 ",%" PRId64 "] is %.9g, not %.9g", what, (int64_t)at / got->stride,
                        (int64_t)at % got->stride, qk_load_value(got->type, both, at),
                        qk_load_value(got->type, both + bytes, at));
    }
    free(both);
    return status;
}

int64_t qk_sample(int64_t i, int64_t count, int64_t total) {
    if (i == 0 || i == count - 1) return i ? total - 1 : 0;
    qk_random random = {(uint64_t)i};
    return qk_random_between(&random, i * total / count, (i + 1) * total / count - 1);
}
