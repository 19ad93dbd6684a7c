#include "model/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

qk_status qk_file_failure(const char *path, int error) {
    struct stat link;
    if (error == ENOENT && lstat(path, &link) == 0)
        return QK_MODEL_FAIL(QK_ERR_NOT_FOUND, "%s: a link to a missing file; was the download cut short?", path);
    const bool missing = error == ENOENT || error == ENOTDIR || error == ELOOP || error == ENAMETOOLONG;
    return QK_MODEL_FAIL(missing ? QK_ERR_NOT_FOUND : QK_ERR_IO, "%s: %s", path, strerror(error));
}

static qk_status map(int descriptor, qk_file *file) {
    struct stat about;
    if (fstat(descriptor, &about) != 0) return qk_file_failure(file->path, errno);
    if (!S_ISREG(about.st_mode)) return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: not a regular file", file->path);
    if (about.st_size == 0) return QK_OK;
    void *bytes = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED) return qk_file_failure(file->path, errno);
    file->bytes = bytes;
    file->size = (size_t)about.st_size;
    return QK_OK;
}

/* aria2 gives a file its whole size at once, and keeps one of its own beside it until the gaps are filled. */
static bool is_being_downloaded(const char *path) {
    char marker[PATH_MAX];
    return snprintf(marker, sizeof marker, "%s.aria2", path) < (int)sizeof marker && access(marker, F_OK) == 0;
}

qk_status qk_file_open(const char *folder, const char *name, qk_file *file) {
    char *path = NULL;
    *file = (qk_file){0};
    if (asprintf(&path, "%s%s%s", folder ? folder : "", folder ? "/" : "", name) < 0) return QK_MODEL_FAIL_MEMORY();
    file->path = path;
    if (is_being_downloaded(path))
        return QK_MODEL_FAIL(QK_ERR_TRUNCATED, "%s: its download has not finished, as %s.aria2 shows", path, path);
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return qk_file_failure(path, errno);
    const qk_status status = map(descriptor, file);
    close(descriptor);
    if (qk_file_starts_with(file, "version https://git-lfs"))
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: a Git LFS pointer, not the file itself; run `git lfs pull`", path);
    return status;
}

void qk_file_close(qk_file *file) {
    if (file->bytes) munmap((void *)file->bytes, file->size);
    free(file->path);
    *file = (qk_file){0};
}

bool qk_file_starts_with(const qk_file *file, const char *prefix) {
    return file->bytes && file->size >= strlen(prefix) && memcmp(file->bytes, prefix, strlen(prefix)) == 0;
}
