// The model watches these "registers" in the thread's stack, so they must be there.
DEVICE void pin(u32 &value) { asm volatile("" ::"r"(&value) : "memory"); }
DEVICE void pin(int &value) { asm volatile("" ::"r"(&value) : "memory"); }
DEVICE void pin(float &value) { asm volatile("" ::"r"(&value) : "memory"); }

DEVICE void wgmma_fence() { sim::sm_90a().wgmma_fence(); }
DEVICE void wgmma_commit() { sim::sm_90a().wgmma_commit(); }
template <int PENDING> DEVICE void wgmma_wait() {
    static_assert(PENDING >= 0, "wgmma.wait_group takes a count");
    sim::sm_90a().wgmma_wait(PENDING);
}

template <Type TYPE, bool ADD> DEVICE void wgmma(float (&sums)[QK_TOKENS / 2], const u32 (&weights)[4], u64 x) {
    static_assert(TYPE != Type::int8, "int8 products have int sums");
    static_assert(QK_TOKENS % 8 == 0 && QK_TOKENS <= 256, "wgmma's N is a multiple of 8, up to 256");
    sim::sm_90a().wgmma(sim::FORMAT<TYPE>, QK_TOKENS, ADD, sums, weights, x);
}

template <Type TYPE, bool ADD> DEVICE void wgmma(int (&sums)[QK_TOKENS / 2], const u32 (&weights)[4], u64 x) {
    static_assert(TYPE == Type::int8, "only int8 products have int sums");
    // It names TYPE so that it applies only where this is used.
    static_assert(TYPE != Type::int8 || (QK_TOKENS % (QK_TOKENS <= 32 ? 8 : 16) == 0 && QK_TOKENS <= 256),
                  "an int8 wgmma's N is 8, 24 or a multiple of 16, up to 256");
    sim::sm_90a().wgmma(sim::Format::int8, QK_TOKENS, ADD, sums, weights, x);
}

namespace sim {
template <int COUNT> DEVICE void set_registers(bool grow) {
    static_assert(COUNT % 8 == 0 && COUNT >= 24 && COUNT <= 256, "setmaxnreg takes a multiple of 8 from 24 to 256");
    suffixed().set_registers(COUNT, grow);
}
} // namespace sim

template <int COUNT> DEVICE void registers_shrink() { sim::set_registers<COUNT>(false); }
template <int COUNT> DEVICE void registers_grow() { sim::set_registers<COUNT>(true); }
