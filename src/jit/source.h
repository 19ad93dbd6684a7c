/* A kernel's name and text: a few named constants, followed by its files from kernel_src. */
#ifndef QK_JIT_SOURCE_H
#define QK_JIT_SOURCE_H

#include "plan/plan.h"

typedef enum qk_kernel_kind {
    QK_KERNEL_MATMUL,
    QK_KERNEL_FINISH, /* adds the parts of an mma launch that split K */
    QK_KERNEL_PACK,
    QK_KERNEL_UNPACK, /* also dequantises */
    QK_KERNEL_GATHER,
    QK_KERNEL_QUANTIZE_X,
    QK_KERNEL_QUANTIZE,
    QK_KERNEL_STANDALONE /* one that does not depend on a weight format */
} qk_kernel_kind;

/* Threads in a block of every kernel but the matmul. */
enum { QK_HELPER_THREADS = 256, QK_KERNEL_NAME_BYTES = 160 };

/* Becomes "#define QK_<name> <value>", and adds the mark and the value to the kernel's name. */
typedef struct qk_constant {
    const char *name, *mark;
    int value;
    bool is_type; /* the value is a qk_type */
} qk_constant;

enum { QK_MAX_CONSTANTS = 8 };

/* Its strings are literals. */
typedef struct qk_standalone {
    const char *name, *file;
    qk_constant constants[QK_MAX_CONSTANTS]; /* up to the first without a name */
    bool any_shared_bytes;                   /* a launch may take all of the target's */
} qk_standalone;

typedef struct qk_kernel_spec {
    qk_kernel_kind kind;
    qk_problem problem; /* N and K are arguments, so all layers of one format share their kernels */
    qk_tiling tiling;   /* for QK_KERNEL_MATMUL */
    qk_standalone standalone;
} qk_kernel_spec;

/* For one target, the name determines the text. */
void qk_kernel_name(const qk_kernel_spec *spec, char name[QK_KERNEL_NAME_BYTES]);
qk_status qk_kernel_source(const qk_kernel_spec *spec, const qk_target *target, char **source);
/* The text of a kernel from outside kernel_src, which may include files from there. */
qk_status qk_custom_source(const char *name, const char *body, char **source);

#endif
