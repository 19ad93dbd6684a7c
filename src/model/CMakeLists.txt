file(GLOB sources CONFIGURE_DEPENDS *.c formats/*.c)
add_library(qkiln_model_objects OBJECT ${sources})
target_link_libraries(qkiln_model_objects PRIVATE qkiln_internal PkgConfig::JANSSON)

# libqkiln does not export these helpers, so the shared library has its own copy.
set(helpers ../base/numbers.c ../base/library.c)
add_library(qkiln_model SHARED $<TARGET_OBJECTS:qkiln_model_objects> ${helpers})
add_library(qkiln_model_static STATIC $<TARGET_OBJECTS:qkiln_model_objects>)
target_link_libraries(qkiln_model PUBLIC qkiln PRIVATE qkiln_internal)
target_link_libraries(qkiln_model_static PUBLIC qkiln_static)
foreach(library qkiln_model qkiln_model_static)
  target_link_libraries(${library} PRIVATE PkgConfig::JANSSON Threads::Threads ${CMAKE_DL_LIBS} m)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME qkiln_model
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
set_target_properties(qkiln_model PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
if(NOT QKILN_SANITIZE)
  # Catches a use of libqkiln's internals, which that library does not export.
  target_link_options(qkiln_model PRIVATE LINKER:--no-undefined)
endif()
