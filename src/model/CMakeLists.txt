file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(qkiln_model_objects OBJECT ${sources})
target_link_libraries(qkiln_model_objects PRIVATE qkiln_internal PkgConfig::JANSSON)

add_library(qkiln_model SHARED $<TARGET_OBJECTS:qkiln_model_objects>)
add_library(qkiln_model_static STATIC $<TARGET_OBJECTS:qkiln_model_objects>)
foreach(library qkiln_model qkiln_model_static)
  target_include_directories(${library} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${library} PRIVATE PkgConfig::JANSSON)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME qkiln_model
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
set_target_properties(qkiln_model PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
if(NOT QKILN_SANITIZE)
  # Catches a use of libqkiln's internals, which that library does not export.
  target_link_options(qkiln_model PRIVATE LINKER:--no-undefined)
endif()
