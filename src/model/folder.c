#include "model/folder.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define WEIGHTS "*.safetensors"
#define SHARD "*-[0-9]*-of-[0-9]*.safetensors"
#define GGUF "*.gguf"
#define GGUF_PART "*-" PART "-of-" PART ".gguf"
#define PART "[0-9][0-9][0-9][0-9][0-9]"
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

/* Ollama's files, for one, have no extension. */
static bool chosen_is_gguf(const qk_folder *folder) {
    if (matches(GGUF, folder->chosen)) return true;
    qk_file file;
    const bool is_gguf =
        qk_file_open(folder->path, folder->chosen, &file) == QK_OK && qk_file_starts_with(&file, "GGUF");
    qk_file_close(&file);
    return is_gguf;
}

/* An index alone counts for nothing, since a download of a model's JSON files brings it along. */
qk_container qk_folder_container(const qk_folder *folder) {
    if (folder->chosen) return chosen_is_gguf(folder) ? QK_CONTAINER_GGUF : QK_CONTAINER_SAFETENSORS;
    const bool has_gguf = qk_folder_has(folder, GGUF);
    if (qk_folder_has(folder, WEIGHTS) && (!has_gguf || qk_folder_has(folder, "*config.json")))
        return QK_CONTAINER_SAFETENSORS;
    return has_gguf ? QK_CONTAINER_GGUF : QK_CONTAINER_NONE;
}

qk_status qk_folder_refuse_pickles(const qk_folder *folder) {
    static const char *const pickles[] = {"*.bin", "*.pt", "*.pth"};
    /* An index shows that the weights are safetensors, and a pickle beside it is something else, such as voices. */
    if (!folder->chosen && (qk_folder_container(folder) != QK_CONTAINER_NONE || qk_folder_has(folder, INDEX)))
        return QK_OK;
    for (size_t i = 0; i < QK_COUNT_OF(pickles); i++) {
        const char *name = folder->chosen ? folder->chosen : find(folder, pickles[i], 0);
        if (name && matches(pickles[i], name) && strcmp(name, "training_args.bin") != 0)
            return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED,
                                 "%s/%s: a pickle, which can run code and is never read; get the model's .safetensors",
                                 folder->path, name);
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
        const char *name = slash ? slash + 1 : path;
        if (qk_ends_with(name, ".json")) folder->named_json = name;
        else folder->chosen = name;
    }
    return folder->path ? QK_OK : QK_MODEL_FAIL_MEMORY();
}

qk_status qk_folder_open(const char *path, qk_folder *folder) {
    *folder = (qk_folder){0};
    QK_TRY(split_path(path, folder));
    folder->entry_count = scandir(folder->path, &folder->entries, NULL, alphasort);
    return folder->entry_count < 0 ? qk_file_failure(folder->path, errno) : QK_OK;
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

qk_status qk_folder_read_safetensors(const qk_folder *folder, qk_tensors *tensors) {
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

enum { PART_SUFFIX = sizeof "00001-of-00002.gguf" - 1 };

static bool same_gguf_model(const char *one, const char *other) {
    return matches(GGUF_PART, one) && matches(GGUF_PART, other) && strlen(one) == strlen(other) &&
           strncmp(one, other, strlen(one) - PART_SUFFIX) == 0;
}

/* An mmproj file is a model's vision tower. */
static qk_status choose_gguf(const qk_folder *folder, const char **chosen) {
    for (int i = 0; i < folder->entry_count; i++) {
        const char *name = folder->entries[i]->d_name;
        if (!matches(GGUF, name) || matches("*mmproj*", name)) continue;
        if (*chosen && !same_gguf_model(*chosen, name))
            return QK_MODEL_FAIL(QK_ERR_MALFORMED, "%s: it has %s and %s; name one of the files", folder->path, *chosen,
                                 name);
        *chosen = name;
    }
    if (!*chosen) *chosen = find(folder, GGUF, 0);
    return QK_OK;
}

static qk_status add_gguf(const qk_folder *folder, const char *name, long parts, qk_tensors *tensors, qk_gguf *gguf) {
    const qk_file *file = NULL;
    const qk_status status = qk_tensors_map(tensors, folder->path, name, &file);
    if (status == QK_ERR_NOT_FOUND && parts > 1)
        qk_model_set_error("%s (a shard of a model in %ld files)", qk_model_last_error(), parts);
    QK_TRY(status);
    QK_TRY(qk_gguf_read(file, tensors, gguf));
    if (gguf->parts <= parts) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_NOT_FOUND, "%s: one of %ld shards, but not named as NAME-00001-of-%05ld.gguf is",
                         file->path, (long)gguf->parts, (long)gguf->parts);
}

qk_status qk_folder_read_gguf(const qk_folder *folder, qk_tensors *tensors, qk_gguf *gguf) {
    const char *name = folder->chosen;
    if (!name) QK_TRY(choose_gguf(folder, &name));
    if (!matches(GGUF_PART, name)) {
        QK_TRY(add_gguf(folder, name, 1, tensors, gguf));
        return qk_tensors_finish(tensors);
    }
    const int stem = (int)(strlen(name) - PART_SUFFIX);
    const long parts = strtol(name + stem + strlen("00001-of-"), NULL, 10);
    for (long part = 1; part <= parts; part++) {
        char part_name[NAME_MAX + 64];
        snprintf(part_name, sizeof part_name, "%.*s%05ld-of-%05ld.gguf", stem, name, part, parts);
        QK_TRY(add_gguf(folder, part_name, parts, tensors, gguf));
    }
    return qk_tensors_finish(tensors);
}
