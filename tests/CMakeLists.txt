pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
include(${PROJECT_SOURCE_DIR}/cmake/Tests.cmake)

# `./dev test` runs these under each sanitizer. None compiles with the real NVRTC, which is not instrumented.
set(qk_sanitized_tests
  "unit.(abi|numbers|descriptions)" "cache..*" model.api
  "sim.sm_90a.(unit.calls|serving|serving.faults|serving.offline|kernel_smoke)")
# These run one thread at a time, and take long.
if(NOT QKILN_SANITIZE STREQUAL thread)
  list(APPEND qk_sanitized_tests unit.plans cli.checkpoints cli.bad_checkpoints
    "sim.sm_90a.serving.(cycles|allocations)")
endif()
add_custom_target(sanitized_tests)
add_dependencies(sanitized_tests qkiln_tool)

# The simulator is never instrumented, so one serves every build.
set(QKILN_SIMULATOR "" CACHE PATH "Another build's sim folder, whose simulator and kernels the tests then use")
if(NOT QKILN_SIMULATOR)
  add_dependencies(sanitized_tests qkiln_sim)
endif()

add_subdirectory(sim)
add_subdirectory(unit)
add_subdirectory(cache)
add_subdirectory(kernels)
add_subdirectory(serving)
add_subdirectory(fuzz)
add_subdirectory(cli)
add_subdirectory(quantize)
add_subdirectory(experts)
add_subdirectory(gemv)
add_subdirectory(planner)

if(QKILN_SANITIZE)
  qk_sim_test(kernel_smoke sm_90a test_kernels threads_on_streams chain_of_dependent_products)
endif()
