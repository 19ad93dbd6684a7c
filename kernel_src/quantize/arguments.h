/* What the host and the quantising kernels must agree on. It is read as C and as CUDA C++. */
#pragma once

enum {
    QK_X_CHUNK = 8,          /* activations in a 16-byte load */
    QK_X_THREAD_CHUNKS = 2,  /* unless a token has one scale; one each would leave too few loads in flight */
    QK_X_SCRATCH_BYTES = 128 /* of shared memory: a word for each warp */
};

typedef struct qk_quantize_x_arguments {
    const char *x;
    char *codes, *scales;
    long long x_row_bytes, codes_row_bytes;
    int type, k;
    int row_blocks; /* blocks of threads that share a token */
    int scale_for_tensor, scale_for_token, scale_for_block;
} qk_quantize_x_arguments;

/* qk_quantize's launches. Until the last of them, the first 8 codes of each group hold the range of its weights. */
typedef enum qk_quantize_pass {
    QK_PASS_RANGES,
    QK_PASS_GLOBAL_SCALES, /* from ranges of whole rows */
    QK_PASS_SUPER_SCALES,
    QK_PASS_SCALES, /* and zeros */
    QK_PASS_CODES
} qk_quantize_pass;

enum { QK_SUPER_SPAN = 256 }; /* the weights under a K-quant's super-scale, or the lut8 scales under theirs */

typedef struct qk_quantize_arguments {
    const char *dense, *scale_table;
    const char *table; /* NULL: builtin_table */
    char *codes, *scales, *zeros, *super_scales, *super_zeros, *global_scales;
    long long items; /* that this pass writes */
    qk_quantize_pass pass;
    int team; /* lanes that share an item: a power of two, up to 32 */
    int dense_type, weight_type, scale_type;
    int constant_zero, integer_zeros, float_zeros, offsets;
    int n, k, group_size, groups, group_channels;
    int parts, part_ends[8];
    float scale_offset, builtin_table[16];
} qk_quantize_arguments;
