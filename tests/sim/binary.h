/* What the stand-in compiler makes and the stand-in driver loads: this header, then a host shared object. */
#ifndef QK_SIM_BINARY_H
#define QK_SIM_BINARY_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct sim_arch {
    int capability; /* 90 for sm_90a */
    int suffix;     /* 'a', 'f' or 0 */
} sim_arch;

typedef struct sim_binary_header {
    char format[32]; /* QK_SIM_FORMAT */
    sim_arch arch;
    uint64_t compiler_version;
    uint64_t object_bytes; /* the load call takes no length */
    uint64_t object_hash;
    uint64_t header_hash; /* of the fields above, so that a damaged length is never followed */
} sim_binary_header;

static inline bool sim_parse_arch(const char *name, sim_arch *arch) {
    if (strncmp(name, "sm_", 3) != 0) return false;
    char *end = NULL;
    const long capability = strtol(name + 3, &end, 10);
    arch->capability = (int)capability;
    arch->suffix = *end == 'a' || *end == 'f' ? *end++ : 0;
    return capability >= 10 && capability < 1000 && *end == '\0';
}

#endif
