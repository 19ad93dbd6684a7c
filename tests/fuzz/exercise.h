/* Does to a model all that a caller can without a GPU, and aborts if the library breaks a promise. */
#ifndef QK_TESTS_FUZZ_EXERCISE_H
#define QK_TESTS_FUZZ_EXERCISE_H

#include "model/model.h"

/* Compares `slices` random slices and fusions of each of the first layers with the whole layer. Returns how many
 * layers could be read. */
int exercise_model(const qk_model *model, int slices);

/* A model on its way to being opened from memory, in which a sanitizer sees every byte that is out of bounds. */
typedef struct fuzz_input {
    qk_model *model;
    qk_settings settings;
} fuzz_input;

void fuzz_begin(fuzz_input *input);
/* Parses JSON up to a zero byte, and moves past that. NULL if it is not valid. */
json_t *fuzz_take_json(const uint8_t **data, size_t *size);
/* If the tensors were read, finds and exercises the layers. Frees everything. */
void fuzz_finish(fuzz_input *input, qk_status so_far, bool is_gguf);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
