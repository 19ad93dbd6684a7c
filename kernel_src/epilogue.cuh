// From finished sums to y: bias, gate, residual, one rounding, and the bounds on M and N.
#pragma once
#include "arguments.h"
#include "element.cuh"
#include "gate.cuh"

constexpr Type OUTPUT = QK_OUTPUT;
using Total = Either<OUTPUT == Type::int32, int, float>;

DEVICE u32 bits_of(int value) { return (u32)value; }

// Two adjacent channels of the weight, the first of them even. A gate makes one column of y from them.
struct OutputPair {
    static constexpr int BYTES = type_bytes(OUTPUT), COLUMNS = GATE == Gate::none ? 2 : 1;
    using Values = Vector<Total, COLUMNS>;
    PendingElement bias[2];
    int channel;
    int token;   // the first to be stored
    char *plain; // its place in y, if there is no residual and the pair can be stored as one

    // Call it after wait_for_earlier_kernels, and if registers allow well before the stores, to hide the read.
    DEVICE void start(const qk_output &output, int first_channel) {
        channel = first_channel;
#pragma unroll
        for (int c = 0; c < 2; c++) {
            const int row = COLUMNS == 1 && output.gate_rows ? channel / 2 + c * output.gate_rows : channel + c;
            if (output.bias && channel + c < output.n) bias[c].load((Type)output.bias_type, output.bias, row);
        }
    }

    DEVICE int column() const { return COLUMNS == 2 ? channel : channel / 2; }

    // One beyond N is not plain, and the slow way of storing nothing would hold up its block for microseconds.
    DEVICE bool exists(const qk_output &output) const { return channel < output.n; }

    DEVICE void aim(const qk_output &output, int first_token) {
        token = first_token;
        const bool is_plain = output.plain && channel + 1 < output.n;
        plain = is_plain ? output.y + token * output.row_bytes + (i64)column() * BYTES : nullptr;
    }

    DEVICE OutputPair later(const qk_output &output, int tokens) const {
        OutputPair moved = *this;
        moved.token += tokens;
        if (plain) moved.plain += tokens * output.row_bytes;
        return moved;
    }

    DEVICE Values combine(const qk_output &output, Total first, Total second) const {
        const Type type = (Type)output.bias_type;
        Values values;
        values.at[0] = OUTPUT == Type::int32 ? first : (Total)((float)first + bias[0].value(type));
        second = OUTPUT == Type::int32 ? second : (Total)((float)second + bias[1].value(type));
        values.at[COLUMNS - 1] = COLUMNS == 2 ? second : (Total)gated((float)values.at[0], (float)second);
        return values;
    }

    // As y holds them, where there is no residual.
    DEVICE auto rounded(const qk_output &output, Total first, Total second) const {
        const Values values = combine(output, first, second);
        const Total low = values.at[0], high = values.at[COLUMNS - 1];
        if constexpr (BYTES == 4 && COLUMNS == 2) return Vector<u32, 2>{{bits_of(low), bits_of(high)}};
        else if constexpr (BYTES == 4) return bits_of(low);
        else return (Either<COLUMNS == 2, u32, u16>)pair_from_floats<OUTPUT>((float)low, (float)high);
    }

    DEVICE Values residual(const qk_output &output, int at) const {
        Values values = {};
        if (OUTPUT == Type::int32 || !output.residual || at >= output.m) return values;
        const char *row = output.residual + at * output.residual_row_bytes;
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
            if (channel + c < output.n) values.at[c] = (Total)load_element(OUTPUT, row, column() + c);
        return values;
    }

    DEVICE void store(const qk_output &output, int at, Total first, Total second, Values residual) const {
        if (at >= output.m) return;
        char *row = output.y + at * output.row_bytes;
        const Values values = combine(output, first, second);
#pragma unroll
        for (int c = 0; c < COLUMNS; c++) {
            if (channel + c >= output.n) continue;
            if constexpr (OUTPUT == Type::int32) global_store(row + (i64)(column() + c) * BYTES, values.at[c]);
            else store_element(OUTPUT, row, column() + c, (float)(values.at[c] + residual.at[c]));
        }
    }
};
