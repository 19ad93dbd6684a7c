qk_test_program(test_experts main.c rig.c rows.c layers.c refusals.c LIBRARIES qkiln_harness)
qk_gpu_test(experts test_experts)
qk_sim_test(experts sm_90a test_experts)
# With few SMs a block takes many tiles in turn.
qk_sim_test(experts.few_sms sm_90a ${CMAKE_COMMAND} -E env QKILN_SIM_SM_COUNT=3 $<TARGET_FILE:test_experts> tilings*)
# Without dependent launch.
qk_sim_test(experts sm_80 test_experts a_graph*)

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
qk_test_program(expert_checkpoint checkpoint.c LIBRARIES qkiln_harness qkiln_model_static)
set(with_tool ${Python3_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/tests/cli/test_experts.py $<TARGET_FILE:qkiln_tool>
  $<TARGET_FILE:expert_checkpoint>)
qk_sim_test(cli.experts sm_90a ${with_tool})
qk_gpu_test(cli.experts ${with_tool})
