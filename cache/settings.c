#include "cache/settings.h"

#include "base/text.h"
#include "cache/files.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

enum { MEBIBYTE = 1 << 20, DEFAULT_MAX_BYTES = 1 << 30 };

qk_status qk_cache_parse_megabytes(const char *name, const char *text, int64_t *bytes) {
    char *end = NULL;
    const long long megabytes = strtoll(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || megabytes > INT64_MAX / MEBIBYTE)
        return QK_FAIL(QK_ERR_SIZE, "%s is \"%s\", but must be a whole number of MiB from 0 to %" PRId64, name, text,
                       INT64_MAX / MEBIBYTE);
    *bytes = megabytes * MEBIBYTE;
    return QK_OK;
}

static qk_status read_cap(int64_t given, int64_t *max_bytes) {
    if (given < 0 && given != QK_AUTO)
        return QK_FAIL(QK_ERR_SIZE, "cache_max_bytes is %" PRId64 ", but must be at least 0, or QK_AUTO", given);
    *max_bytes = given == QK_AUTO ? DEFAULT_MAX_BYTES : given;
    const char *variable = given == QK_AUTO ? qk_environment("QKILN_CACHE_MAX_MB") : NULL;
    return variable ? qk_cache_parse_megabytes("QKILN_CACHE_MAX_MB", variable, max_bytes) : QK_OK;
}

static qk_status read_writable_path(const char *given, qk_cache_settings *settings) {
    const char *path = given ? given : qk_environment("QKILN_CACHE");
    if (!path) QK_TRY(qk_path_default(&settings->path));
    else if (*path) QK_TRY(qk_path_resolve(path, strlen(path), "", &settings->path));
    settings->homeless = !path && !settings->path;
    if (!settings->path) return QK_OK;
    return qk_path_resolve(settings->path, strlen(settings->path), ".lock", &settings->lock_path);
}

static qk_status read_readonly_paths(const char *given, qk_cache_settings *settings) {
    const char *list = given ? given : qk_environment("QKILN_CACHE_READONLY");
    if (!list) return QK_OK;
    size_t most = 1;
    for (const char *at = list; *at; at++) most += *at == ':';
    settings->readonly_paths = (char **)calloc(most, sizeof(char *));
    if (!settings->readonly_paths) return QK_FAIL_MEMORY();
    for (list += strspn(list, ":"); *list; list += strspn(list, ":")) {
        const size_t length = strcspn(list, ":");
        QK_TRY(qk_path_resolve(list, length, "", &settings->readonly_paths[settings->readonly_count]));
        settings->readonly_count++;
        list += length;
    }
    return QK_OK;
}

qk_status qk_cache_settings_read(const qk_cache_config *config, qk_cache_settings *settings) {
    *settings = (qk_cache_settings){0};
    QK_TRY(read_cap(config->max_bytes, &settings->max_bytes));
    QK_TRY(read_writable_path(config->path, settings));
    return read_readonly_paths(config->readonly_paths, settings);
}

void qk_cache_settings_free(qk_cache_settings *settings) {
    for (size_t i = 0; i < settings->readonly_count; i++) free(settings->readonly_paths[i]);
    free((void *)settings->readonly_paths);
    free(settings->lock_path);
    free(settings->path);
}
