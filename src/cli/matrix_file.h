/* Writes one matrix as a safetensors file. */
#ifndef QK_CLI_MATRIX_FILE_H
#define QK_CLI_MATRIX_FILE_H

#include "base/numbers.h"

typedef struct qk_cli_matrix {
    const char *name;
    qk_type type; /* QK_F16, QK_BF16 or QK_F32 */
    int64_t rows, columns;
    void *data;
} qk_cli_matrix;

static inline size_t qk_cli_matrix_bytes(const qk_cli_matrix *matrix) {
    return (size_t)matrix->rows * (size_t)matrix->columns * qk_type_bytes(matrix->type);
}

/* Allocates its data, which the caller frees. */
qk_status qk_cli_matrix_allocate(qk_cli_matrix *matrix);
/* The file appears whole or not at all. A pipe or a device is written in place. */
qk_status qk_cli_matrix_write(const qk_cli_matrix *matrix, const char *path);

#endif
