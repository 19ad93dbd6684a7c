// Stacks to run a kernel's threads on, and the switch between them.
#pragma once
#include "kernel/abi.h"

#include <cstddef>

#if !defined(__x86_64__) && !defined(QK_SIM_UCONTEXT)
#define QK_SIM_UCONTEXT 1
#endif
#ifdef QK_SIM_UCONTEXT
#include <ucontext.h>
#endif

namespace sim {

class Fiber {
  public:
    // Stacks are kept from launch to launch, one for each slot. `body` must never return.
    void prepare(size_t slot, void (*body)());
    // Saves the caller in this fiber.
    void switch_to(Fiber &next);
    const u8 *stack_top() const { return top; }

  private:
    u8 *top = nullptr;
#ifdef QK_SIM_UCONTEXT
    ucontext_t context;
#else
    void *stack_pointer = nullptr;
#endif
};

} // namespace sim
