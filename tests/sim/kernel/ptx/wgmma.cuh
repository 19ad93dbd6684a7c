DEVICE void wgmma_fence() { sim::sm_90a().wgmma_fence(); }
DEVICE void wgmma_commit() { sim::sm_90a().wgmma_commit(); }
template <int PENDING> DEVICE void wgmma_wait() {
    static_assert(PENDING >= 0, "wgmma.wait_group takes a count");
    sim::sm_90a().wgmma_wait(PENDING);
}

template <Type TYPE, bool ADD, int SUMS> DEVICE void wgmma(float (&sums)[SUMS], const u32 (&weights)[4], u64 x) {
    static_assert(TYPE != Type::int8, "int8 products have int sums");
    static_assert(SUMS % 4 == 0 && SUMS <= 128, "wgmma's N is a multiple of 8, up to 256");
    sim::sm_90a().wgmma(sim::FORMAT<TYPE>, 2 * SUMS, ADD, sums, weights, x);
}

template <Type TYPE, bool ADD, int SUMS> DEVICE void wgmma(int (&sums)[SUMS], const u32 (&weights)[4], u64 x) {
    static_assert(TYPE == Type::int8, "only int8 products have int sums");
    static_assert(SUMS % (SUMS <= 16 ? 4 : 8) == 0 && SUMS <= 128,
                  "an int8 wgmma's N is 8, 24 or a multiple of 16, up to 256");
    sim::sm_90a().wgmma(sim::Format::int8, 2 * SUMS, ADD, sums, weights, x);
}

namespace sim {
template <int COUNT> DEVICE void set_registers(bool grow) {
    static_assert(COUNT % 8 == 0 && COUNT >= 24 && COUNT <= 256, "setmaxnreg takes a multiple of 8 from 24 to 256");
    suffixed().set_registers(COUNT, grow);
}
} // namespace sim

template <int COUNT> DEVICE void registers_shrink() { sim::set_registers<COUNT>(false); }
template <int COUNT> DEVICE void registers_grow() { sim::set_registers<COUNT>(true); }
