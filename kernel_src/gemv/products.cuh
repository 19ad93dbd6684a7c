// A thread's sums over its tiles of the matrix.
#pragma once
#include "gemv/place.cuh"
#include "ptx/arithmetic.cuh"
#include "ptx/memory.cuh"
#include "ptx/overlap.cuh"
#include "ptx/streaming.cuh"

constexpr bool ROWS_ALIGNED = QK_ROWS_ALIGNED;
constexpr int ELEMENT_BYTES = 2;

using Elements = Vector<u32, TILE / 2>;
using Sums = float[TILE];

DEVICE float element_of(const Elements &elements, int index) {
    return to_float<QK_ELEMENT>((u16)(elements.at[index / 2] >> (index % 2 * 16)));
}

// Those from `count` on are zeros.
DEVICE Elements load_singly(const char *from, int count) {
    Elements elements = {};
#pragma unroll
    for (int i = 0; i < TILE; i++) {
        const u32 bits = i < count ? global_load<u16>(from + i * ELEMENT_BYTES) : 0;
        elements.at[i / 2] |= bits << (i % 2 * 16);
    }
    return elements;
}

DEVICE void add_row(Sums &sums, int row, const Elements &elements, const Elements &x) {
#pragma unroll
    for (int column = 0; column < TILE; column++) {
        float &sum = sums[ROWS_ARE_K ? column : row];
        sum = fused_multiply_add(element_of(elements, column), element_of(x, ROWS_ARE_K ? row : column), sum);
    }
}

// Walks a thread's tiles along K.
struct Tiles {
    const qk_gemv_arguments &arguments;
    const char *tile, *x;
    int k_left, n_left, k_step;

    DEVICE Tiles(const qk_gemv_arguments &given, const Place &place)
        : arguments(given), tile(given.matrix + place.first_n() * n_bytes() + place.first_k() * k_bytes()),
          x(given.x + place.entry * given.x_bytes + place.first_k() * ELEMENT_BYTES), k_left(given.k - place.first_k()),
          n_left(given.n - place.first_n()), k_step(place.k_step()) {}

    DEVICE i64 k_bytes() const { return ROWS_ARE_K ? arguments.row_bytes : (i64)ELEMENT_BYTES; }
    DEVICE i64 n_bytes() const { return ROWS_ARE_K ? (i64)ELEMENT_BYTES : arguments.row_bytes; }

    DEVICE void pick(int matrix, bool exists) {
        if (exists && n_left > 0) tile += matrix * arguments.matrix_bytes;
        else k_left = 0;
    }

    // Only whole tiles, so that it stays inside the matrix. Two threads share a sector.
    DEVICE void prefetch(const char *first, int steps_on) const {
        const int k_on = steps_on * k_step;
        if (k_left - k_on < TILE || n_left < TILE || thread_index() % 2) return;
        const char *from = first + k_on * k_bytes();
#pragma unroll
        for (int row = 0; row < TILE; row++, from += arguments.row_bytes) prefetch_to_l2(from);
    }

    // It may come before the wait, as prefetch_to_l2 explains. Indices may not be read by then, so the host asks for
    // none with them.
    DEVICE void prefetch_first_steps(int matrix) const {
        if ((int)block_index() >= arguments.pace.early_blocks) return;
#pragma unroll 1
        for (int step = 0; step < arguments.pace.early_steps; step++)
            prefetch(tile + matrix * arguments.matrix_bytes, step);
    }

    DEVICE void let_next_kernel_start_if_closing() const {
        if (k_left <= (i64)arguments.pace.closing_steps * k_step) let_next_kernel_start();
    }

    // What lies outside the matrix is zeros.
    DEVICE void load_tile(Elements (&rows)[TILE]) const {
        const int rows_left = ROWS_ARE_K ? k_left : n_left, columns_left = ROWS_ARE_K ? n_left : k_left;
        const char *from = tile;
        if (ROWS_ALIGNED && columns_left >= TILE) {
#pragma unroll
            for (int row = 0; row < TILE; row++, from += arguments.row_bytes)
                rows[row] = row < rows_left ? global_load_once(from) : Elements{};
        } else {
#pragma unroll
            for (int row = 0; row < TILE; row++, from += arguments.row_bytes)
                rows[row] = load_singly(from, row < rows_left ? columns_left : 0);
        }
    }

    DEVICE void add_products(Sums &sums) {
#pragma unroll 1
        while (k_left > 0) {
            Elements rows[TILE];
            load_tile(rows);
            const Elements x_elements =
                arguments.x_aligned && k_left >= TILE ? global_load<Elements>(x) : load_singly(x, k_left);
            let_next_kernel_start_if_closing();
            if (k_left <= arguments.pace.tail_steps * k_step) prefetch(tile, 1);
#pragma unroll
            for (int row = 0; row < TILE; row++) add_row(sums, row, rows[row], x_elements);
            k_left -= k_step;
            tile += k_step * k_bytes();
            x += k_step * ELEMENT_BYTES;
        }
    }
};
