DEVICE void load_matrices(u32 (&matrices)[4], SharedAddress row) { sim::device.load_matrices(matrices, row); }

template <Type TYPE> DEVICE void mma(float (&sums)[4], const u32 (&weights)[4], u32 x_low, u32 x_high) {
    static_assert(TYPE != Type::int8, "int8 products have int sums");
    (TYPE == Type::e4m3 ? sim::sm_89() : sim::sm_80()).mma(sim::FORMAT<TYPE>, sums, weights, x_low, x_high);
}

template <Type TYPE> DEVICE void mma(int (&sums)[4], const u32 (&weights)[4], u32 x_low, u32 x_high) {
    static_assert(TYPE == Type::int8, "only int8 products have int sums");
    sim::sm_80().mma(sim::Format::int8, sums, weights, x_low, x_high);
}

DEVICE void mma_f16_sums(u32 (&sums)[2], const u32 (&weights)[4], u32 x_low, u32 x_high) {
    sim::sm_80().mma_f16_sums(sums, weights, x_low, x_high);
}
