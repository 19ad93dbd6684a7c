add_library(serving_rig STATIC runner.c server.c rig.c)
target_link_libraries(serving_rig PUBLIC qkiln_harness cache_test_support)

qk_test_program(test_serving test_serving.c policies.c graphs.c streams.c ranks.c cycles.c LIBRARIES serving_rig)
qk_sim_test(serving sm_90a test_serving)
qk_gpu_test(serving test_serving policy_* prepare_* tuning_* graph_* threads_* streams_* ranks_*)
qk_gpu_test(serving.cycles env QKILN_TEST_LONG=1 $<TARGET_FILE:test_serving> cycles_*)
# The mma loop differs in its workspace and its second kernel.
set(mma_scenarios policy_background policy_refuse tuning_* graph_* streams_*)
qk_sim_test(serving sm_80 test_serving ${mma_scenarios})
qk_gpu_test(serving.mma test_serving --mma ${mma_scenarios})

qk_test_program(host_costs host_costs.c LIBRARIES qkiln_harness cache_test_support)
qk_sim_test(host_costs sm_90a host_costs --quick)
qk_benchmark(host_costs host_costs)
