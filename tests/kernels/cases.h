/* Layers of any format, checked as a list: their kernels compile together, and one that fails does not stop the rest.
 */
#ifndef QK_TESTS_KERNELS_CASES_H
#define QK_TESTS_KERNELS_CASES_H

#include "harness/formats.h"
#include "suite.h"

typedef struct layer_case {
    qk_op_desc desc;
    qk_trial_desc trial; /* its seed and max_m are filled in */
    int64_t tokens[5];   /* rising, and ending with 0 */
    qk_layout layout;
    /* 0: the op's own plans. Else one of its tilings, counted round and round from 1, with K whole and then split. */
    int tiling;
    int split;    /* then so many ways; 2 or 3 if it is 0 */
    int teams;    /* and with so many, if they fit; 2 if it is 0 */
    int sm_count; /* launch as if the device had this many, unless it is 0 */
    bool wide;    /* the tilings are those that the format has in a wide layer */
    bool only_random, only_exact;
    bool unpack;                   /* also check qk_unpack and qk_dequantize */
    void (*edit)(qk_layer *layer); /* or NULL */
    double every_output;           /* what each output must also be, unless it is 0 */
} layer_case;

/* Adds a case for the suite's backend to the list. */
void add_case(layer_case added);
/* Adds it once for each of the backend's tilings, narrow or wide, that `wanted` accepts. */
void add_for_tilings(layer_case added, bool (*wanted)(const qk_problem *, const qk_tiling *));
/* Checks and empties the list. Each failure prints a `qkiln check` command, and the test fails at the end. */
void expect_cases(void);

static inline layer_case case_of(const qk_format *format, int64_t n, int64_t k) {
    return (layer_case){.desc = qk_format_desc(format, n, k), .layout = format->layout};
}

/* Checks that involve no main loop are made with one backend only. */
static inline bool is_last_backend(void) { return suite.backend == QK_BACKEND_MMA; }

#endif
