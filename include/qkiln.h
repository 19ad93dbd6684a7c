/* qkiln: y[M,N] = x[M,K] * w[N,K]^T + bias, for quantised w, on NVIDIA GPUs.
 *
 * A context holds compiled kernels. An op describes one layer shape and holds no weights. The caller owns all
 * device memory. Any number of threads may share a context and its ops; only destroying one must be exclusive.
 *
 * Pointers are host memory unless their comment says "device". Structs start with their size so that they can
 * grow: always start from the inline function that stands below each. */
#ifndef QKILN_H
#define QKILN_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define QK_VERSION_MAJOR 0
#define QK_VERSION_MINOR 1
#define QK_VERSION_PATCH 0

#if defined(__GNUC__)
#define QK_API __attribute__((visibility("default")))
#else
#define QK_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum qk_status {
    QK_OK = 0,

    /* The call was wrong. Nothing was launched. */
    QK_ERR_NULL_POINTER = 10,
    QK_ERR_MISALIGNED = 11,  /* a pointer or a row stride */
    QK_ERR_SIZE = 12,        /* a size, stride or value out of its range */
    QK_ERR_OVERFLOW = 13,    /* a size too large to address */
    QK_ERR_ENUM = 14,        /* an unknown enum value, flag or name */
    QK_ERR_STRUCT_SIZE = 15, /* a struct not made by its inline function, or from a newer header */
    QK_ERR_UNSUPPORTED = 16, /* a valid request that this version or this target cannot run */
    QK_ERR_WORKSPACE = 17,   /* a workspace smaller than qk_workspace_size */

    /* Kernels. */
    QK_ERR_NO_COMPILER = 20, /* a kernel is not cached and NVRTC cannot be loaded */
    QK_ERR_COMPILE = 21,     /* the message holds NVRTC's log */
    QK_ERR_NOT_CACHED = 22,  /* QK_MISS_REFUSE met a kernel that is not cached */

    /* The GPU. */
    QK_ERR_NO_DRIVER = 30,
    QK_ERR_NO_DEVICE = 31,     /* no GPU, one older than sm_80, or a context made with a target */
    QK_ERR_WRONG_CONTEXT = 32, /* no CUDA context is current, or another one than at qk_context_create */
    QK_ERR_DRIVER = 33,        /* a driver call failed */
    QK_ERR_DEVICE_LOST = 34,   /* a sticky CUDA error, perhaps from another's kernel: restart the process */
    QK_ERR_FORKED = 35,        /* the context was made before a fork, which CUDA does not survive */

    /* The host. */
    QK_ERR_OUT_OF_MEMORY = 40,
    QK_ERR_IO = 41,
    QK_ERR_TRUNCATED = 42, /* a file ends before its contents do */
    QK_ERR_MALFORMED = 43, /* a file's contents are not valid */
    QK_ERR_NOT_FOUND = 44  /* no such file, layer or tensor */
} qk_status;

/* Why this thread's last failed call failed, with the offending value. Valid until its next qkiln call. */
QK_API const char *qk_last_error(void);
/* The enumerator's name, such as "QK_ERR_SIZE". */
QK_API const char *qk_status_name(qk_status status);
/* The library's version, such as "0.1.0". */
QK_API const char *qk_version(void);

/* ---- Contexts ---- */

typedef struct qk_context qk_context;
typedef struct CUstream_st *qk_stream; /* a CUstream or a cudaStream_t */

/* In a size or a stride: let the library work it out. */
#define QK_AUTO (-1)

/* What a launch does when its kernel is neither loaded nor cached. qk_op_prepare always compiles. */
typedef enum qk_miss_policy {
    QK_MISS_DEFAULT = 0,   /* QKILN_ON_MISS, else QK_MISS_COMPILE */
    QK_MISS_COMPILE = 1,   /* compile it now */
    QK_MISS_REFUSE = 2,    /* return QK_ERR_NOT_CACHED */
    QK_MISS_BACKGROUND = 3 /* compile it on another thread, and meanwhile use a loaded kernel of the op, if any */
} qk_miss_policy;

typedef enum qk_log_level { QK_LOG_WARNING = 1, QK_LOG_INFO = 2, QK_LOG_DEBUG = 3 } qk_log_level;
/* Called from any thread, the library's own too. It must not call qkiln. */
typedef void (*qk_log_fn)(void *user, qk_log_level level, const char *message);

typedef struct qk_context_desc {
    size_t size;
    /* NULL: run on the CUDA context that is current. Else an architecture such as "sm_90a": the context then needs
     * no GPU, and can only compile. */
    const char *target;
    /* The writable cache file. NULL: QKILN_CACHE, else qkiln/kernels.db in the XDG cache folder. "": none. */
    const char *cache_path;
    /* Cache files that are only read, separated by colons. NULL: QKILN_CACHE_READONLY. */
    const char *readonly_cache_paths;
    /* A cap on the kernels in the writable file. QK_AUTO: QKILN_CACHE_MAX_MB, else 1 GiB. */
    int64_t cache_max_bytes;
    /* A folder that gets the source and cubin of each kernel used. NULL: QKILN_DUMP, else none. */
    const char *dump_path;
    /* NULL: silence, unless QKILN_LOG names a level to print on standard error. */
    qk_log_fn log;
    void *log_user;
    qk_log_level log_level; /* the most detailed level that `log` gets */
    qk_miss_policy on_miss;
} qk_context_desc;

static inline qk_context_desc qk_context_desc_default(void) {
    qk_context_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.size = sizeof desc;
    desc.cache_max_bytes = QK_AUTO;
    desc.log_level = QK_LOG_WARNING;
    return desc;
}

/* desc may be NULL for the defaults. Its strings are copied. */
QK_API qk_status qk_context_create(const qk_context_desc *desc, qk_context **context);
/* Destroy its ops first, and let their launches and graphs finish. NULL is allowed. */
QK_API void qk_context_destroy(qk_context *context);
/* The architecture that its kernels are compiled for, such as "sm_90a". */
QK_API const char *qk_context_target(const qk_context *context);

typedef enum qk_counter {
    QK_COUNTER_CACHE_HITS = 0, /* kernels read from a cache file */
    QK_COUNTER_COMPILES = 1,
    QK_COUNTER_COMPILE_MICROSECONDS = 2,
    QK_COUNTER_LATE_COMPILES = 3,     /* compiles that a launch asked for, and not qk_op_prepare or a warm-up */
    QK_COUNTER_LATE_LOADS = 4,        /* loads that a launch asked for; each waits for the GPU to drain */
    QK_COUNTER_STAND_IN_LAUNCHES = 5, /* launches that another kernel served during a background compile */
    QK_COUNTER_FAILED_STORES = 6      /* kernels that were compiled but could not be written to the cache file */
} qk_counter;

QK_API qk_status qk_context_counter(const qk_context *context, qk_counter counter, int64_t *value);

/* ---- Ops ---- */

typedef struct qk_op qk_op;

typedef enum qk_type {
    QK_TYPE_DEFAULT = 0, /* where a field allows it: the activations' type */
    QK_F16 = 1,
    QK_BF16 = 2,
    QK_F32 = 3,
    QK_UINT4 = 20
} qk_type;

typedef enum qk_zeros {
    QK_ZEROS_NONE = 0,     /* w = code * scale */
    QK_ZEROS_CONSTANT = 1, /* w = (code - zero) * scale, with one zero for the layer */
    QK_ZEROS_INT = 2       /* the same, with an integer zero beside each scale */
} qk_zeros;

typedef enum qk_backend {
    QK_BACKEND_DEFAULT = 0, /* the fastest that the target has */
    QK_BACKEND_WGMMA = 1,   /* Hopper only */
    QK_BACKEND_MMA = 2      /* every target */
} qk_backend;

/* As a group size: one scale for each output channel. */
#define QK_WHOLE_ROW (-1)

/* A token's output has the same bits whatever M is and wherever its row sits. Costs some speed. */
#define QK_OP_BATCH_INVARIANT 0x1U
/* Add runs of 64 products in fp16 before they join the fp32 sums, which doubles the tensor rate of consumer cards.
 * Needs fp16 activations, and selects QK_BACKEND_MMA. */
#define QK_OP_F16_ACCUMULATE 0x2U

typedef struct qk_op_desc {
    size_t size;
    int64_t n;          /* output channels, at least 1 */
    int64_t k;          /* input channels, a multiple of 8 */
    qk_type weight;     /* QK_UINT4 */
    qk_type activation; /* QK_F16 or QK_BF16 */
    int64_t group_size; /* weights along K that share a scale: 32, 64, a multiple of 128 or QK_WHOLE_ROW */
    qk_zeros zeros;
    int32_t zero;       /* for QK_ZEROS_CONSTANT */
    qk_type scale_type; /* QK_F16 or QK_BF16 */
    qk_type output;     /* QK_F16, QK_BF16 or QK_F32 */
    qk_type bias_type;  /* QK_F16, QK_BF16 or QK_F32 */
    qk_backend backend;
    uint64_t flags; /* QK_OP_* */
} qk_op_desc;

/* Groups of 128 and a constant zero of 8. Scales, output and bias take the activations' type. */
static inline qk_op_desc qk_op_desc_for(int64_t n, int64_t k, qk_type weight, qk_type activation) {
    qk_op_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.size = sizeof desc;
    desc.n = n;
    desc.k = k;
    desc.weight = weight;
    desc.activation = activation;
    desc.group_size = 128;
    desc.zeros = QK_ZEROS_CONSTANT;
    desc.zero = 8;
    return desc;
}

/* Refuses here what cannot run. Compiles nothing. */
QK_API qk_status qk_op_create(qk_context *context, const qk_op_desc *desc, qk_op **op);
/* NULL is allowed. Kernels belong to the context, so launches and graphs may outlive the op. */
QK_API void qk_op_destroy(qk_op *op);
/* Compiles in parallel, and loads, every kernel that the op needs for packing and for up to max_m tokens. A context
 * without a GPU only compiles. */
QK_API qk_status qk_op_prepare(qk_op *op, int64_t max_m);

/* ---- Weights ---- */

/* How a checkpoint stores a layer. G is the number of groups, K / group_size rounded up. All are row-major. */
typedef enum qk_layout {
    /* codes uint8 [N,K], one to a byte, of which the low bits count; scales [N,G]; zeros uint8 [N,G] */
    QK_LAYOUT_PLAIN = 0,
    /* codes int32 [K/8,N]; scales [G,N]; zeros int32 [G,ceil(N/8)], each stored as (zero - 1) mod 16 */
    QK_LAYOUT_GPTQ = 1,
    /* the same, with zeros stored as they are */
    QK_LAYOUT_GPTQ_V2 = 2,
    /* the same, with 0x11111111 subtracted from each word of zeros, as GPTQModel writes version 1 */
    QK_LAYOUT_GPTQ_BORROW = 3,
    /* codes int32 [K,ceil(N/8)]; scales [G,N]; zeros int32 [G,ceil(N/8)]; nibbles in AWQ's order */
    QK_LAYOUT_AWQ = 4
} qk_layout;

typedef struct qk_source {
    size_t size;
    qk_layout layout;
    const void *codes;  /* device; like the next two, aligned to its element */
    const void *scales; /* device; of the op's scale_type */
    const void *zeros;  /* device; read only for QK_ZEROS_INT */
} qk_source;

static inline qk_source qk_source_for(qk_layout layout, const void *codes, const void *scales, const void *zeros) {
    qk_source source;
    memset(&source, 0, sizeof source);
    source.size = sizeof source;
    source.layout = layout;
    source.codes = codes;
    source.scales = scales;
    source.zeros = zeros;
    return source;
}

/* Bytes of a packed layer; 0 for NULL. The packed layout is private and may change with the version: never store it. */
QK_API size_t qk_packed_size(const qk_op *op);
/* Ops with equal ids can share a packed buffer; 0 for NULL. */
QK_API uint64_t qk_packed_layout_id(const qk_op *op);
/* Reorders a layer into `packed` (device, 16-byte aligned). Packing into it again keeps captured graphs valid. */
QK_API qk_status qk_pack(qk_op *op, const qk_source *source, void *packed, qk_stream stream);
/* Expands `packed` (device) into `dense` (device, [N,K]) as QK_F16, QK_BF16 or QK_F32, rounding each weight once. */
QK_API qk_status qk_dequantize(qk_op *op, const void *packed, qk_type type, void *dense, qk_stream stream);

/* ---- Multiplying ---- */

/* From Hopper on, a launch starts to read its weights while earlier kernels of the stream still run. That is safe
 * after qk_pack and after a copy. Set this flag if a kernel of yours has just written the packed buffer. */
#define QK_ARGS_NO_OVERLAP 0x1U

typedef struct qk_args {
    size_t size;
    int64_t m;           /* tokens; 0 is a success that does nothing */
    const void *x;       /* device, [M,K]; its start and its row stride are multiples of 16 bytes */
    const void *weights; /* device, from qk_pack */
    void *y;             /* device, [M,N]; must not overlap x */
    int64_t x_stride;    /* elements from row to row; QK_AUTO: K */
    int64_t y_stride;    /* QK_AUTO: N */
    const void *bias;    /* device, [N]; or NULL */
    /* Device, 16-byte aligned, uninitialised, and not shared with a launch that may run at the same time. Or NULL,
     * which slows narrow layers where qk_workspace_size is not 0. */
    void *workspace;
    size_t workspace_bytes;
    uint64_t flags; /* QK_ARGS_* */
} qk_args;

static inline qk_args qk_args_for(int64_t m, const void *x, const void *weights, void *y) {
    qk_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.m = m;
    args.x = x;
    args.weights = weights;
    args.y = y;
    args.x_stride = QK_AUTO;
    args.y_stride = QK_AUTO;
    return args;
}

/* Bytes of workspace that cover every M up to max_m, tuned or not; 0 where none is used. */
QK_API size_t qk_workspace_size(const qk_op *op, int64_t max_m);
/* Launches and returns. Once its kernel is loaded it takes no lock, allocates nothing and can be captured. */
QK_API qk_status qk_matmul(qk_op *op, const qk_args *args, qk_stream stream);

/* ---- An op's kernels, for warm-up tools ---- */

/* The list depends on the op and the architecture, never on the card. 0 for NULL. */
QK_API int qk_op_kernel_count(const qk_op *op);
/* The name that a profiler shows. For one target, equal names mean the same kernel. NULL for a bad index. */
QK_API const char *qk_op_kernel_name(const qk_op *op, int index);
/* 1 if packing, or some M from min_m to max_m, may launch this kernel on some card of the architecture; else 0. */
QK_API int qk_op_kernel_serves(const qk_op *op, int index, int64_t min_m, int64_t max_m);
/* The whole CUDA source. Release it with qk_free. */
QK_API qk_status qk_op_kernel_source(const qk_op *op, int index, char **source);
/* Sets *cached to 1 if a cache file holds the kernel, else to 0. Compiles nothing. */
QK_API qk_status qk_op_kernel_cached(qk_op *op, int index, int *cached);
/* Compiles the kernel into the cache unless it is there, without loading it. */
QK_API qk_status qk_op_kernel_compile(qk_op *op, int index);
QK_API void qk_free(void *memory);

#ifdef __cplusplus
}
#endif
#endif
