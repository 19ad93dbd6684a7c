/* What the tests of experts share. */
#ifndef QK_TESTS_EXPERTS_RIG_H
#define QK_TESTS_EXPERTS_RIG_H

#include "harness/formats.h"
#include "harness/mixture.h"
#include "tests/sim/control.h"
#include "tests/support.h"

extern struct rig {
    qk_gpu gpu;
    qk_context *context;
    qk_target target;
    qk_backend backends[2]; /* the loops that the target has */
    int backend_count;
    bool brief;               /* few formats and small sizes */
    qk_sim_control simulator; /* if it is one */
} rig;

/* The format that most tests use, so that they share their kernels. */
extern const qk_format usual_format;

qk_op_desc expert_desc(const qk_format *format, qk_backend backend, int64_t experts, int64_t n, int64_t k);

/* Each of these lasts until release_all, which also ends every test. */
qk_op *new_op(const qk_op_desc *desc);
qk_bank *new_bank(const qk_op_desc *desc, qk_layout layout, bool bias);
qk_mixture *new_mixture(const qk_mixture_desc *desc);
int release_all(void **state);

/* Notes the kernels of M rows, or of a plan, and then compiles all that were noted on every core. */
void will_launch(const qk_op_desc *desc, int64_t m, const qk_plan *plan);
void compile_noted(void);

/* `what` names the case in a failure. */
void check_rows(const qk_bank *bank, const qk_bank_case *given, const char *what);
void check_mixture(const qk_mixture *mixture, CUgraphExec graph, const char *what);

#define EXPERT_TESTS(F)                                                                                                \
    F(one_to_512_experts)                                                                                              \
    F(empty_and_crowded_experts)                                                                                       \
    F(padded_batches)                                                                                                  \
    F(bad_offsets_and_counts)                                                                                          \
    F(tilings_and_splits)                                                                                              \
    F(tilings_with_couriers)                                                                                           \
    F(idle_experts_are_not_read)                                                                                       \
    F(an_expert_unpacks)                                                                                               \
    F(the_clamped_gate_has_its_values)                                                                                 \
    F(batch_invariance)                                                                                                \
    F(formats_by_ids)                                                                                                  \
    F(top_k_1_to_8)                                                                                                    \
    F(layers_of_real_kinds)                                                                                            \
    F(bad_and_lopsided_ids)                                                                                            \
    F(expert_maps)                                                                                                     \
    F(grouping_many_tokens)                                                                                            \
    F(combining_skips_bad_places)                                                                                      \
    F(a_graph_takes_new_routing)                                                                                       \
    F(every_run_has_the_same_bits)                                                                                     \
    F(a_layer_works_in_place)                                                                                          \
    F(no_tokens_launch_nothing)                                                                                        \
    F(older_structs_take_defaults)                                                                                     \
    F(wrong_ops_are_refused)                                                                                           \
    F(wrong_arguments_are_refused)                                                                                     \
    F(preparing_covers_every_plan)                                                                                     \
    F(preparing_covers_a_layer)

#define DECLARE_TEST(name) TEST(name);
EXPERT_TESTS(DECLARE_TEST)

#endif
