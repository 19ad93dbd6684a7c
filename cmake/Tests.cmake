# qk_test_program(NAME SOURCES... [LIBRARIES ...]) builds build/tests/NAME against the static library's internals.
function(qk_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" LIBRARIES)
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} qkiln_static qkiln_internal PkgConfig::CMOCKA Threads::Threads m)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# Labels a test `sanitize` if qk_sanitized_tests has a pattern for it, and makes sanitized_tests build its programs.
function(qk_consider_for_sanitizers name program)
  list(JOIN qk_sanitized_tests "|" patterns)
  if(patterns AND name MATCHES "^(${patterns})$")
    set_property(TEST ${name} APPEND PROPERTY LABELS sanitize)
    if(TARGET ${program})
      add_dependencies(sanitized_tests ${program})
    endif()
  endif()
endfunction()

# qk_host_test(NAME COMMAND...) needs no device.
function(qk_host_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS host SKIP_RETURN_CODE 77 TIMEOUT 600)
  qk_consider_for_sanitizers(${name} ${ARGV1})
endfunction()

# qk_sim_test(NAME ARCH COMMAND...) runs on the simulator, posing as ARCH.
function(qk_sim_test name arch)
  set(sim ${PROJECT_BINARY_DIR}/sim)
  if(QKILN_SIMULATOR)
    set(sim ${QKILN_SIMULATOR})
  endif()
  add_test(NAME sim.${arch}.${name} COMMAND ${ARGN})
  set_tests_properties(sim.${arch}.${name} PROPERTIES LABELS sim TIMEOUT 900 ENVIRONMENT
    "QKILN_CUDA_LIB=${sim}/libcuda.so.1;QKILN_NVRTC_LIB=${sim}/libnvrtc.so;QKILN_SIM_ARCH=${arch};QKILN_CACHE=${sim}/kernels.db")
  qk_consider_for_sanitizers(sim.${arch}.${name} ${ARGV2})
endfunction()

# qk_gpu_test(NAME COMMAND...) runs on the real GPU. Without one, the command exits with 77 and counts as skipped.
function(qk_gpu_test name)
  add_test(NAME gpu.${name} COMMAND ${ARGN})
  set_tests_properties(gpu.${name} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 900 RESOURCE_LOCK gpu
    ENVIRONMENT "QKILN_CACHE=${PROJECT_BINARY_DIR}/tests/kernels.db")
endfunction()

# qk_benchmark(NAME COMMAND...) is never run by ctest. `./dev bundle` takes its program along.
function(qk_benchmark name)
  add_test(NAME benchmark.${name} COMMAND ${ARGN})
  set_tests_properties(benchmark.${name} PROPERTIES LABELS benchmark DISABLED ON)
endfunction()
