/* The times that `qkiln tune --csv` measured, each with what its plan asks of the card. */
#ifndef QK_TESTS_SWEEP_H
#define QK_TESTS_SWEEP_H

#include "plan/demand.h"

typedef struct timed_plan {
    qk_demand demand;
    double microseconds;
} timed_plan;

/* The candidates for one layer and one M. */
typedef struct race {
    int64_t n, k, m;
    double weight, best;
    int count;
    timed_plan *plans;
} race;

typedef struct sweeps {
    int count;
    race *races;
} sweeps;

/* Adds NAME.csv, whose ops QKILN_RECORD_OPS wrote to NAME.ops. It exits with a message if they are not such files. */
void read_sweep(const char *name, double weight, sweeps *all);
void free_sweeps(sweeps *all);

#endif
