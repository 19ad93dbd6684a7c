// Table codes to 16-bit floats, through pairs at the start of shared memory.
#pragma once
#include "decode/codes.cuh"
#include "two_level.cuh"

// A table with more entries than there are banks has a copy for each lane, so look-ups never conflict.
constexpr int ENTRY_SHIFT = TABLE_ENTRIES > WARP ? 7 : 2;
// The table of two-level scales follows it.
constexpr int SCALE_TABLE_AT = ((TABLE_ENTRIES << ENTRY_SHIFT) + 1023) / 1024 * 1024;
constexpr int TABLE_BYTES = SCALE_TABLE_AT + (TWO_LEVEL ? 1024 : 0);

// Each of THREADS threads calls it, and all must then synchronise.
template <int THREADS> DEVICE void fill_table(const qk_packed_weights &weights, int thread) {
    constexpr int WORDS = TABLE_ENTRIES > WARP ? 4 : 1, STORES = (TABLE_ENTRIES << ENTRY_SHIFT) / (4 * WORDS);
    // These are read first and stored last, so that both tables come in one trip to memory.
    Vector<u32, 4> scales[THREADS < 64 ? 2 : 1] = {};
#pragma unroll
    for (int i = 0; TWO_LEVEL && i * THREADS < 64; i++)
        scales[i] = global_load<Vector<u32, 4>>(weights.second_level + ((i * THREADS + thread) & 63) * 16L);
#pragma unroll 8
    for (int first = 0; first < STORES; first += THREADS) {
        const int i = first + thread;
        if (STORES % THREADS && i >= STORES) break;
        const auto values = global_load<Vector<float, 2>>(weights.table + (i64)(i * 4 * WORDS >> ENTRY_SHIFT) * 8);
        Vector<u32, WORDS> copies;
#pragma unroll
        for (int w = 0; w < WORDS; w++) copies.at[w] = pair_from_floats<ACTIVATION>(values.at[0], values.at[1]);
        shared_store(shared_base() + i * 4 * WORDS, copies);
    }
#pragma unroll
    for (int i = 0; TWO_LEVEL && i * THREADS < 64; i++)
        if (thread < 64) shared_store(shared_base() + SCALE_TABLE_AT + (i * THREADS + thread) * 16, scales[i]);
}

DEVICE float scale_table_entry(u32 code) { return shared_load<float>(shared_base() + SCALE_TABLE_AT + code * 4); }

DEVICE u32 look_up(u32 word, int at, int lane) {
    const u32 copy = TABLE_ENTRIES > WARP ? lane * 4 : 0;
    // Where no index crosses a byte, four share a mask, and one multiply then makes each address.
    if constexpr (TABLE_BITS == 2 || TABLE_BITS == 4 || TABLE_BITS == 8) {
        const u32 indices = word >> (at & 4) & EACH_BYTE * (low_bits(TABLE_BITS) << at % 4);
        const u32 weight = 1U << (ENTRY_SHIFT - at % 4) << at / 8 * 8;
        return shared_load<u32>(add_byte_products(indices, weight, shared_base() + copy));
    }
    return shared_load<u32>(shared_base() +
                            and_xor(shift_left(word, ENTRY_SHIFT - at), low_bits(TABLE_BITS) << ENTRY_SHIFT, copy));
}

DEVICE u32 decode_by_table(CodeField field, int lane) {
    const u32 first = look_up(field.word, field.at, lane);
    if constexpr (BITS < 8) return first;
    else return pick_bytes(first, look_up(field.word, field.at + 8, lane), 0x5410);
}
