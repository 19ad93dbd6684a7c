add_library(serving_rig STATIC runner.c server.c rig.c step.c)
target_link_libraries(serving_rig PUBLIC qkiln_harness cache_test_support)

qk_test_program(test_serving test_serving.c policies.c graphs.c streams.c ranks.c cycles.c
  LIBRARIES serving_rig)
set(plain_scenarios policy_* prepare_* tuning_* graph_* threads_* streams_* ranks_*)
qk_sim_test(serving sm_90a test_serving ${plain_scenarios})
qk_sim_test(serving.cycles sm_90a test_serving cycles_*)
qk_sim_test(serving.step sm_90a test_serving step_*)
qk_gpu_test(serving test_serving ${plain_scenarios} step_*)
qk_gpu_test(serving.cycles env QKILN_TEST_LONG=1 $<TARGET_FILE:test_serving> cycles_*)
# The mma loop differs in its workspace and its second kernel.
set(mma_scenarios policy_background policy_refuse tuning_* graph_* streams_*)
qk_sim_test(serving sm_80 test_serving ${mma_scenarios})
qk_gpu_test(serving.mma test_serving --mma ${mma_scenarios})

qk_test_program(test_faults test_faults.c injection.c devices.c background.c LIBRARIES serving_rig)
target_link_options(test_faults PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=free)
qk_sim_test(serving.faults sm_90a test_faults compile_* fork_* exit_* failure_of_each_driver_call* warm_*
  device_*)
qk_sim_test(serving.allocations sm_90a test_faults failure_of_each_allocation*)
qk_sim_test(serving.step_faults sm_90a test_faults step_*)
qk_sim_test(serving.binaries sm_90a test_faults real_*)
qk_sim_test(serving.faults sm_80 test_faults failure_of_each_driver_call)

qk_test_program(test_offline test_offline.c lifetime.c insight.c LIBRARIES serving_rig)
qk_host_test(serving.offline test_offline)
if(QKILN_SANITIZE)
  qk_sim_test(serving.offline sm_90a test_offline fork_* log_* dump_* compile_*)
endif()

qk_test_program(host_costs host_costs.c LIBRARIES qkiln_harness cache_test_support)
qk_sim_test(host_costs sm_90a host_costs --quick)
qk_benchmark(host_costs host_costs)
