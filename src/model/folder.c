#include "model/folder.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

#define WEIGHTS "*.safetensors"
#define SHARD "*-[0-9]*-of-[0-9]*.safetensors"
#define INDEX "*.safetensors.index.json"

/* Hidden files, such as the "._" twins that macOS leaves, never match. */
static bool matches(const char *pattern, const char *name) { return fnmatch(pattern, name, FNM_PERIOD) == 0; }

/* The match that comes after `skip` others, or NULL. */
static const char *find(const qk_folder *folder, const char *pattern, int skip) {
    for (int i = 0; i < folder->entry_count; i++)
        if (matches(pattern, folder->entries[i]->d_name) && skip-- == 0) return folder->entries[i]->d_name;
    return NULL;
}

bool qk_folder_has(const qk_folder *folder, const char *name) { return find(folder, name, 0) != NULL; }

static qk_status refuse_other_containers(const qk_folder *folder) {
    static const char pickle[] = "a pickle, which can run code and is never read; get the model's .safetensors";
    static const struct {
        const char *pattern, *reason;
    } others[] = {{"*.gguf", "GGUF is not supported; qkiln reads GPTQ and AWQ from safetensors"},
                  {"*.bin", pickle},
                  {"*.pt", pickle},
                  {"*.pth", pickle}};
    const bool has_weights = qk_folder_has(folder, WEIGHTS) || qk_folder_has(folder, INDEX);
    if (!folder->chosen && has_weights && qk_folder_has(folder, "*config.json")) return QK_OK;
    for (size_t i = 0; i < QK_COUNT_OF(others); i++) {
        const char *name = folder->chosen ? folder->chosen : find(folder, others[i].pattern, 0);
        if (name && matches(others[i].pattern, name))
            return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s/%s: %s", folder->path, name, others[i].reason);
    }
    return QK_OK;
}

/* Links are not resolved: in the Hugging Face cache, a file's neighbours lie beside its link. */
static qk_status split_path(const char *path, qk_folder *folder) {
    struct stat about;
    if (stat(path, &about) != 0) return qk_file_failure(path, errno);
    if (S_ISDIR(about.st_mode)) {
        folder->path = strndup(path, strlen(path) - (path[1] && qk_ends_with(path, "/")));
    } else {
        const char *slash = strrchr(path, '/');
        folder->path = slash ? strndup(path, (size_t)(slash - path) + (slash == path)) : strdup(".");
        if (!qk_ends_with(path, ".json")) folder->chosen = slash ? slash + 1 : path;
    }
    return folder->path ? QK_OK : QK_MODEL_FAIL_MEMORY();
}

qk_status qk_folder_open(const char *path, qk_folder *folder) {
    *folder = (qk_folder){0};
    QK_TRY(split_path(path, folder));
    folder->entry_count = scandir(folder->path, &folder->entries, NULL, alphasort);
    if (folder->entry_count < 0) return qk_file_failure(folder->path, errno);
    return refuse_other_containers(folder);
}

void qk_folder_close(qk_folder *folder) {
    for (int i = 0; i < folder->entry_count; i++) free(folder->entries[i]);
    free(folder->entries);
    free(folder->path);
}

/* `seen` is the set of shards added so far. */
static qk_status add_shards(const qk_folder *folder, const char *index, json_t *weight_map, json_t *seen,
                            qk_tensors *tensors) {
    if (!json_object_size(weight_map))
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s/%s: it has no weight_map", folder->path, index);
    const char *name = NULL;
    const json_t *value = NULL;
    json_object_foreach(weight_map, name, value) {
        const char *shard = json_string_value(value);
        if (!shard || strchr(shard, '/'))
            return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s/%s: the entry for %s does not name a file of this folder",
                                 folder->path, index, name);
        if (json_object_get(seen, shard)) continue;
        if (json_object_set_new(seen, shard, json_null()) != 0) return QK_MODEL_FAIL_MEMORY();
        const qk_status status = qk_tensors_add_safetensors(tensors, folder->path, shard);
        if (status == QK_ERR_NOT_FOUND) qk_model_set_error("%s (a shard that %s lists)", qk_model_last_error(), index);
        QK_TRY(status);
    }
    QK_TRY(qk_tensors_finish(tensors));
    json_object_foreach(weight_map, name, value) {
        if (!qk_tensors_find(tensors, name, ""))
            return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s/%s: it lacks %s, which %s puts there", folder->path,
                                 json_string_value(value), name, index);
    }
    return QK_OK;
}

static qk_status read_shards(const qk_folder *folder, const char *index, qk_tensors *tensors) {
    json_t *root = NULL;
    QK_TRY(qk_json_load(folder->path, index, &root));
    json_t *weight_map = json_object_get(root, "weight_map"), *seen = json_object();
    const qk_status status = add_shards(folder, index, weight_map, seen, tensors);
    json_decref(seen);
    json_decref(root);
    return status;
}

static qk_status read_single(const qk_folder *folder, const char *name, qk_tensors *tensors) {
    QK_TRY(qk_tensors_add_safetensors(tensors, folder->path, name));
    return qk_tensors_finish(tensors);
}

qk_status qk_folder_read_tensors(const qk_folder *folder, qk_tensors *tensors) {
    const char *name = folder->chosen ? folder->chosen : find(folder, "model.safetensors", 0);
    if (name && !matches(SHARD, name)) return read_single(folder, name, tensors);

    /* A shard stands for its whole model, since a layer's tensors can lie in different files. */
    const char *index = find(folder, "model.safetensors.index.json", 0);
    if (!index) index = find(folder, INDEX, 0);
    if (index) return read_shards(folder, index, tensors);
    if (find(folder, SHARD, 0))
        return QK_MODEL_FAIL(QK_ERR_NOT_FOUND, "%s/%s: a shard, but model.safetensors.index.json is missing",
                             folder->path, find(folder, SHARD, 0));

    name = find(folder, WEIGHTS, 0);
    if (!name) return QK_MODEL_FAIL(QK_ERR_NOT_FOUND, "%s: it has no .safetensors file", folder->path);
    if (find(folder, WEIGHTS, 1))
        return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: it has %s and %s, but no index; name one of the files",
                             folder->path, name, find(folder, WEIGHTS, 1));
    return read_single(folder, name, tensors);
}
