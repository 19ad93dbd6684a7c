add_library(qkiln_reference STATIC bound.c layouts.c reference.c)
target_link_libraries(qkiln_reference PUBLIC qkiln_static qkiln_internal m)
