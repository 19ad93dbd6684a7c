#include "plan/target.h"

#include <stdio.h>
#include <stdlib.h>

/* Shared memory is the SM's, less the 1 KiB that the driver keeps for each block. */
static const struct {
    int capability, shared_kib, sm_threads;
} known[] = {{80, 163, 2048}, {86, 99, 1536},   {87, 163, 1536},  {89, 99, 1536},
             {90, 227, 2048}, {100, 227, 2048}, {103, 227, 2048}, {120, 99, 1536}};

qk_status qk_target_for_capability(int major, int minor, qk_target *target) {
    const int capability = major * 10 + minor;
    if (major < 8)
        return QK_FAIL(QK_ERR_NO_DEVICE, "sm_%d is too old: qkiln needs sm_80 (Ampere) or newer", capability);
    *target = (qk_target){.capability = capability,
                          .shared_bytes = 99 * 1024,
                          .sm_threads = 1536,
                          .has_wgmma = capability == 90,
                          .has_overlap = capability >= 90};
    (void)snprintf(target->name, sizeof target->name, "sm_%d%s", capability, target->has_wgmma ? "a" : "");
    for (size_t i = 0; i < QK_COUNT_OF(known); i++) {
        if (known[i].capability != capability) continue;
        target->shared_bytes = known[i].shared_kib * 1024;
        target->sm_threads = known[i].sm_threads;
    }
    return QK_OK;
}

/* A suffix is accepted and dropped: a card always looks up the same target, whatever warm-up was told. */
qk_status qk_target_from_name(const char *name, qk_target *target) {
    char *suffix = NULL;
    const bool numbered = strncmp(name, "sm_", 3) == 0 && name[3] >= '1' && name[3] <= '9';
    const long capability = numbered ? strtol(name + 3, &suffix, 10) : 0;
    if (capability < 10 || capability > 999 || (*suffix && strcmp(suffix, "a") != 0 && strcmp(suffix, "f") != 0))
        return QK_FAIL(QK_ERR_ENUM, "\"%s\" is no architecture: use sm_80, sm_86, sm_89, sm_90a, sm_100 or sm_120",
                       name);
    const qk_status status = qk_target_for_capability((int)capability / 10, (int)capability % 10, target);
    return status == QK_OK ? QK_OK : QK_ERR_UNSUPPORTED;
}
