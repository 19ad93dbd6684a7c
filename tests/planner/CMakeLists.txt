add_library(planner_sweep STATIC sweep.c)
target_link_libraries(planner_sweep PUBLIC qkiln_harness qkiln_static qkiln_internal)

qk_test_program(time_plans time_plans.c arena.c LIBRARIES planner_sweep qkiln_harness qkiln_reference)
foreach(program fit_costs list_traits test_replay)
  qk_test_program(${program} ${program}.c LIBRARIES planner_sweep)
endforeach()

qk_benchmark(time_plans time_plans)
foreach(card h100 h200)
  qk_host_test(planner.${card}
    bash -o pipefail -c "xz -dc \"$1\" | \"$0\"" $<TARGET_FILE:test_replay> ${CMAKE_CURRENT_SOURCE_DIR}/${card}.csv.xz)
endforeach()

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
qk_host_test(planner.untuned_loss ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_untuned_loss.py)
