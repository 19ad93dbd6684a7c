#include "cache/files.h"

#include "base/text.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum { WRITABLE_BY_OTHERS = S_IWGRP | S_IWOTH };

static qk_status system_failure(const char *action, const char *path) {
    char reason[128];
    return QK_FAIL(QK_ERR_IO, "cannot %s %s: %s", action, path, strerror_r(errno, reason, sizeof reason));
}

qk_status qk_path_resolve(const char *path, size_t length, const char *suffix, char **resolved) {
    qk_text text = {0};
    /* The prefix also keeps SQLite from giving a meaning to "file:..." and ":memory:". */
    if (path[0] != '/') {
        char folder[PATH_MAX];
        qk_text_printf(&text, "%s/", getcwd(folder, sizeof folder) ? folder : ".");
    }
    qk_text_append(&text, path, length);
    qk_text_append(&text, suffix, strlen(suffix));
    return qk_text_finish(&text, resolved);
}

qk_status qk_path_default(char **resolved) {
    const char *folder = qk_environment("XDG_CACHE_HOME");
    /* The XDG specification has a relative one ignored. */
    if (folder && folder[0] == '/') return qk_path_resolve(folder, strlen(folder), "/qkiln/kernels.db", resolved);
    folder = qk_environment("HOME");
    if (folder) return qk_path_resolve(folder, strlen(folder), "/.cache/qkiln/kernels.db", resolved);
    *resolved = NULL;
    return QK_OK;
}

static qk_status make_folder(const char *path) {
    if (access(path, F_OK) == 0) return QK_OK;
    if (mkdir(path, QK_CACHE_FOLDER_MODE) != 0)
        return errno == EEXIST ? QK_OK : system_failure("make the cache folder", path);
    (void)chmod(path, QK_CACHE_FOLDER_MODE); /* undoes the umask, where the file system has modes */
    return QK_OK;
}

qk_status qk_make_folders_above(const char *path) {
    char folder[PATH_MAX];
    const size_t length = strlen(path);
    if (length >= sizeof folder) return QK_FAIL(QK_ERR_IO, "a cache path of %zu bytes is too long: %s", length, path);
    memcpy(folder, path, length + 1);
    for (char *slash = strchr(folder + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        QK_TRY(make_folder(folder));
        *slash = '/';
    }
    return QK_OK;
}

qk_status qk_check_cache_file(const char *path, struct stat *info) {
    if (stat(path, info) != 0) {
        if (errno == ENOENT) return QK_FAIL(QK_ERR_NOT_FOUND, "the cache file %s does not exist", path);
        return system_failure("reach the cache file", path);
    }
    if (!S_ISREG(info->st_mode)) return QK_FAIL(QK_ERR_IO, "the cache file %s is not a regular file", path);
    if (info->st_mode & WRITABLE_BY_OTHERS)
        return QK_FAIL(QK_ERR_IO,
                       "the cache file %s is not trusted: it holds code, and its mode %04o lets others than its owner "
                       "write it (chmod 644 if you trust it)",
                       path, info->st_mode & ALLPERMS);
    /* SQLite takes a file of one byte for an empty one, and would overwrite it. */
    if (info->st_size == 1) return QK_FAIL(QK_ERR_MALFORMED, "%s is not a qkiln cache: it is 1 byte long", path);
    return QK_OK;
}

qk_status qk_check_journals(const char *path, uid_t owner) {
    static const char *const suffixes[] = {"-journal", "-wal"};
    for (size_t i = 0; i < QK_COUNT_OF(suffixes); i++) {
        char journal[PATH_MAX];
        struct stat info;
        (void)snprintf(journal, sizeof journal, "%s%s", path, suffixes[i]);
        if (stat(journal, &info) != 0) continue;
        const bool owned = info.st_uid == owner || info.st_uid == 0;
        if (!owned || !S_ISREG(info.st_mode) || (info.st_mode & WRITABLE_BY_OTHERS))
            return QK_FAIL(QK_ERR_IO, "the cache file %s is not trusted: others than its owner can write %s", path,
                           journal);
    }
    return QK_OK;
}
