# SQLite, xxHash and jansson, as the targets PkgConfig::SQLITE, PkgConfig::XXHASH and PkgConfig::JANSSON.
option(QKILN_PRIVATE_DEPENDENCIES "Link SQLite, xxHash and jansson statically, and hide their names" OFF)
set(advice "on Debian or Ubuntu: apt-get install pkg-config libsqlite3-dev libxxhash-dev libjansson-dev")

find_package(Threads REQUIRED)
find_package(PkgConfig)

function(qk_find_dependency name module)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${name} IMPORTED_TARGET ${module})
  endif()
  if(NOT ${name}_FOUND)
    message(FATAL_ERROR "pkg-config did not find ${module}; ${advice}")
  endif()
  if(NOT QKILN_PRIVATE_DEPENDENCIES)
    return()
  endif()
  find_library(QKILN_${name}_ARCHIVE lib${${name}_LIBRARIES}.a HINTS ${${name}_LIBDIR})
  if(NOT QKILN_${name}_ARCHIVE)
    message(FATAL_ERROR "lib${${name}_LIBRARIES}.a was not found: install it, or set QKILN_PRIVATE_DEPENDENCIES=OFF")
  endif()
  set_target_properties(PkgConfig::${name} PROPERTIES
    INTERFACE_LINK_LIBRARIES "${QKILN_${name}_ARCHIVE};Threads::Threads;${CMAKE_DL_LIBS};m"
    INTERFACE_LINK_OPTIONS LINKER:--exclude-libs,ALL)
endfunction()

qk_find_dependency(SQLITE sqlite3)
qk_find_dependency(XXHASH libxxhash>=0.8)
qk_find_dependency(JANSSON jansson)
