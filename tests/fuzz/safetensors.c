/* An input is a config.json, a zero byte, and a safetensors file. */
#include "exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char path[] = "model.safetensors";
    fuzz_input input;
    fuzz_begin(&input);
    qk_settings_add_config(&input.settings, fuzz_take_json(&data, &size));
    const qk_file file = {path, (const char *)data, size};
    input.model->has_weights = true;
    fuzz_finish(&input, qk_tensors_read_safetensors(&input.model->tensors, &file), false);
    return 0;
}
