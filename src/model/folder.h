/* A checkpoint's folder, and which of its files hold the weights. */
#ifndef QK_MODEL_FOLDER_H
#define QK_MODEL_FOLDER_H

#include "model/gguf.h"

#include <dirent.h>

typedef struct qk_folder {
    char *path;
    /* If the caller named a file, one of these points into the caller's path. */
    const char *chosen, *named_json;
    struct dirent **entries;
    int entry_count;
} qk_folder;

/* `path` is as for qk_model_open. Close the folder after a failure too. */
qk_status qk_folder_open(const char *path, qk_folder *folder);
void qk_folder_close(qk_folder *folder);
bool qk_folder_has(const qk_folder *folder, const char *name);

typedef enum qk_container { QK_CONTAINER_NONE, QK_CONTAINER_SAFETENSORS, QK_CONTAINER_GGUF } qk_container;

qk_container qk_folder_container(const qk_folder *folder);
/* Fails if the only weights, or the chosen ones, are a pickle. */
qk_status qk_folder_refuse_pickles(const qk_folder *folder);
/* In both, one shard stands for its whole model. */
qk_status qk_folder_read_safetensors(const qk_folder *folder, qk_tensors *tensors);
qk_status qk_folder_read_gguf(const qk_folder *folder, qk_tensors *tensors, qk_gguf *gguf);

#endif
