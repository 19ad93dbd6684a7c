# The shared libraries, the public headers and the tool; and but for a wheel, what C projects need to find them.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set_target_properties(qkiln_model PROPERTIES INSTALL_RPATH "$ORIGIN" EXPORT_NAME model)
install(DIRECTORY include/ TYPE INCLUDE)
install(TARGETS qkiln_tool)
if(SKBUILD)
  # A wheel holds no links, so each library has the one name that is loaded.
  set_property(TARGET qkiln qkiln_model PROPERTY VERSION)
  install(TARGETS qkiln qkiln_model LIBRARY NAMELINK_SKIP)
  return()
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/qkiln)
install(TARGETS qkiln qkiln_model EXPORT qkiln INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT qkiln NAMESPACE qkiln:: FILE qkilnConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(qkilnConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/qkilnConfigVersion.cmake DESTINATION ${package_folder})

# Paths start from the .pc file, so that they are right under any --prefix and after a move.
file(RELATIVE_PATH includes_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library qkiln qkiln_model)
  configure_file(cmake/${library}.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
