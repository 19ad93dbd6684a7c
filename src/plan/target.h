/* The architectures that kernels are compiled for. */
#ifndef QK_PLAN_TARGET_H
#define QK_PLAN_TARGET_H

#include "base/error.h"

#include <stdbool.h>

typedef struct qk_target {
    char name[16];    /* as NVRTC spells it */
    int capability;   /* 90 for 9.0 */
    int shared_bytes; /* the most that one block may have; an SM has 1 KiB more */
    int sm_threads;
    bool has_wgmma, has_overlap;
} qk_target;

/* A capability that we do not know gets the mma loop and the smallest limits of any that we do. */
qk_status qk_target_for_capability(int major, int minor, qk_target *target);
/* "sm_90" means sm_90a, as that is what a Hopper card looks up. */
qk_status qk_target_from_name(const char *name, qk_target *target);

#endif
