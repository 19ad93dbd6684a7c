if(QKILN_CUDA_STUB)
  set(driver ${QKILN_CUDA_STUB})
else()
  set(driver qkiln_sim_cuda)
endif()

configure_file(matmul.c matmul.cpp COPYONLY)
add_executable(matmul_c matmul.c)
add_executable(matmul_cxx ${CMAKE_CURRENT_BINARY_DIR}/matmul.cpp)
set_target_properties(matmul_c PROPERTIES C_STANDARD 99)

foreach(example matmul_c matmul_cxx)
  target_link_libraries(${example} PRIVATE qkiln cuda_headers ${driver})
  # The run path has libqkiln's folder alone, so that the real driver is loaded, and not what stood in for it here.
  set_target_properties(${example} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/..")
  qk_sim_test(example.${example} sm_90a env LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/sim $<TARGET_FILE:${example}>)
  qk_gpu_test(example.${example} ${CMAKE_CURRENT_SOURCE_DIR}/with_driver.sh $<TARGET_FILE:${example}>)
endforeach()
