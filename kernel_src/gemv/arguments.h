/* What the host and the dense GEMV must agree on. It is read as C and as CUDA C++. */
#pragma once

enum {
    QK_GEMV_THREADS = 256,
    QK_GEMV_RESIDENT_BLOCKS = 3,
    QK_GEMV_TILE = 8, /* a thread's step is 8 outputs by 8 of K: 16 bytes from each of 8 rows */
    QK_GEMV_MAX_SPLIT = 8,
    /* For each output, a sum from each warp and from each block of the cluster; and a barrier. */
    QK_GEMV_SHARED_BYTES = (QK_GEMV_THREADS / 32 + QK_GEMV_MAX_SPLIT) * QK_GEMV_THREADS * 4 + 16
};

/* A row of N elements for each entry of the batch, or for each matrix. */
typedef struct qk_gemv_rows {
    const char *start; /* NULL if there are none */
    long long stride;
    int type;
} qk_gemv_rows;

/* Keeps memory busy between two launches. It changes no result. */
typedef struct qk_gemv_pace {
    int early_blocks, early_steps; /* the first blocks prefetch their first steps while earlier kernels end */
    int closing_steps;             /* the next kernel may start when each block has so many left; at least 1 */
    int tail_steps;                /* the last steps each prefetch the next, so that blocks which lag catch up */
} qk_gemv_pace;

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
    qk_gemv_pace pace;
    float scalar, lower_clamp;
} qk_gemv_arguments;
