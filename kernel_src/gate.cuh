// The gated activations, in fp32.
#pragma once
#include "ptx/arithmetic.cuh"

// The values of qk_gate.
enum class Gate : int { none = 0, silu = 1, gelu = 2, gelu_tanh = 3, clamped = 4 };

constexpr Gate GATE = (Gate)QK_GATE;

DEVICE float clamped_gate(float gate, float up) {
    constexpr float LIMIT = 7.0F;
    gate = at_most(gate, LIMIT);
    up = at_least(at_most(up, LIMIT), -LIMIT);
    return fast_divide(gate, 1.0F + fast_exp(-1.702F * gate)) * (up + 1.0F);
}

DEVICE float gated(float gate, float up) {
    if constexpr (GATE == Gate::clamped) return clamped_gate(gate, up);
    if constexpr (GATE == Gate::gelu) return 0.5F * gate * (1.0F + error_function(gate * 0.70710678F)) * up;
    // 0.5 * (1 + tanh(u)) is the logistic function of 2u.
    const float exponent = GATE == Gate::silu ? gate : gate * (1.5957691F + 0.071354816F * gate * gate);
    return fast_divide(gate, 1.0F + fast_exp(-exponent)) * up;
}
