#include "problem/tables.h"

static const float nf4[16] = {-1.0F,          -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
                              -0.0910500363F, 0.0F,          0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,
                              0.440709829F,   0.562617004F,  0.722956836F,  1.0F};
static const float iq4_nl[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

const float *qk_builtin_table(qk_type type) { return type == QK_NF4 ? nf4 : type == QK_IQ4_NL ? iq4_nl : NULL; }
