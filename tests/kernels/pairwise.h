/* A short list of valid layers in which every pair of choices that can go together does. Needs no device. */
#ifndef QK_TESTS_KERNELS_PAIRWISE_H
#define QK_TESTS_KERNELS_PAIRWISE_H

#include "harness/answers.h"

typedef struct combination {
    qk_op_desc desc;
    qk_inputs inputs;
} combination;

enum { MOST_COMBINATIONS = 512 };

/* Choices that take the same path through the kernels, such as the integers of 5 to 8 bits, are of one kind. Pairs are
 * pairs of kinds, and each choice is used at least once; with `every_choice` they are pairs of choices. K must be
 * above 384. Returns how many there are. */
int cover_pairs(uint64_t seed, bool every_choice, int64_t n, int64_t k, combination list[MOST_COMBINATIONS]);

#endif
