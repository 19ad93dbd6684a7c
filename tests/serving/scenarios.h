#ifndef QK_TESTS_SERVING_SCENARIOS_H
#define QK_TESTS_SERVING_SCENARIOS_H

#include "rig.h"

// clang-format off
/* For a GPU and for the simulator. */
#define DEVICE_SCENARIOS(F)                                                                                            \
    F(policy_compile) F(policy_refuse) F(policy_from_the_environment) F(policy_background)                             \
    F(policy_background_survives_a_failed_compile) F(policy_background_yields_to_batch_invariance)                     \
    F(prepare_leaves_nothing_late) F(tuning_serves_later_contexts)                                                     \
    F(graph_of_a_first_call) F(graph_survives_a_refused_miss) F(graph_survives_packing_again)                          \
    F(threads_that_miss_together_compile_once) F(streams_run_one_layer_at_once) F(streams_of_green_contexts)           \
    F(ranks_share_a_cold_cache) F(ranks_need_no_writable_cache) F(ranks_outlive_a_killed_compile)                      \
    F(ranks_of_another_user_need_no_compiler) F(cycles_do_not_grow_memory)
// clang-format on

DEVICE_SCENARIOS(DECLARE_SCENARIO)

#endif
