// Follows abi.h at the top of every source. The compiler defines __CUDA_ARCH__, and SIM_ARCH_SUFFIX as 'a', 'f' or 0.

namespace sim {

static Instructions device;

// A call to one of these fails the compile only if it is left in the kernel, which is when ptxas would object.
void needs_sm_90() __attribute__((error("this instruction needs sm_90 or later")));
void needs_sm_90a() __attribute__((error("wgmma needs sm_90a")));
void needs_suffix() __attribute__((error("setmaxnreg needs sm_90a or a later target with a suffix")));
void needs_sm_89() __attribute__((error("e4m3 needs sm_89 or later")));
void needs_sm_80() __attribute__((error("this instruction needs sm_80 or later")));

#define SIM_INLINE inline __attribute__((always_inline))

SIM_INLINE const Instructions &sm_80() {
    if constexpr (__CUDA_ARCH__ < 800) needs_sm_80();
    return device;
}

SIM_INLINE const Instructions &sm_89() {
    if constexpr (__CUDA_ARCH__ < 890) needs_sm_89();
    return device;
}

SIM_INLINE const Instructions &sm_90() {
    if constexpr (__CUDA_ARCH__ < 900) needs_sm_90();
    return device;
}

SIM_INLINE const Instructions &sm_90a() {
    if constexpr (__CUDA_ARCH__ != 900 || SIM_ARCH_SUFFIX != 'a') needs_sm_90a();
    return device;
}

SIM_INLINE const Instructions &suffixed() {
    if constexpr (SIM_ARCH_SUFFIX == 0) needs_suffix();
    return device;
}

struct SourcePlace {
    const char *file;
    u32 line;
};

} // namespace sim

// Where C++ leaves the result undefined the host and a GPU differ, so kernels are built with UBSan's checks.
#define SIM_UNDEFINED(check, what)                                                                                     \
    extern "C" void __ubsan_handle_##check(void *data, void *, void *) {                                               \
        const sim::SourcePlace *place = (const sim::SourcePlace *)data;                                                \
        sim::device.undefined_behaviour(what, place->file, place->line);                                               \
    }
SIM_UNDEFINED(add_overflow, "a signed sum overflows")
SIM_UNDEFINED(sub_overflow, "a signed difference overflows")
SIM_UNDEFINED(mul_overflow, "a signed product overflows")
SIM_UNDEFINED(divrem_overflow, "a division by zero")
SIM_UNDEFINED(shift_out_of_bounds, "a shift by a count out of range")
#define SIM_UNDEFINED_UNARY(check, what)                                                                               \
    extern "C" void __ubsan_handle_##check(void *data, void *) {                                                       \
        const sim::SourcePlace *place = (const sim::SourcePlace *)data;                                                \
        sim::device.undefined_behaviour(what, place->file, place->line);                                               \
    }
SIM_UNDEFINED_UNARY(negate_overflow, "a negation overflows")
SIM_UNDEFINED_UNARY(out_of_bounds, "an array index out of bounds")
