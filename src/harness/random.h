/* Seeded numbers that are the same on every machine (SplitMix64). */
#ifndef QK_HARNESS_RANDOM_H
#define QK_HARNESS_RANDOM_H

#include <stdint.h>

typedef struct qk_random {
    uint64_t state;
} qk_random;

static inline uint64_t qk_random_bits(qk_random *random) {
    uint64_t bits = random->state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* Both ends are included. */
static inline int64_t qk_random_between(qk_random *random, int64_t least, int64_t most) {
    return least + (int64_t)(qk_random_bits(random) % (uint64_t)(most - least + 1));
}

static inline double qk_random_sign(qk_random *random) { return qk_random_bits(random) & 1 ? 1 : -1; }

/* From -1 to 1. */
static inline double qk_random_real(qk_random *random) { return (double)(qk_random_bits(random) >> 11) * 0x1p-52 - 1; }

#endif
