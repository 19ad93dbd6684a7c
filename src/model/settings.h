/* How a checkpoint says it was quantised: config.json's quantization_config, then the quantiser's own file. */
#ifndef QK_MODEL_SETTINGS_H
#define QK_MODEL_SETTINGS_H

#include "model/folder.h"

typedef struct qk_settings {
    const char *folder;
    struct {
        const char *file;
        json_t *values;
    } sources[2];
    int source_count;
    const char *implied_method; /* by the name of the quantiser's file, or NULL */
} qk_settings;

/* Refuses a model that is not quantised. Free the settings after a failure too, and before the folder. */
qk_status qk_settings_read(const qk_folder *folder, qk_settings *settings);
void qk_settings_free(qk_settings *settings);

typedef struct qk_setting {
    const char *folder, *file, *key;
    json_t *value; /* NULL if it is absent or null */
} qk_setting;

/* `other_key` is another spelling, or NULL. */
qk_setting qk_settings_find(const qk_settings *settings, const char *key, const char *other_key);

/* These leave *value alone if the setting is absent. */
qk_status qk_setting_integer(qk_setting setting, int64_t *value);
qk_status qk_setting_bool(qk_setting setting, bool *value);
qk_status qk_setting_string(qk_setting setting, const char **value);
/* Refuses a setting that is present and is not this word, in either case. */
qk_status qk_setting_require(qk_setting setting, const char *word);

/* Sets the message "FILE: KEY is VALUE, but OBJECTION". */
QK_PRINTF(2, 3) void qk_setting_object(qk_setting setting, const char *objection, ...);
#define QK_SETTING_FAIL(status, ...) (qk_setting_object(__VA_ARGS__), (status))

#endif
