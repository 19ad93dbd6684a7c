foreach(name reference checker formats)
  qk_test_program(test_${name} test_${name}.c LIBRARIES qkiln_harness)
  qk_host_test(${name} test_${name})
endforeach()

qk_test_program(test_kernels main.c subject.c formats.c cases.c pairwise.c
  decoding.c groups.c matrix.c numerics.c plans.c reported.c shapes.c streams.c tilings.c LIBRARIES qkiln_harness)
qk_gpu_test(kernels test_kernels)
# Compiling is most of the time, so the mma loop's tests are divided between two targets.
qk_sim_test(kernels sm_90a test_kernels !mma.*)
qk_sim_test(kernels.mma sm_90a test_kernels mma.pairwise_matrix mma.every_code* mma.every_scale_byte mma.named_formats
  mma.mxfp4_* mma.two_level_* mma.every_tiling mma.chain_* mma.gathers_* mma.signs_*)
qk_sim_test(kernels sm_80 test_kernels !pairwise_matrix !every_code* !every_scale_byte !named_formats
  !mxfp4_* !two_level_* !gathers_* !signs_*)
# These differ from sm_80 only in shared memory, which changes the tilings, and in dependent launch.
foreach(arch sm_86 sm_89 sm_100 sm_120)
  qk_sim_test(kernels ${arch} test_kernels every_tiling chain_of_dependent_products)
endforeach()
