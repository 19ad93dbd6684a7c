/* An input is a config.json; and perhaps a zero byte, a byte that picks a quantiser's own file, and that file. */
#include "exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_input input;
    fuzz_begin(&input);
    qk_settings_add_config(&input.settings, fuzz_take_json(&data, &size));
    if (size) {
        const qk_side_file *file = &qk_side_files[*data++ % QK_SIDE_FILES];
        size--;
        qk_settings_add_side_file(&input.settings, file, fuzz_take_json(&data, &size));
    }
    fuzz_finish(&input, QK_OK, false);
    return 0;
}
