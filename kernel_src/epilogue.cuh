// From fp32 sums to y: the bias, one rounding, and the bounds on M and N.
#pragma once
#include "arguments.h"
#include "element.cuh"

constexpr Type OUTPUT = QK_OUTPUT;

// Two adjacent channels of y, the first of them even.
struct OutputPair {
    static constexpr int BYTES = type_bytes(OUTPUT);
    float bias[2];
    int channel;

    // Call it after wait_for_earlier_kernels, and well before the stores, to hide the read.
    DEVICE void start(const qk_output &output, int first_channel) {
        channel = first_channel;
#pragma unroll
        for (int c = 0; c < 2; c++) {
            const bool present = output.bias && channel + c < output.n;
            bias[c] = present ? load_element((Type)output.bias_type, output.bias, channel + c) : 0.0F;
        }
    }

    DEVICE bool is_whole(const qk_output &output) const { return output.pairs_aligned && channel + 1 < output.n; }

    // `whole` is is_whole(), which a caller with many tokens tests once.
    DEVICE void store(const qk_output &output, bool whole, int token, float first, float second) const {
        if (token >= output.m) return;
        char *row = output.y + token * output.row_bytes;
        const Vector<float, 2> values = {{first + bias[0], second + bias[1]}};
        if (whole) {
            char *to = row + (i64)channel * BYTES;
            if constexpr (OUTPUT == Type::f32) global_store(to, values);
            else global_store(to, pair_from_floats<OUTPUT>(values.at[0], values.at[1]));
            return;
        }
#pragma unroll
        for (int c = 0; c < 2; c++)
            if (channel + c < output.n) store_element(OUTPUT, row, channel + c, values.at[c]);
    }
};
