/* What the host and the kernels around an expert layer must agree on. It is read as C and as CUDA C++.
 *
 * A choice is one token's pick of one expert. Choices are numbered as their ids are stored, and a choice's place is
 * the number of those that sort before it: by expert, and then by number. Skipped ones sort last. */
#pragma once

enum {
    QK_FEW_CHOICES = 1024,  /* up to here each warp counts for itself, which is quicker than two more launches */
    QK_CHUNK_CHOICES = 256, /* beyond it a block sorts this many, and a second launch joins the chunks */
    QK_PIECE_BYTES = 2048,  /* of a row, for one warp to copy */
    QK_ROW_THREADS = 128    /* in a block that moves rows: few, so that one token's work spreads over several SMs */
};

typedef struct qk_router_weights {
    const char *values; /* NULL for ones */
    int type;
} qk_router_weights;

typedef struct qk_group_arguments {
    const char *ids, *map;
    int id_bytes, map_size;
    int choices, experts;
    char *offsets, *places;

    int chunks;   /* 0 for few choices, which need none of the next three */
    char *sorted; /* [choices]: the expert times QK_CHUNK_CHOICES, plus the place within the chunk */
    char *below;  /* [experts + 1][chunks]: the chunk's choices of lower experts */
    char *shifts; /* [experts][chunks]: from a place within the chunk to the final one */

    const char *x, *x_scales;
    char *rows, *row_scales;
    long long x_row_bytes, rows_row_bytes;
    long long bytes; /* to copy of each row: a multiple of 8, or 0 */
    int pieces;      /* warps that share a choice */
    int x_type, scale_count;
    int row_choices; /* that share a row of x */
    qk_router_weights weights;
} qk_group_arguments;

typedef struct qk_combine_arguments {
    const char *rows, *places, *residual;
    char *y;
    long long rows_row_bytes, y_row_bytes, residual_row_bytes;
    qk_router_weights weights;
    float scalar;
    int top_k, row_count;
    int wide;       /* a thread makes 16 bytes of y, and not one element */
    int row_parts;  /* threads that share a token */
    int row_blocks; /* and their blocks */
} qk_combine_arguments;
