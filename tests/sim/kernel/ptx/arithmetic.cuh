DEVICE u32 and_or(u32 value, u32 mask, u32 bits) { return (value & mask) | bits; }

// __byte_perm ignores the top bit of each nibble, unlike a bare prmt.
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
    const u64 bytes = (u64)high << 32 | low;
    u32 picked = 0;
    for (u32 i = 0; i < 4; i++) picked |= (u32)(u8)(bytes >> 8 * (selector >> 4 * i & 7)) << 8 * i;
    return picked;
}

DEVICE float fused_multiply_add(float a, float b, float c) { return sim::device.float_fma(a, b, c); }

template <Type TYPE> DEVICE u32 pair_fma(u32 a, u32 b, u32 c) {
    return (TYPE == Type::f16 ? sim::device : sim::sm_80()).pair_fma(sim::FORMAT<TYPE>, a, b, c);
}

// a * 1 + b and a * b - 0 round as the sum and the product do, signs of zero included.
template <Type TYPE> DEVICE u32 pair_add(u32 a, u32 b) {
    return pair_fma<TYPE>(a, TYPE == Type::f16 ? 0x3c003c00 : 0x3f803f80, b);
}
template <Type TYPE> DEVICE u32 pair_multiply(u32 a, u32 b) { return pair_fma<TYPE>(a, b, 0x80008000); }

template <Type TYPE> DEVICE u32 pair_from_floats(float low, float high) {
    return sim::sm_80().pair_from_floats(sim::FORMAT<TYPE>, low, high);
}

template <Type TYPE> DEVICE float to_float(u16 bits) { return sim::device.to_float(sim::FORMAT<TYPE>, bits); }
