/* An input is a GGUF file. */
#include "exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char path[] = "model.gguf";
    const qk_file file = {path, (const char *)data, size};
    fuzz_input input;
    fuzz_begin(&input);
    input.model->has_weights = true;
    fuzz_finish(&input, qk_gguf_read(&file, &input.model->tensors, &input.model->gguf), true);
    return 0;
}
