find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
set(python ${Python3_EXECUTABLE} -B)
set(tool $<TARGET_FILE:qkiln_tool>)

foreach(name usage checkpoints bad_checkpoints configs warm)
  qk_host_test(cli.${name} ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py ${tool})
endforeach()
foreach(name run tune)
  qk_sim_test(cli.${name} sm_90a ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py ${tool})
  qk_gpu_test(cli.${name} ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py ${tool})
endforeach()
qk_sim_test(cli.tune sm_80 ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_tune.py ${tool})

qk_test_program(model_api_test model_api_test.c LIBRARIES qkiln_model)
qk_host_test(model.api model_api_test)

qk_test_program(model_slices model_slices.c LIBRARIES qkiln_exercise)
qk_host_test(cli.shares ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_shares.py ${tool} $<TARGET_FILE:model_slices>)

qk_test_program(model_sweep model_sweep.c LIBRARIES qkiln_harness qkiln_reference qkiln_model_static)
set(on_device ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_models_on_device.py ${tool} $<TARGET_FILE:model_sweep>)
qk_sim_test(cli.models sm_90a ${on_device})
qk_gpu_test(cli.models ${on_device})
