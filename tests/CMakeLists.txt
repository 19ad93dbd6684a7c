pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
include(${PROJECT_SOURCE_DIR}/cmake/Tests.cmake)

add_subdirectory(sim)
add_subdirectory(unit)
add_subdirectory(cache)
add_subdirectory(kernels)
add_subdirectory(serving)
add_subdirectory(cli)
