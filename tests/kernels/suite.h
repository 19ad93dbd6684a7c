/* One suite for the simulator and the GPU. It runs once for each backend that the device has. */
#ifndef QK_TESTS_KERNELS_SUITE_H
#define QK_TESTS_KERNELS_SUITE_H

#include "harness/trial.h"
#include "support.h"

// clang-format off
#define KERNEL_TESTS(F)                                                                                                \
    F(every_tiling) F(random_plans) F(persistent_blocks) F(mxfp4_in_every_tiling) F(two_level_scales_of_long_rows)     \
    F(default_backend_mixes_loops) F(couriers) F(double_steps) F(shallow_rings)                                        \
    F(split_last_waves) F(uneven_bands) F(teams_abreast)                                                               \
    F(gathers_of_awkward_rows) F(groups_apart_in_every_tiling) F(groups_apart_of_every_kind) F(zeros_of_one_bit)       \
    F(every_m) F(every_n) F(every_k) F(short_last_groups) F(reported_shapes) F(strides_and_alignment) F(no_workspace)  \
    F(every_format) F(every_weight_alone) F(every_layout) F(every_bias_type) F(dequantize_is_exact)                    \
    F(extreme_zero_points) F(partial_sums_stay_f32) F(repeats_give_the_same_bits) F(bad_rows_spoil_no_other)           \
    F(batch_invariance) F(chain_of_dependent_products) F(chain_with_gathers) F(threads_on_streams)                     \
    F(every_code) F(every_code_in_every_layout) F(every_scale_byte) F(pairwise_matrix) F(named_formats)                \
    F(formats_with_f16_sums) F(reported_formats) F(k_shorter_than_an_8_bit_step) F(global_scale_comes_before_rounding) \
    F(engine_layers) F(another_vocabulary_compiles_nothing) F(bad_g_idx_is_refused) F(batch_invariance_of_formats)     \
    F(g_idx_must_agree_with_a_plain_order) F(g_idx_means_nothing_without_scales) F(e4m3_codes_and_scales)           \
    F(signs_around_other_zeros) F(neighbouring_codes_and_zeros)
// clang-format on

#define DECLARE_TEST(name) TEST(name);
KERNEL_TESTS(DECLARE_TEST)

typedef struct suite_state {
    qk_gpu gpu;
    qk_context *context;
    qk_backend backend;
    bool large; /* a real GPU, without --quick */
    bool long_run, has_two_loops;
    uint64_t seed;
} suite_state;

extern suite_state suite;

static inline int64_t sized(int64_t small, int64_t large) { return suite.large ? large : small; }
static inline bool is_thorough(void) { return suite.large || suite.long_run; }

/* ---- Formats that meet every tiling. Each kernel takes time to compile, so they are few; cases.h has the rest. ----
 */

typedef enum format_id {
    USUAL,
    G32_INT_BF16,
    ROW_NO_ZEROS,
    G256_INT_TO_F32,
    F16_SUMS,
    INVARIANT,
    FORMAT_COUNT
} format_id;

enum { WIDE_N = 32768 }; /* narrow and wide layers have different tilings */

bool backend_has(format_id format);
qk_op_desc layer_desc(format_id format, int64_t n, int64_t k);
/* The least K that keeps the format's kernels: a group that spans K would make it a whole row. */
int64_t least_k(format_id format);
int tilings_of(format_id format, qk_tiling tilings[QK_MAX_TILINGS]);
/* Compiles every format's kernels, on every core. */
void compile_formats(void);

/* ---- A layer under test. These fail the test where something is wrong. ---- */

typedef struct subject {
    qk_op *op;
    qk_layer layer;
    qk_trial trial;
} subject;

/* Makes the op and a random layer, which a test may still change. */
void subject_make(subject *s, qk_op_desc desc, qk_layout layout, qk_values values);
/* Puts the layer on the device. */
void subject_load(subject *s, qk_trial_desc desc);
/* Both, in GPTQ's layout, with a bias and some one-hot tokens. */
void subject_open(subject *s, qk_op_desc desc, qk_values values, int64_t max_m);
void subject_close(subject *s);

/* `plan` is NULL for the op's own choice. */
void expect_args(subject *s, const qk_plan *plan, const qk_args *args);
void expect_product(subject *s, const qk_plan *plan, int64_t m);
/* Opens, checks the op's own plan at each M, and closes. The list rises, and ends with 0. */
void expect_layer(qk_op_desc desc, qk_values values, const int64_t *tokens);
void expect_pass(const subject *s, const qk_verdict *verdict, const char *what);

/* The shallowest ring that lets the tiling run with this split. Where none does, the first gives a plan that is not
 * valid, and the second fails. */
qk_plan shallowest_plan(const qk_op *op, const qk_tiling *tiling, int split, int64_t m);
qk_plan plan_with(const subject *s, const qk_tiling *tiling, int split, int64_t m);
/* A copy of an image with bytes of its own, which the caller frees. */
qk_image copy_image(const qk_image *image);
bool same_row(const qk_image *a, int64_t a_row, const qk_image *b, int64_t b_row);

#endif
