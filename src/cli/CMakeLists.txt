file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(qkiln_tool ${sources})
foreach(library qkiln_harness qkiln_reference qkiln_model_static)
  target_link_libraries(qkiln_tool PRIVATE $<TARGET_NAME_IF_EXISTS:${library}>)
endforeach()
target_link_libraries(qkiln_tool PRIVATE
  qkiln_static qkiln_internal PkgConfig::JANSSON PkgConfig::SQLITE Threads::Threads ${CMAKE_DL_LIBS} m)
set_target_properties(qkiln_tool PROPERTIES OUTPUT_NAME qkiln RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
