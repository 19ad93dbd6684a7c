#include "cli/matrix_file.h"

#include "base/error.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

qk_status qk_cli_matrix_allocate(qk_cli_matrix *matrix) {
    const size_t bytes = qk_cli_matrix_bytes(matrix);
    matrix->data = malloc(bytes ? bytes : 1);
    return matrix->data ? QK_OK
                        : QK_FAIL(QK_ERR_OUT_OF_MEMORY, "no memory for the %zu bytes of %s", bytes, matrix->name);
}

static bool write_contents(const qk_cli_matrix *matrix, FILE *file) {
    const char *dtype = matrix->type == QK_F32 ? "F32" : matrix->type == QK_F16 ? "F16" : "BF16";
    const size_t bytes = qk_cli_matrix_bytes(matrix);
    char header[256];
    const int used =
        snprintf(header, sizeof header,
                 "{\"%s\":{\"dtype\":\"%s\",\"shape\":[%" PRId64 ",%" PRId64 "],\"data_offsets\":[0,%zu]}}",
                 matrix->name, dtype, matrix->rows, matrix->columns, bytes);
    const int padded = (used + 7) / 8 * 8; /* so that the data is aligned */
    const uint64_t length = (uint64_t)padded;
    return fwrite(&length, sizeof length, 1, file) == 1 && fprintf(file, "%-*s", padded, header) == padded &&
           fwrite(matrix->data, 1, bytes, file) == bytes && fflush(file) == 0;
}

/* These two return an errno, or 0. */
static int write_and_close(const qk_cli_matrix *matrix, FILE *file, bool sync) {
    if (!file) return errno;
    const int error = write_contents(matrix, file) && (!sync || fsync(fileno(file)) == 0) ? 0 : errno;
    return fclose(file) != 0 && !error ? errno : error;
}

static int replace(const qk_cli_matrix *matrix, const char *path) {
    char target[PATH_MAX], temporary[PATH_MAX + sizeof ".XXXXXX"];
    if (realpath(path, target)) path = target; /* a link stays a link */
    if (snprintf(temporary, sizeof temporary, "%s.XXXXXX", path) >= (int)sizeof temporary) return ENAMETOOLONG;
    const int descriptor = mkstemp(temporary);
    if (descriptor < 0) return errno;
    const mode_t mask = umask(0);
    umask(mask);
    fchmod(descriptor, 0666 & ~mask);
    int error = write_and_close(matrix, fdopen(descriptor, "wb"), true);
    if (!error && rename(temporary, path) != 0) error = errno;
    if (error) unlink(temporary);
    return error;
}

qk_status qk_cli_matrix_write(const qk_cli_matrix *matrix, const char *path) {
    struct stat about;
    const bool special = stat(path, &about) == 0 && !S_ISREG(about.st_mode);
    const int error = special ? write_and_close(matrix, fopen(path, "wb"), false) : replace(matrix, path);
    if (!error) return QK_OK;
    qk_set_error("cannot write %s: %s", path, strerror(error));
    return error == ENOENT || error == ENOTDIR || error == EISDIR ? QK_ERR_NOT_FOUND : QK_ERR_IO;
}
