#include "model/nearest.h"

#include "base/integers.h"

#include <string.h>

enum { COMPARED_BYTES = 128 }; /* bounds the time, whatever a file holds */

/* The end of a name tells most about it. */
static const char *compared_part(const char *name) {
    const size_t length = strlen(name);
    return name + (length > COMPARED_BYTES ? length - COMPARED_BYTES : 0);
}

/* Edits that turn `wanted` into an end of `name`, so that leaving out a prefix such as "model." costs nothing. */
static int distance_to_suffix(const char *wanted, const char *name) {
    const size_t length = strlen(name);
    int row[COMPARED_BYTES + 1] = {0};
    for (; *wanted; wanted++) {
        int diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            const int replaced = diagonal + (*wanted != name[i - 1]);
            diagonal = row[i];
            row[i] = (int)qk_min(replaced, 1 + qk_min(row[i], row[i - 1]));
        }
    }
    return row[length];
}

void qk_nearest_offer(qk_nearest *nearest, const char *name) {
    const int distance = distance_to_suffix(compared_part(nearest->wanted), compared_part(name));
    for (int i = QK_NEAREST_NAMES - 1; i >= 0 && (!nearest->names[i] || distance < nearest->distances[i]); i--) {
        if (i + 1 < QK_NEAREST_NAMES) {
            nearest->names[i + 1] = nearest->names[i];
            nearest->distances[i + 1] = nearest->distances[i];
        }
        nearest->names[i] = name;
        nearest->distances[i] = distance;
    }
}
