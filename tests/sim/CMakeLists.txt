# Stand-ins for libcuda and libnvrtc: see docs/simulator.md.
include(CheckCXXCompilerFlag)

# The binary format names all that shapes a kernel's binary, so that a cache never serves a stale one.
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS kernel/*)
file(GLOB compiler_sources CONFIGURE_DEPENDS compiler/*.c)
set(fingerprint "${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
foreach(file IN LISTS kernel_files compiler_sources ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/binary.h)
  file(SHA256 ${file} hash)
  string(APPEND fingerprint ${hash})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
string(SHA256 fingerprint "${fingerprint}")
string(SUBSTRING ${fingerprint} 0 16 fingerprint)

add_custom_command(OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR}/kernel -DOUTPUT=embedded.c
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake
  DEPENDS ${kernel_files} ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake
  COMMENT "Embedding the simulator's kernel files" VERBATIM)

add_library(qkiln_sim_nvrtc SHARED ${compiler_sources} embedded.c)
set_target_properties(qkiln_sim_nvrtc PROPERTIES OUTPUT_NAME nvrtc C_VISIBILITY_PRESET default)
check_cxx_compiler_flag(-ftrivial-auto-var-init=pattern QKILN_CXX_PATTERN_INIT)
check_cxx_compiler_flag(-fstack-reuse=none QKILN_CXX_STACK_REUSE)
get_filename_component(linker_folder ${CMAKE_LINKER} DIRECTORY)
target_compile_definitions(qkiln_sim_nvrtc PRIVATE
  QK_SIM_CXX="${CMAKE_CXX_COMPILER}" QK_SIM_PATH="${linker_folder}:/usr/bin:/bin"
  $<$<BOOL:${QKILN_CXX_PATTERN_INIT}>:QK_SIM_PATTERN_INIT> $<$<BOOL:${QKILN_CXX_STACK_REUSE}>:QK_SIM_STACK_REUSE>)

file(GLOB driver_sources CONFIGURE_DEPENDS device/*.cpp driver/*.cpp)
add_library(qkiln_sim_cuda SHARED ${driver_sources})
set_target_properties(qkiln_sim_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
# Optimised in every build type, as the tests spend their time here.
target_compile_options(qkiln_sim_cuda PRIVATE -O2 -g1 -fno-exceptions -fno-semantic-interposition)
set_source_files_properties(device/mma.cpp device/wgmma.cpp device/barrier.cpp PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(driver/control.cpp driver/libraries.cpp ${compiler_sources} PROPERTIES
  COMPILE_DEFINITIONS QK_SIM_FORMAT="sim-${fingerprint}")

# Never instrumented: sanitizers cannot follow the fibers, and still see the libraries' locks, copies and allocations.
foreach(library qkiln_sim_cuda qkiln_sim_nvrtc)
  target_include_directories(${library} PRIVATE .)
  target_link_libraries(${library} PRIVATE qkiln_internal PkgConfig::XXHASH Threads::Threads ${CMAKE_DL_LIBS})
  target_compile_options(${library} PRIVATE -fno-sanitize=all)
  target_link_options(${library} PRIVATE -fno-sanitize=all
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,-Bsymbolic,-z,nodelete,-z,defs)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
endforeach()

add_custom_target(qkiln_sim DEPENDS qkiln_sim_cuda qkiln_sim_nvrtc)

qk_test_program(test_simulator selftest/rig.c selftest/compiler.c selftest/driver.c selftest/kernels.c
  selftest/bytes.c LIBRARIES qkiln_sim_cuda qkiln_sim_nvrtc)
target_include_directories(test_simulator PRIVATE .)
target_compile_definitions(test_simulator PRIVATE SELFTEST_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/selftest")
qk_sim_test(simulator sm_90a test_simulator)
