/* Files mapped into memory, and the JSON in them. */
#ifndef QK_MODEL_FILE_H
#define QK_MODEL_FILE_H

#include "model/failure.h"

#include <jansson.h>
#include <stdbool.h>

typedef struct qk_file {
    char *path;
    const char *bytes; /* NULL for an empty file */
    size_t size;
} qk_file;

/* `folder` may be NULL. Refuses a Git LFS pointer or an unfinished download. Close it after a failure too. */
qk_status qk_file_open(const char *folder, const char *name, qk_file *file);
void qk_file_close(qk_file *file);
bool qk_file_starts_with(const qk_file *file, const char *prefix);
/* The failure for a path that gave this errno. */
qk_status qk_file_failure(const char *path, int error);

/* Parses a JSON object within the limits of qkiln_model.h, with jansson's flags. It allows a byte-order mark, and
 * reads Python's NaN and Infinity as null. `path` is for messages. */
qk_status qk_json_parse(const char *path, const char *text, size_t size, size_t flags, json_t **object);
/* The same for a whole file, with every number as a real, since Python's integers have no bound. */
qk_status qk_json_load(const char *folder, const char *name, json_t **object);

static inline bool qk_ends_with(const char *text, const char *suffix) {
    const size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

#endif
