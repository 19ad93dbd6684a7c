/* How a checkpoint says it was quantised: config.json's quantization_config, then the quantiser's own file. */
#ifndef QK_MODEL_SETTINGS_H
#define QK_MODEL_SETTINGS_H

#include "model/folder.h"

typedef struct qk_setting {
    const char *folder, *file, *key;
    json_t *value; /* NULL if it is absent or null */
} qk_setting;

/* Layers times patterns can be huge in a small file. */
#define QK_MAX_MATCHING_STEPS 500000000

typedef struct qk_settings {
    const char *folder;
    json_t *root, *side_root; /* of config.json and of the quantiser's file; either may be NULL */
    qk_setting text;          /* the level of config.json that describes the language model */
    qk_setting sources[2];    /* of quantisation settings */
    int source_count;
    const char *implied_method; /* by the name of the quantiser's file, or NULL */
    qk_type dtype;              /* of the model's floats; QK_TYPE_DEFAULT if it is not stated */
    qk_type activation;
    int64_t steps_left;
} qk_settings;

typedef struct qk_side_file {
    const char *name, *method;
} qk_side_file;

enum { QK_SIDE_FILES = 3 };
extern const qk_side_file qk_side_files[QK_SIDE_FILES];

/* `folder` must outlive the settings. */
void qk_settings_start(qk_settings *settings, const char *folder);
/* At most one of each, in this order. They take over the reference. */
void qk_settings_add_config(qk_settings *settings, json_t *root);
void qk_settings_add_side_file(qk_settings *settings, const qk_side_file *file, json_t *root);
/* Adds those that the folder has. */
qk_status qk_settings_read(const qk_folder *folder, qk_settings *settings);
void qk_settings_free(qk_settings *settings);
/* Fails once QK_MAX_MATCHING_STEPS are spent. */
qk_status qk_settings_spend(qk_settings *settings, size_t steps);

qk_setting qk_setting_at(qk_setting parent, const char *key);
qk_setting qk_setting_item(qk_setting list, size_t index);
/* `other_key` is another spelling, or NULL. */
qk_setting qk_settings_find(const qk_settings *settings, const char *key, const char *other_key);

/* These leave *value alone if the setting is absent. */
qk_status qk_setting_integer(qk_setting setting, int64_t *value);
/* Checks *value even then, so a default out of range makes the setting required. */
qk_status qk_setting_between(qk_setting setting, int64_t least, int64_t most, int64_t *value);
qk_status qk_setting_bool(qk_setting setting, bool *value);
qk_status qk_setting_string(qk_setting setting, const char **value);
/* Whether it is this word, in either case. */
bool qk_setting_is(qk_setting setting, const char *word);
/* Refuses a setting that is present and is not this word, in either case. */
qk_status qk_setting_require(qk_setting setting, const char *word);

/* Sets the message "FILE: KEY is VALUE, but OBJECTION". */
QK_PRINTF(2, 3) void qk_setting_object(qk_setting setting, const char *objection, ...);
#define QK_SETTING_FAIL(status, ...) (qk_setting_object(__VA_ARGS__), (qk_status)(status))

#endif
