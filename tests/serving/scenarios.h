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
    F(ranks_of_another_user_need_no_compiler) F(tuning_rows_keep_their_keys)                                           \
    F(step_is_captured_on_its_first_call) F(step_prepared_for_few_tokens_never_waits_for_a_compile)

#define LONE_SCENARIOS(F) F(cycles_do_not_grow_memory)

/* These steer the simulator or look inside it. */
#define SIMULATOR_SCENARIOS(F)                                                                                         \
    F(compile_blocks_no_other_kernel) F(fork_leaves_the_child_a_clear_error) F(exit_during_a_background_compile)       \
    F(failure_of_each_driver_call) F(failure_of_each_allocation) F(failure_of_each_allocation_in_a_compile)            \
    F(failure_of_each_driver_call_with_act_order) F(failure_of_each_allocation_with_act_order)                         \
    F(warm_calls_allocate_nothing) F(device_errors_that_stick) F(device_with_small_clusters)                           \
    F(device_other_than_the_current) F(device_too_old) F(device_or_driver_absent) F(device_with_an_older_driver)       \
    F(real_and_simulated_binaries_never_meet) F(step_with_each_driver_call_failing)                                    \
    F(step_with_each_allocation_failing)

/* These need only a compiler, real or simulated. */
#define OFFLINE_SCENARIOS(F)                                                                                           \
    F(fork_during_compiles) F(exit_during_a_compile) F(log_callback_and_levels) F(log_from_the_environment)            \
    F(dump_of_source_and_binary) F(compile_error_holds_the_log)
// clang-format on

DEVICE_SCENARIOS(DECLARE_SCENARIO)
LONE_SCENARIOS(DECLARE_SCENARIO)
SIMULATOR_SCENARIOS(DECLARE_SCENARIO)
OFFLINE_SCENARIOS(DECLARE_SCENARIO)

#endif
