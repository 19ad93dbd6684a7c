qk_test_program(test_gemv main.c products.c decode_step.c calls.c LIBRARIES qkiln_harness)
qk_gpu_test(gemv test_gemv)
qk_sim_test(gemv sm_90a test_gemv)
qk_sim_test(gemv sm_80 test_gemv "*_plan")

qk_test_program(test_gemv_offline offline.c LIBRARIES qkiln_harness)
qk_host_test(gemv.offline test_gemv_offline)
qk_host_test(gemv.warm ${CMAKE_CURRENT_SOURCE_DIR}/test_warm.sh $<TARGET_FILE:qkiln_tool>)
