/* A sweep is lines of "FORMAT,EXPERTS,N,K,M,WEIGHT,PLAN,MICROSECONDS". docs/planner.md tells how to make one. */
#ifndef QK_TESTS_SWEEP_H
#define QK_TESTS_SWEEP_H

#include "plan/demand.h"

#include <stdio.h>

/* Of the cards that are swept. */
enum { SM_COUNT = 132 };
qk_target swept_target(void);

/* For the programs, which read standard input. */
void require_no_arguments(int argc, const char *usage);

enum { LINE_BYTES = 256 };
/* Without its newline. False at the end. */
bool read_line(FILE *file, char line[LINE_BYTES]);

/* A line's first six fields. */
typedef struct entry {
    qk_problem problem;
    int64_t m;
    double weight; /* in a fit */
} entry;

/* FORMAT is a family of `qkiln bench`, with any of +bf16, +silu, +clamped, +invariant and +mma. It moves `line` past
 * the fields. Like the functions below, it exits with a message if the text is malformed. */
entry read_entry(char **line);

typedef struct timed_plan {
    qk_plan plan;
    qk_demand demand;
    double microseconds;
} timed_plan;

/* The candidates for one layer and one M. */
typedef struct race {
    entry entry;
    double best;
    int count;
    timed_plan *plans;
} race;

typedef struct sweep {
    int count;
    race *races;
} sweep;

sweep read_sweep(FILE *file);
void free_sweep(sweep *all);

#endif
