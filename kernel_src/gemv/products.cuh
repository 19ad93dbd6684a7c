// A thread's sums over its tiles of the matrix.
#pragma once
#include "gemv/place.cuh"
#include "ptx/arithmetic.cuh"
#include "ptx/async_copy.cuh"
#include "ptx/memory.cuh"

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

// Walks a thread's tiles along K. Aligned rows pass through shared memory, where each thread has slots of its own:
// loads into registers leave the compiler so few that it waits for some rows before it asks for the rest.
struct Tiles {
    static constexpr int SLOT_STRIDE = THREADS * sizeof(Elements);
    const qk_gemv_arguments &arguments;
    const char *tile, *x;
    int k_left, n_left, k_step;
    Elements x_elements = {};

    DEVICE Tiles(const qk_gemv_arguments &given, const Place &place)
        : arguments(given), tile(given.matrix + place.first_n() * n_bytes() + place.first_k() * k_bytes()),
          x(given.x + place.entry * given.x_bytes + place.first_k() * ELEMENT_BYTES), k_left(given.k - place.first_k()),
          n_left(given.n - place.first_n()), k_step(place.k_step()) {}

    DEVICE i64 k_bytes() const { return ROWS_ARE_K ? arguments.row_bytes : (i64)ELEMENT_BYTES; }
    DEVICE i64 n_bytes() const { return ROWS_ARE_K ? (i64)ELEMENT_BYTES : arguments.row_bytes; }
    static DEVICE SharedAddress slot(int row) {
        return shared_base() + row * SLOT_STRIDE + thread_index() * (int)sizeof(Elements);
    }

    // Those that lie inside the matrix.
    DEVICE int elements_in(int row) const {
        const int rows = ROWS_ARE_K ? k_left : n_left, columns = ROWS_ARE_K ? n_left : k_left;
        return row >= rows ? 0 : columns < TILE ? columns : TILE;
    }

    DEVICE void copy_rows() const {
        const char *from = tile;
        if (k_left >= TILE && n_left >= TILE) {
#pragma unroll
            for (int row = 0; row < TILE; row++, from += arguments.row_bytes) async_copy(slot(row), from);
        } else {
#pragma unroll 1
            for (int row = 0; row < TILE; row++, from += arguments.row_bytes)
                async_copy_part(slot(row), elements_in(row) ? from : tile, elements_in(row) * ELEMENT_BYTES);
        }
        async_commit();
    }

    DEVICE void request() {
        if (k_left <= 0) return;
        if constexpr (ROWS_ALIGNED) copy_rows();
        x_elements = arguments.x_aligned && k_left >= TILE ? global_load<Elements>(x) : load_singly(x, k_left);
    }

    DEVICE void start(int matrix, bool exists) {
        if (exists && n_left > 0) tile += matrix * arguments.matrix_bytes;
        else k_left = 0;
        request();
    }

    DEVICE Elements row_of_tile(int row) const {
        if constexpr (ROWS_ALIGNED) return shared_load<Elements>(slot(row));
        return load_singly(tile + row * arguments.row_bytes, elements_in(row));
    }

    DEVICE void add_products(Sums &sums) {
#pragma unroll 1
        while (k_left > 0) {
            if constexpr (ROWS_ALIGNED) async_wait<0>();
#pragma unroll
            for (int row = 0; row < TILE; row++) add_row(sums, row, row_of_tile(row), x_elements);
            k_left -= k_step;
            tile += k_step * k_bytes();
            x += k_step * ELEMENT_BYTES;
            request();
        }
    }
};
