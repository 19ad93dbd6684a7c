/* Where cache files live, and who may write them. Nothing here opens a file: closing a descriptor of a database
 * would drop the locks that SQLite holds on it in other threads. */
#ifndef QK_CACHE_FILES_H
#define QK_CACHE_FILES_H

#include "base/error.h"

#include <sys/stat.h>

enum { QK_CACHE_FILE_MODE = 0644, QK_CACHE_FOLDER_MODE = 0755 };

/* The first `length` characters of `path`, made absolute, then `suffix`. The caller frees the result. */
qk_status qk_path_resolve(const char *path, size_t length, const char *suffix, char **resolved);
/* The file in the XDG cache folder, or NULL if the environment names no such folder. */
qk_status qk_path_default(char **resolved);
qk_status qk_make_folders_above(const char *path);

/* Passes a regular file that only its owner may write. QK_ERR_NOT_FOUND if there is none. */
qk_status qk_check_cache_file(const char *path, struct stat *info);
/* SQLite replays a journal into the file beside it, so a journal must be as trustworthy as that file. */
qk_status qk_check_journals(const char *path, uid_t owner);

#endif
