/* What the host and the kernels must agree on. It is read as C and as CUDA C++. */
#pragma once

#ifdef __cplusplus
#define QK_ALIGNED(bytes) alignas(bytes)
#else
#define QK_ALIGNED(bytes) _Alignas(bytes)
#endif

/* Packed weights are tiles, [N / 64][K / 128], of four strips each. A strip is what one warp multiplies at a time. */
enum { QK_TILE_N = 64, QK_TILE_K = 128, QK_STRIP_N = 16, QK_TILE_STRIPS = 4 };

enum { QK_MAX_PARTS = 8 }; /* blocks, or warps of a block, that share K */

typedef struct qk_packed_weights {
    const char *bytes;
    int n_tiles, k_tiles;
} qk_packed_weights;

typedef struct qk_output {
    char *y;
    const char *bias;
    long long row_bytes;
    int m, n;
    int bias_type;
    int pairs_aligned; /* two adjacent channels can be stored as one */
} qk_output;

typedef struct qk_matmul_arguments {
    QK_ALIGNED(64) unsigned long long x_map[16]; /* the wgmma loop's view of x: a CUtensorMap */
    const char *x;                               /* the mma loop's */
    long long x_row_bytes;
    qk_packed_weights weights;
    qk_output output;
    float *partial_sums; /* [split][M][64 * n_tiles], where the mma loop splits K across blocks */
    int k;
    int split;   /* consecutive blocks that share K */
    int stages;  /* of the wgmma loop's ring */
    int m_group; /* token tiles that run together, so that they find the weights in L2 */
    int overlap; /* the launch may start before earlier kernels end */
} qk_matmul_arguments;

typedef struct qk_pack_arguments {
    const char *codes, *scales, *zeros;
    char *packed;
    long long words; /* of `packed` to write */
    int layout;
    int n, k, n_tiles, k_tiles;
    int group_size, groups;
} qk_pack_arguments;

typedef struct qk_dequantize_arguments {
    qk_packed_weights weights;
    char *dense;
    int type, n, k;
} qk_dequantize_arguments;
