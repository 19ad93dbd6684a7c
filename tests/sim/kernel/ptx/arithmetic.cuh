DEVICE u32 and_xor(u32 value, u32 mask, u32 bits) { return (value & mask) ^ bits; }

// __byte_perm ignores the top bit of each nibble, unlike a bare prmt.
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
    const u64 bytes = (u64)high << 32 | low;
    u32 picked = 0;
    for (u32 i = 0; i < 4; i++) picked |= (u32)(u8)(bytes >> 8 * (selector >> 4 * i & 7)) << 8 * i;
    return picked;
}

DEVICE u32 pick_bytes_or_signs(u32 low, u32 high, u32 selector) {
    u32 picked = pick_bytes(low, high, selector);
    for (u32 i = 0; i < 4; i++) {
        const u32 byte = 0xffU << 8 * i;
        if (selector >> 4 * i & 8) picked = picked >> 8 * i & 0x80 ? picked | byte : picked & ~byte;
    }
    return picked;
}

DEVICE u32 add_byte_products(u32 a, u32 b, u32 sum) {
    for (int at = 0; at < 32; at += 8) sum += (a >> at & 0xff) * (b >> at & 0xff);
    return sum;
}
DEVICE u32 both_halves(u32 pair, int half) { return (half == 0 ? pair & 0xffff : pair >> 16) * 0x10001; }

DEVICE float float_from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }
DEVICE float fused_multiply_add(float a, float b, float c) { return sim::device.float_fma(a, b, c); }
// A GPU puts -0 below +0.
DEVICE float float_max(float a, float b) {
    return a == b ? float_from_bits(bits_of(a) & bits_of(b)) : a > b || b != b ? a : b;
}
DEVICE float float_min(float a, float b) { return -float_max(-a, -b); }
DEVICE float at_most(float value, float most) {
    return value != value || most != most ? value + most : float_min(value, most);
}
DEVICE float at_least(float value, float least) { return -at_most(-value, -least); }
DEVICE float magnitude(float value) { return __builtin_fabsf(value); }
// These two take a GPU's steps, so that their errors are of its size.
DEVICE float fast_exp(float x) { return sim::device.power_of_two(x * 1.44269504F); }
DEVICE float fast_divide(float a, float b) { return a * (magnitude(b) > 0x1p126F ? 0 : 1 / b); }
DEVICE float error_function(float x) { return sim::device.error_function(x); }

constexpr bool HAS_FP8 = __CUDA_ARCH__ >= 890;

DEVICE u32 pair_from_e4m3(u16 codes) { return sim::sm_89().pair_from_e4m3(codes); }
DEVICE u16 e4m3_from_floats(float low, float high) {
    return u16(sim::sm_89().e4m3_from_float(low) | sim::sm_89().e4m3_from_float(high) << 8);
}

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
