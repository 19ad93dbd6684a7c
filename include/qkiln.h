/* qkiln: y[M,N] = epilogue(x[M,K] * w[N,K]^T), for quantised w, on NVIDIA GPUs.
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

/* A weight is (value(code) - zero) * scale * global. docs/formats.md describes the known formats in these terms. */
typedef enum qk_type {
    QK_TYPE_DEFAULT = 0, /* where a field allows it: the activations' type, or QK_F16 for 8-bit activations */
    QK_F16 = 1,
    QK_BF16 = 2,
    QK_F32 = 3,
    QK_INT32 = 4,
    QK_E8M0 = 5,      /* 2^(byte - 127); 255 is NaN */
    QK_TYPE_NONE = 6, /* as a scale_type: no scales */

    QK_UINT1 = 17,
    QK_UINT2 = 18,
    QK_UINT3 = 19,
    QK_UINT4 = 20,
    QK_UINT5 = 21,
    QK_UINT6 = 22,
    QK_UINT7 = 23,
    QK_UINT8 = 24,

    QK_INT1 = 33, /* 2 * bit - 1 */
    QK_INT2 = 34, /* this and the next six are two's complement */
    QK_INT3 = 35,
    QK_INT4 = 36,
    QK_INT5 = 37,
    QK_INT6 = 38,
    QK_INT7 = 39,
    QK_INT8 = 40,
    QK_TERNARY = 41, /* two bits; code - 1 */

    QK_E4M3 = 48, /* no infinity; 0x7f and 0xff are NaN */
    QK_E5M2 = 49, /* the high byte of an fp16 */
    QK_E2M3 = 50, /* this and the next two have no infinity and no NaN */
    QK_E3M2 = 51,
    QK_E2M1 = 52,

    QK_LUT1 = 65, /* an index into qk_source.table */
    QK_LUT2 = 66,
    QK_LUT3 = 67,
    QK_LUT4 = 68,
    QK_LUT8 = 72,
    QK_NF4 = 80, /* this and the next are QK_LUT4 with the table built in */
    QK_IQ4_NL = 81
} qk_type;

/* Only codes of QK_UINT* and of QK_INT2 to QK_INT8 can have zeros. */
typedef enum qk_zeros {
    QK_ZEROS_NONE = 0,     /* w = code * scale */
    QK_ZEROS_CONSTANT = 1, /* w = (code - zero) * scale, with one zero for the layer */
    QK_ZEROS_INT = 2,      /* the same, with a zero of the codes' type beside each scale */
    QK_ZEROS_FLOAT = 3,    /* the same, with a zero of the scales' type, which is f16, bf16 or f32 */
    QK_ZEROS_OFFSET = 4    /* w = code * scale - zero, with a zero of the scales' type: those three, or two-level */
} qk_zeros;

/* The fp32 scales that multiply 8-bit activations. */
typedef enum qk_x_scales {
    QK_X_SCALES_NONE = 0,
    QK_X_SCALES_TENSOR = 1, /* [1] */
    QK_X_SCALES_TOKEN = 2,  /* [M] */
    QK_X_SCALES_BLOCK = 3   /* [M, ceil(K/128)] */
} qk_x_scales;

/* A gated op's weight holds N/2 gate rows and then N/2 up rows, and y = f(gate) * up has N/2 channels. */
typedef enum qk_gate {
    QK_GATE_NONE = 0,
    QK_GATE_SILU = 1,
    QK_GATE_GELU = 2,      /* with erf */
    QK_GATE_GELU_TANH = 3, /* its approximation by tanh */
    /* gpt-oss's: y = g * sigmoid(1.702 * g) * (u + 1), where g is min(gate, 7) and u is up, clamped to +-7 */
    QK_GATE_CLAMPED = 4
} qk_gate;

typedef enum qk_backend {
    QK_BACKEND_DEFAULT = 0, /* at each M, the faster of the loops that the target has */
    QK_BACKEND_WGMMA = 1,   /* Hopper only */
    QK_BACKEND_MMA = 2      /* every target */
} qk_backend;

/* As a group size: one scale for each output channel. */
#define QK_WHOLE_ROW (-1)
/* As group_channels: all of them. With QK_WHOLE_ROW, that is one scale for the tensor. */
#define QK_ALL_CHANNELS (-1)
#define QK_MAX_GLOBAL_SCALES 8

/* A token's output has the same bits whatever M is and wherever its row sits. Costs some speed. */
#define QK_OP_BATCH_INVARIANT 0x1U
/* Add runs of 64 products in fp16 before they join the fp32 sums, which doubles the tensor rate of consumer cards.
 * Needs fp16 activations, and selects QK_BACKEND_MMA. */
#define QK_OP_F16_ACCUMULATE 0x2U

/* qk_source.g_idx gives each input channel's group. Launches then need a workspace, into which x is gathered. */
#define QK_OP_ACT_ORDER 0x4U
/* Gate and up rows alternate, gate first. So does the bias. */
#define QK_OP_GATE_INTERLEAVED 0x8U
/* The table of QK_LUT1 to QK_LUT4 gives two weights, at an even k and the next, for their two codes. */
#define QK_OP_PAIR_TABLE 0x10U

typedef struct qk_op_desc {
    size_t size;
    int64_t n;          /* rows of the weight, at least 1 */
    int64_t k;          /* input channels, a multiple of 8 */
    qk_type weight;     /* any type of 1 to 8 bits but QK_E8M0 */
    qk_type activation; /* QK_F16, QK_BF16, QK_INT8 or QK_E4M3 */
    int64_t group_size; /* weights along K that share a scale: 16, 32, 64, a multiple of 128 or QK_WHOLE_ROW */
    qk_zeros zeros;
    int32_t zero; /* for QK_ZEROS_CONSTANT */
    /* QK_F16, QK_BF16, QK_F32, QK_E4M3, QK_E8M0 or QK_TYPE_NONE. Or two-level, with qk_source.super_scales:
     * QK_UINT4, QK_UINT6, QK_INT6 or QK_INT8 as in GGUF's K-quants, or QK_LUT8 as in bitsandbytes. */
    qk_type scale_type;
    qk_type output;    /* QK_F16, QK_BF16, QK_F32; or QK_INT32 for int8 activations with no scales of any kind */
    qk_type bias_type; /* QK_F16, QK_BF16 or QK_F32 */
    qk_backend backend;
    uint64_t flags;         /* QK_OP_* */
    int64_t group_channels; /* rows that share a scale and a zero: 1, 128 for block FP8, or QK_ALL_CHANNELS */
    /* For QK_OP_ACT_ORDER: the groups that g_idx may name, which for a shard of K are more than it fills.
     * QK_AUTO: K / group_size, rounded up. */
    int64_t group_count;
    int64_t global_scales; /* parts along N that each have an fp32 scale; 0 for none */
    qk_x_scales x_scales;
    qk_gate gate;
    int64_t experts; /* 0 for one weight matrix; else see qkiln_experts.h */
} qk_op_desc;

/* Groups of 128. Unsigned codes get a constant zero of half their range, such as 8 for QK_UINT4. */
static inline qk_op_desc qk_op_desc_for(int64_t n, int64_t k, qk_type weight, qk_type activation) {
    qk_op_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.size = sizeof desc;
    desc.n = n;
    desc.k = k;
    desc.weight = weight;
    desc.activation = activation;
    desc.group_size = 128;
    if (weight >= QK_UINT1 && weight <= QK_UINT8) {
        desc.zeros = QK_ZEROS_CONSTANT;
        desc.zero = 1 << (weight - QK_UINT1);
    }
    desc.group_channels = 1;
    desc.group_count = QK_AUTO;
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

/* How a checkpoint stores a layer. All tensors are row-major. b is the codes' width, G the number of groups, and R is
 * N / group_channels, rounded up. In a stream, element i is bits [i*b, i*b + b), lowest first, and words(L) is the
 * 32-bit words that a stream of L takes. Float zeros and offsets are always shaped like the scales. */
typedef enum qk_layout {
    /* codes uint8 [N,K], one to a byte, of which the low b bits count; scales [R,G], likewise a byte each if they are
     * narrower; integer zeros uint8 [R,G] */
    QK_LAYOUT_PLAIN = 0,
    /* codes int32 [words(K),N], each column a stream; scales [G,R]; integer zeros int32 [G,words(R)], each row a
     * stream of (zero - 1) mod 2^b */
    QK_LAYOUT_GPTQ = 1,
    /* the same, with zeros stored as they are. Also MLC's q4f16_0 */
    QK_LAYOUT_GPTQ_V2 = 2,
    QK_LAYOUT_COLUMNS = 2,
    /* the same, with 1 subtracted from all the zeros of a word at once, as GPTQModel writes version 1; b is 2, 4 or 8
     */
    QK_LAYOUT_GPTQ_BORROW = 3,
    /* b is 4: codes int32 [K,words(N)]; scales [G,R]; integer zeros int32 [G,words(R)]; nibbles in AWQ's order */
    QK_LAYOUT_AWQ = 4,
    /* codes uint8 [N,K*b/8], each row a stream; scales [R,G]; integer zeros uint8 [G,ceil(R*b/8)], each row a stream.
     * BitBLAS, MLC's q4f16_1, NVFP4 and MXFP4 */
    QK_LAYOUT_ROWS = 5,
    /* codes int32 [N,words(K)], each row a stream; scales [R,G]; integer zeros int32 [words(R),G], each column a
     * stream */
    QK_LAYOUT_COMPRESSED_TENSORS = 6,
    /* the same before its version 0.18: a word holds 32/b elements, rounded down, and none straddles two */
    QK_LAYOUT_COMPRESSED_TENSORS_PADDED = 7,
    /* b is 4: as QK_LAYOUT_ROWS with the even k in the high nibble, and no integer zeros */
    QK_LAYOUT_BITSANDBYTES = 8,

    /* GGUF blocks, which hold scales and zeros too: only `codes` is read. 64 plus ggml's number for the type. The op
     * must have the format that qk_op_desc_set_gguf gives. */
    QK_LAYOUT_GGUF_Q4_0 = 66,
    QK_LAYOUT_GGUF_Q4_1 = 67,
    QK_LAYOUT_GGUF_Q5_0 = 70,
    QK_LAYOUT_GGUF_Q5_1 = 71,
    QK_LAYOUT_GGUF_Q8_0 = 72,
    QK_LAYOUT_GGUF_Q2_K = 74,
    QK_LAYOUT_GGUF_Q3_K = 75,
    QK_LAYOUT_GGUF_Q4_K = 76,
    QK_LAYOUT_GGUF_Q5_K = 77,
    QK_LAYOUT_GGUF_Q6_K = 78,
    QK_LAYOUT_GGUF_IQ4_NL = 84,
    QK_LAYOUT_GGUF_IQ4_XS = 87,
    QK_LAYOUT_GGUF_MXFP4 = 103
} qk_layout;

/* Sets the weight, group_size, group_channels, zeros, zero and scale_type of a GGUF block type. */
QK_API qk_status qk_op_desc_set_gguf(qk_op_desc *desc, qk_layout layout);

/* Each device tensor is aligned to its element, and read only where the op has it. */
typedef struct qk_source {
    size_t size;
    qk_layout layout;
    const void *codes;  /* device */
    const void *scales; /* device; of the op's scale_type */
    const void *zeros;  /* device */
    /* Device, fp32. [2^b]; for QK_OP_PAIR_TABLE [2^b,2^b,2], by the first code and then the second. */
    const void *table;
    /* Device. For an integer scale_type: fp16 [N,ceil(K/256)], which multiplies the scales of 256 of K.
     * For QK_LUT8: fp32 [ceil(N*G/256)], and the scale with index i = n*G + g is, rounding each step to fp32,
     * scale_table[scales[i]] * super_scales[i/256] + scale_offset. */
    const void *super_scales;
    const void *super_zeros;   /* device; multiplies integer offsets as super_scales does the scales */
    const void *scale_table;   /* device, fp32 [256] */
    double scale_offset;       /* taken as fp32 */
    const void *global_scales; /* device, fp32, one for each part */
    const int64_t *part_rows;  /* host: the rows in each of those parts; NULL for equal parts */
    /* Host, [K]; no group may have more than group_size members. Without act-order: NULL, or k / group_size. */
    const int32_t *g_idx;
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
/* Expands `packed` (device) into `dense` (device, [N,K]): each weight rounded to fp32, and from there to `type`, which
 * is QK_F16, QK_BF16 or QK_F32. */
QK_API qk_status qk_dequantize(qk_op *op, const void *packed, qk_type type, void *dense, qk_stream stream);
/* The reverse of qk_pack, without loss. It WRITES the device tensors of `plain`, a QK_LAYOUT_PLAIN source, skipping
 * those that are NULL. It reads part_rows. scale_offset and g_idx are not given back, and nor are the scales of a
 * group that g_idx leaves empty. */
QK_API qk_status qk_unpack(qk_op *op, const void *packed, const qk_source *plain, qk_stream stream);
/* Rounds `dense` (device, [N,K] of QK_F16, QK_BF16 or QK_F32) to the op's format. It WRITES the codes, scales, zeros,
 * super_scales, super_zeros and global_scales of `plain`, a QK_LAYOUT_PLAIN source that can then be packed, and reads
 * its other fields. It refuses QK_OP_ACT_ORDER and QK_OP_PAIR_TABLE. Its kernel is not among those that are prepared
 * or warmed. */
QK_API qk_status qk_quantize(qk_op *op, const void *dense, qk_type type, const qk_source *plain, qk_stream stream);

/* ---- Multiplying ---- */

/* From Hopper on, a launch starts to read its weights while earlier kernels of the stream still run. That is safe
 * after qk_pack and after a copy. Set this flag if a kernel of yours has just written the packed buffer. */
#define QK_ARGS_NO_OVERLAP 0x1U

/* y = gate(scalar * x * w^T + bias) + residual, in fp32 with one rounding. QK_INT32 output takes none of those. */
typedef struct qk_args {
    size_t size;
    int64_t m;           /* tokens; 0 is a success that does nothing */
    const void *x;       /* device, [M,K]; its start and its row stride are multiples of 16 bytes */
    const void *weights; /* device, from qk_pack */
    void *y;             /* device, [M,N], or [M,N/2] if gated; must not overlap x */
    int64_t x_stride;    /* elements from row to row; QK_AUTO: K, rounded up to 16 bytes */
    int64_t y_stride;    /* QK_AUTO: the width of y */
    const void *bias;    /* device, [N]; or NULL */
    /* Device, 16-byte aligned, uninitialised, and not shared with a launch that may run at the same time. Or NULL,
     * which QK_OP_ACT_ORDER refuses, and which elsewhere slows narrow layers if qk_workspace_size is not 0. */
    void *workspace;
    size_t workspace_bytes;
    uint64_t flags;          /* QK_ARGS_* */
    const void *x_scales;    /* device, fp32; as the op's x_scales says */
    const void *residual;    /* device, of y's type and shape, and it may be y itself; or NULL */
    int64_t residual_stride; /* QK_AUTO: y_stride */
    double scalar;           /* taken as fp32 */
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
    args.residual_stride = QK_AUTO;
    args.scalar = 1;
    return args;
}

/* Bytes of workspace that cover every M up to max_m, tuned or not; 0 where none is used. */
QK_API size_t qk_workspace_size(const qk_op *op, int64_t max_m);
/* Launches and returns. Once its kernel is loaded it takes no lock, allocates nothing and can be captured. */
QK_API qk_status qk_matmul(qk_op *op, const qk_args *args, qk_stream stream);

/* Rounds 16-bit activations to those of an op with int8 or e4m3 activations, and clamps them to +-127 or +-448.
 * Where scales are written, a token or block that holds NaN or infinity gets a scale of NaN and codes of 0. Elsewhere
 * infinity is clamped, and NaN stays NaN in e4m3 and becomes 0 in int8. */
typedef struct qk_quantize_x_args {
    size_t size;
    int64_t m;
    const void *x; /* device, [M,K]; its start and its row stride are multiples of 16 bytes */
    void *codes;   /* device, [M,K]; likewise. Each row is padded with zeros to a multiple of 16 */
    /* Device, fp32, as the op's x_scales says. It is written, as the largest magnitude over 127 or 448; but a scale for
     * the tensor is read, as one token must not affect another. */
    void *scales;
    qk_type type;         /* of x: QK_F16 or QK_BF16 */
    int64_t x_stride;     /* QK_AUTO: K */
    int64_t codes_stride; /* QK_AUTO: K, rounded up to 16 */
    uint64_t flags;       /* QK_ARGS_* */
} qk_quantize_x_args;

static inline qk_quantize_x_args qk_quantize_x_args_for(int64_t m, const void *x, qk_type type, void *codes,
                                                        void *scales) {
    qk_quantize_x_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.m = m;
    args.x = x;
    args.codes = codes;
    args.scales = scales;
    args.type = type;
    args.x_stride = QK_AUTO;
    args.codes_stride = QK_AUTO;
    return args;
}

QK_API qk_status qk_quantize_x(qk_op *op, const qk_quantize_x_args *args, qk_stream stream);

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
