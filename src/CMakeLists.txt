# What code inside the project needs to include any of its headers.
add_library(qkiln_internal INTERFACE)
target_include_directories(qkiln_internal INTERFACE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
target_link_libraries(qkiln_internal INTERFACE cuda_headers)

file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernel_src/*)
add_custom_command(OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/kernel_src -DOUTPUT=embedded.c
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake
  DEPENDS ${kernel_files} ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake
  COMMENT "Embedding the kernel files" VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS
  base/*.c problem/*.c plan/*.c jit/*.c device/*.c runtime/*.c ${PROJECT_SOURCE_DIR}/cache/*.c)
set(dependencies PkgConfig::SQLITE PkgConfig::XXHASH Threads::Threads ${CMAKE_DL_LIBS} m)
add_library(qkiln_objects OBJECT ${sources} embedded.c)
target_link_libraries(qkiln_objects PRIVATE qkiln_internal ${dependencies})
# A wheel is built in a temporary folder, which its users must not load code from.
if(QKILN_NVRTC AND NOT SKBUILD)
  set_source_files_properties(jit/nvrtc_library.c PROPERTIES COMPILE_DEFINITIONS QK_BUILD_NVRTC="${QKILN_NVRTC}")
endif()

add_library(qkiln SHARED $<TARGET_OBJECTS:qkiln_objects>)
add_library(qkiln::qkiln ALIAS qkiln)
add_library(qkiln_static STATIC $<TARGET_OBJECTS:qkiln_objects>)
foreach(library qkiln qkiln_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${dependencies})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME qkiln
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
set_target_properties(qkiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
# Its fork and exit handlers must outlive a dlclose.
target_link_options(qkiln PRIVATE LINKER:-z,nodelete)

add_subdirectory(reference)
add_subdirectory(model)
add_subdirectory(harness)
add_subdirectory(cli)
