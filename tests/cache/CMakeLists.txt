add_library(cache_test_support STATIC support.c)
target_link_libraries(cache_test_support PUBLIC
  qkiln_static qkiln_internal PkgConfig::CMOCKA PkgConfig::SQLITE PkgConfig::XXHASH)

foreach(name store settings faults locks stress format maintenance)
  qk_test_program(cache_${name} test_${name}.c LIBRARIES cache_test_support)
  qk_host_test(cache.${name} cache_${name})
endforeach()
set_tests_properties(cache.format PROPERTIES WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

qk_test_program(cache_command test_command.c LIBRARIES cache_test_support PkgConfig::JANSSON)
qk_host_test(cache.command cache_command $<TARGET_FILE:qkiln_tool>)

qk_test_program(cache_timing timing.c LIBRARIES cache_test_support)
