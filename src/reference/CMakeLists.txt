add_library(qkiln_reference STATIC bound.c gemv.c gguf.c layouts.c product.c reference.c routing.c values.c)
target_link_libraries(qkiln_reference PUBLIC qkiln_static qkiln_internal m)
