qk_test_program(test_quantize main.c activations.c weights.c LIBRARIES qkiln_harness)
qk_gpu_test(quantize test_quantize)
qk_sim_test(quantize sm_90a test_quantize)
qk_sim_test(quantize sm_80 test_quantize)
