/* A checkpoint's folder, and which of its files hold the weights. */
#ifndef QK_MODEL_FOLDER_H
#define QK_MODEL_FOLDER_H

#include "model/tensors.h"

#include <dirent.h>

typedef struct qk_folder {
    char *path;
    const char *chosen; /* the weights file that the caller named, or NULL; points into the caller's path */
    struct dirent **entries;
    int entry_count;
} qk_folder;

/* `path` is as for qk_model_open. Refuses containers that we cannot read. Close the folder after a failure too. */
qk_status qk_folder_open(const char *path, qk_folder *folder);
void qk_folder_close(qk_folder *folder);
bool qk_folder_has(const qk_folder *folder, const char *name);
qk_status qk_folder_read_tensors(const qk_folder *folder, qk_tensors *tensors);

#endif
