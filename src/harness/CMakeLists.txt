# What the tool and the tests share: a device, made-up layers, checking and timing.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(qkiln_harness STATIC ${sources})
target_link_libraries(qkiln_harness PUBLIC qkiln_reference Threads::Threads ${CMAKE_DL_LIBS})
