// The workspace through which the mma loop's blocks split K.
#pragma once
#include "epilogue.cuh"

using PartialPair = Vector<Total, 2>;

DEVICE char *partial_pair(const qk_matmul_arguments &arguments, int rank, int token, int channel) {
    const i64 row = (i64)rank * arguments.m + token;
    return arguments.partial_sums + (row * arguments.weights.n_tiles * QK_TILE_N + channel) * 4;
}
