foreach(name abi numbers plans hopper_plans descriptions resources rotation)
  qk_test_program(test_${name} test_${name}.c LIBRARIES qkiln_harness)
  qk_host_test(unit.${name} test_${name})
endforeach()
target_link_libraries(test_descriptions PRIVATE qkiln_model_static)
set_tests_properties(unit.resources PROPERTIES PROCESSORS 2 TIMEOUT 1800)

qk_test_program(test_calls test_calls.c LIBRARIES serving_rig)
qk_sim_test(unit.calls sm_90a test_calls)

foreach(library qkiln qkiln_model)
  qk_host_test(unit.symbols.${library} ${CMAKE_CURRENT_SOURCE_DIR}/check_abi.sh
    $<TARGET_FILE:${library}> lib${library}.so.0 ${PROJECT_SOURCE_DIR}/abi/lib${library}.symbols)
endforeach()

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
qk_host_test(unit.wgmma_operands ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_wgmma_operands.py
  $<TARGET_FILE:qkiln_tool>)
