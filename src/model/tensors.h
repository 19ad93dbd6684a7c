/* The tensors of a checkpoint's files, by name, whatever the container. */
#ifndef QK_MODEL_TENSORS_H
#define QK_MODEL_TENSORS_H

#include "model/file.h"

typedef struct qk_tensor {
    char *name;
    const char *path; /* of its file */
    char dtype[16];   /* as its container spells it */
    int rank;
    int64_t shape[QK_MODEL_MAX_DIMENSIONS];
    const void *data; /* may be unaligned */
    size_t bytes;
    qk_layout blocks; /* for a GGUF type that kernels take; else 0 */
    bool claimed;     /* by a layer */
} qk_tensor;

/* Start from all zeros. */
typedef struct qk_tensors {
    qk_file *files;
    size_t file_count;
    qk_tensor *items;
    size_t count;
} qk_tensors;

/* Maps one more file, which is good until the next. `folder` may be NULL. */
qk_status qk_tensors_map(qk_tensors *tensors, const char *folder, const char *name, const qk_file **file);
/* Makes room for a file's tensors, within the limit. */
qk_status qk_tensors_reserve(qk_tensors *tensors, const char *path, uint64_t more);
/* Adds the tensors of a file that outlives them. */
qk_status qk_tensors_read_safetensors(qk_tensors *tensors, const qk_file *file);
/* Maps a safetensors file and adds its tensors. `folder` may be NULL. */
qk_status qk_tensors_add_safetensors(qk_tensors *tensors, const char *folder, const char *name);
/* Call once all files are added, before any look-up. Refuses a name that comes twice. */
qk_status qk_tensors_finish(qk_tensors *tensors);
void qk_tensors_free(qk_tensors *tensors);

/* The tensor whose name is the two parts joined, or NULL. */
qk_tensor *qk_tensors_find(const qk_tensors *tensors, const char *prefix, const char *suffix);

static inline bool qk_tensor_is(const qk_tensor *tensor, const char *dtype) {
    return strcmp(tensor->dtype, dtype) == 0;
}
/* The failure for a tensor that ends past its file. */
qk_status qk_tensor_truncated(const qk_tensor *tensor, const qk_file *file, uint64_t end);

/* QK_F16, QK_BF16 or QK_F32; QK_TYPE_DEFAULT for any other. */
qk_type qk_tensor_float_type(const qk_tensor *tensor);

/* Such as "I32 [32, 256]". */
typedef struct qk_tensor_text {
    char chars[24 + 22 * QK_MODEL_MAX_DIMENSIONS];
} qk_tensor_text;

qk_tensor_text qk_tensor_describe(const qk_tensor *tensor);

#endif
