/* The dense products of a decode step, from 32 MiB up. */
#include "harness/gemv_trial.h"

#define SHAPE(name_, layout_, batch_, n_, k_)                                                                          \
    .name = (name_), .layout = QK_GEMV_##layout_, .batch = (batch_), .n = (n_), .k = (k_)
/* The scalar is 1 / sqrt(128). */
#define SCORES                                                                                                         \
    .scalar = 0.08838834764831845, .lower_clamp = -65504, .mask = true, .shared_terms = true, .output = QK_F32
#define ONE_OF_EIGHT .matrices = 8, .indices = {5}

const qk_gemv_case qk_gemv_suite[] = {{SHAPE("scores", NK, 32, 4096, 128), SCORES},
                                      {SHAPE("scores", NK, 32, 32768, 128), SCORES},
                                      {SHAPE("layer", NK, 1, 4096, 4096)},
                                      {SHAPE("layer", NK, 1, 6144, 4096)},
                                      {SHAPE("layer", NK, 1, 4096, 14336)},
                                      {SHAPE("expert", NK, 1, 16384, 4096), ONE_OF_EIGHT},
                                      {SHAPE("head", NK, 1, 32000, 4096)},
                                      {SHAPE("head", NK, 1, 128256, 4096)},
                                      {SHAPE("values", KN, 32, 128, 4096)},
                                      {SHAPE("values", KN, 32, 128, 32768)},
                                      {SHAPE("layer", KN, 1, 4096, 4096)},
                                      {SHAPE("layer", KN, 1, 6144, 4096)},
                                      {SHAPE("layer", KN, 1, 4096, 14336)},
                                      {SHAPE("expert", KN, 1, 16384, 4096), ONE_OF_EIGHT},
                                      {SHAPE("head", KN, 1, 32000, 4096)},
                                      {SHAPE("head", KN, 1, 128256, 4096)},
                                      {0}};
