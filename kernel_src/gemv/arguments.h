/* What the host and the dense GEMV must agree on. It is read as C and as CUDA C++. */
#pragma once

enum {
    QK_GEMV_THREADS = 256,
    QK_GEMV_RESIDENT_BLOCKS = 4, /* where an SM has the shared memory */
    QK_GEMV_TILE = 8,            /* a thread's step is 8 outputs by 8 of K: 16 bytes from each of 8 rows */
    QK_GEMV_MAX_SPLIT = 8,
    QK_GEMV_TILES_BYTES = QK_GEMV_THREADS * QK_GEMV_TILE * 16,
    /* After the tiles: for each output, a sum from each block of the cluster; and a barrier. */
    QK_GEMV_SHARED_BYTES = QK_GEMV_TILES_BYTES + QK_GEMV_MAX_SPLIT * QK_GEMV_THREADS * 4 + 16
};

/* A row of N elements for each entry of the batch, or for each matrix. */
typedef struct qk_gemv_rows {
    const char *start; /* NULL if there are none */
    long long stride;
    int type;
} qk_gemv_rows;

typedef struct qk_gemv_arguments {
    const char *matrix, *x, *indices;
    char *y;
    long long row_bytes, matrix_bytes, x_bytes, y_stride;
    qk_gemv_rows bias, residual, mask;
    int n, k, batch, matrix_count, output;
    int x_aligned;    /* every x starts on 16 bytes */
    int k_lanes_log2; /* a block's threads along K; the others lie along N */
    int split_log2;   /* blocks in a cluster, which share K */
    int n_blocks;
    float scalar, lower_clamp;
} qk_gemv_arguments;
