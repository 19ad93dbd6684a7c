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

enum { QK_MAX_ROW_PARTS = 8 }; /* parts along N that have a global scale */

/* The regions of a packed buffer, in order; layout.cuh describes them. */
typedef struct qk_packed_weights {
    const char *tiles, *factors, *rows, *table, *second_level, *order; /* `factors` and `order` may be NULL */
    int n_tiles, k_tiles;
    int n, k;               /* under act-order, K as it is packed: sorted, with each group padded */
    int group_size, groups; /* likewise */
    int gate_rows;          /* N / 2 where gate rows stand before up rows in the checkpoint, else 0 */
    int group_channels;
} qk_packed_weights;

typedef struct qk_output {
    char *y;
    const char *bias, *residual;
    long long row_bytes, residual_row_bytes;
    int m, n; /* N counts the weight's rows, of which a gate makes half as many channels */
    int gate_rows;
    int bias_type;
    int plain; /* there is no residual, and two adjacent channels can be stored as one */
} qk_output;

/* How the rows of x and y are shared among experts. */
typedef struct qk_expert_rows {
    const char *bounds; /* int32: E + 1 offsets; or for a padded batch E counts, or NULL if all its rows count */
    int experts;
    int padded_rows; /* of each expert in a padded batch, where M is E times this; else 0 */
    int settled;     /* the kernel that wrote the bounds ends before this one can start */
} qk_expert_rows;

/* For n below 2^31, n / value is n * multiplier >> shift. A real division would hold up every block's first load. */
typedef struct qk_divisor {
    unsigned value, multiplier, shift;
} qk_divisor;

/* Blocks are numbered by rank, then token tile within a band, then channels, then band. A band's token tiles run
 * together, and so find the weights in L2. With experts there are as many token tiles as any routing can need.
 * Those from `last_band` on are mostly short or empty, so each is a band of its own, and the empty ones come last.
 * Whole places have no ranks. Where the later ones are halved, the half counts after the rank. */
typedef struct qk_grid_order {
    qk_divisor split; /* consecutive blocks that share K */
    qk_divisor band_tiles, last_band_tiles, band_places;
    qk_divisor columns; /* of blocks */
    unsigned last_band;
    unsigned places;            /* each is a tile of y, with all of its K or a part; some blocks take several */
    unsigned whole_places : 31; /* the first places, each of which has all of K: none, all, or some whole waves */
    unsigned halves : 1;        /* 1 if each later place also has only half a tile's channels, else 0 */
    int tile_tokens;            /* without experts; for the wgmma loop an even share of M, which it loads sooner */
} qk_grid_order;

enum { QK_LEAST_TURN_TOKENS = 192 };      /* with fewer, a warpgroup cannot keep the tensor cores busy alone */
enum { QK_MOST_PREFETCHING_TOKENS = 32 }; /* higher tiles are not limited by memory */
enum { QK_LEAST_PREFETCHED_BITS = 3 };    /* narrower codes come faster than they are decoded */

/* The wgmma loop's teams, over all blocks, cut the weights into streams: runs of tiles that follow each other in
 * memory. Before anything else a block asks L2 for the heads of a few, which need not be its own. */
typedef struct qk_heads {
    unsigned count, of_a_block;
    unsigned spacing; /* in tiles, times 2^16 */
    unsigned bytes;
} qk_heads;

/* When a launch loads, and how it overlaps its neighbours. It changes no result. */
typedef struct qk_pace {
    qk_heads heads;
    int stages;       /* of the wgmma loop's ring; it may use fewer than it has room for */
    int early_blocks; /* the first blocks, which may start before earlier kernels end */
    /* In the wgmma loop such a block loads so many steps of weights before it waits, and brings more into L2. */
    int early_steps, prefetched_tiles;
    int window_bytes; /* of those, that are on their way at once for each 64 channels; a multiple of 16 */
    int eighths;      /* of that loop's steps have been asked for when the next kernel may start */
} qk_pace;

typedef struct qk_matmul_arguments {
    QK_ALIGNED(64) unsigned long long x_map[16]; /* the wgmma loop's view of x: a CUtensorMap */
    const char *x;                               /* the mma loop's */
    long long x_row_bytes;
    const float *x_scales;
    qk_packed_weights weights;
    qk_output output;
    char *partial_sums; /* [split][M][64 * n_tiles], where the mma loop splits K across blocks */
    qk_expert_rows expert_rows;
    long long expert_bytes, expert_bias_bytes; /* from one expert's packed weights, and its bias, to the next's */
    float scalar;
    int x_scale_stride; /* from token to token */
    qk_grid_order order;
    int m;            /* all rows, as output.m becomes the end of a block's */
    int box_tokens;   /* rows that one copy of x_map brings */
    int by_couriers;  /* y is stored that way, if the kernel has them */
    qk_divisor teams; /* of the wgmma loop */
    qk_pace pace;
} qk_matmul_arguments;

/* A qk_source, which qk_pack reads and qk_unpack writes. A tensor that the op lacks is NULL. */
typedef struct qk_tensors {
    char *codes, *scales, *zeros, *table, *super_scales, *super_zeros, *scale_table, *global_scales;
    int layout;
    int k, groups, group_channels;
    int pair_table;
    int part_ends[QK_MAX_ROW_PARTS];
} qk_tensors;

typedef struct qk_pack_arguments {
    qk_packed_weights weights;
    qk_tensors source;
    long long words; /* of the buffer to write, from its start */
    float scale_offset;
    float builtin_table[16];
} qk_pack_arguments;

typedef struct qk_unpack_arguments {
    qk_packed_weights weights;
    qk_tensors plain;
    char *dense; /* if it is given, the weights are expanded into it instead */
    int dense_type, constant_zero;
} qk_unpack_arguments;

enum { QK_GATHER_CHUNKS = 2 }; /* of 16 bytes, that a thread moves at once */

typedef struct qk_gather_arguments {
    const char *x, *order;
    char *gathered;
    long long x_row_bytes;
    int k, packed_k;
    int row_blocks;             /* blocks that share a token */
    int staged;                 /* the token's row goes through shared memory */
    qk_expert_rows expert_rows; /* each expert has its own order */
    long long expert_bytes;
    int m;
} qk_gather_arguments;
