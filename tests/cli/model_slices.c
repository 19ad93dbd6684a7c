/* Compares random slices and fusions of the layers of each model named with the whole layers. */
#include "exercise.h"

#include <stdio.h>

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        qk_model *model = NULL;
        printf("%s\n", arguments[i]);
        fflush(stdout);
        const bool exercised = qk_model_open(arguments[i], &model) == QK_OK && exercise_model(model, 20) > 0;
        qk_model_close(model);
        if (exercised) continue;
        fprintf(stderr, "%s\n", qk_model_last_error());
        return 1;
    }
    return count < 2;
}
