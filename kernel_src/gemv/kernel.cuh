// The dense batched GEMV, on CUDA cores.
#pragma once
#include "element.cuh"
#include "gemv/totals.cuh"

// The narrow kernel needs more registers, and so does the compiler for Blackwell.
constexpr int RESIDENT_BLOCKS = QK_GEMV_RESIDENT_BLOCKS - (ROWS_ALIGNED && __CUDA_ARCH__ < 1000 ? 0 : 1);

// An element of the bias, the residual or the mask. It is loaded beside the first tile, and used after the last.
struct Term {
    PendingElement element;

    DEVICE void load(const qk_gemv_rows &rows, int row, int n) {
        if (rows.start) element.load((Type)rows.type, rows.start, row * rows.stride + n);
    }

    DEVICE float value(const qk_gemv_rows &rows) const { return element.value((Type)rows.type); }
};

// Comparisons, because float_max and float_min would hide a NaN.
DEVICE float limited(const qk_gemv_arguments &arguments, float value, const Term &mask) {
    if (value < arguments.lower_clamp) value = arguments.lower_clamp;
    const float most = mask.value(arguments.mask);
    return arguments.mask.start && (most < value || most != most) ? most : value;
}

KERNEL(qk_gemv_arguments, THREADS, RESIDENT_BLOCKS) {
    const Place place(arguments);
    Tiles tiles(arguments, place);
    tiles.let_next_kernel_start_if_closing();
    tiles.prefetch_first_steps(place.entry);
    if (arguments.indices && thread_index() == 0) prefetch_to_l2(arguments.indices + (i64)place.entry * 4);
    const Totals totals = {place};
    totals.start();
    const int n = place.block_n + thread_index();
    const bool has_output = place.rank == 0 && thread_index() < place.outputs() && n < arguments.n;
    wait_for_earlier_kernels();

    const int matrix = arguments.indices ? global_load<int>(arguments.indices + (i64)place.entry * 4) : place.entry;
    const bool has_matrix = (u32)matrix < (u32)arguments.matrix_count;
    tiles.pick(matrix, has_matrix);
    Term bias, residual, mask;
    if (has_output) {
        if (has_matrix) bias.load(arguments.bias, matrix, n);
        residual.load(arguments.residual, place.entry, n);
        mask.load(arguments.mask, place.entry, n);
    }
    Sums sums = {};
    tiles.add_products(sums);
    let_next_kernel_start(); // for threads that had no tile
    const float total = totals.finish(sums);
    if (!has_output) return;

    const float value =
        fused_multiply_add(total, arguments.scalar, bias.value(arguments.bias)) + residual.value(arguments.residual);
    store_element((Type)arguments.output, arguments.y, place.entry * arguments.y_stride + n,
                  limited(arguments, value, mask));
}
