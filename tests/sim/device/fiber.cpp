#include "device/fiber.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>
#include <vector>

namespace sim {
namespace {

constexpr size_t STACK_BYTES = size_t{256} << 10, GUARD_BYTES = size_t{64} << 10;

u8 *stack_for(size_t slot) {
    static auto *const stacks = new std::vector<u8 *>;
    while (stacks->size() <= slot) {
        void *memory = mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
        if (memory == MAP_FAILED || mprotect(memory, GUARD_BYTES, PROT_NONE) != 0) {
            perror("qkiln simulator: no memory for a thread's stack");
            abort();
        }
        stacks->push_back(static_cast<u8 *>(memory) + GUARD_BYTES);
    }
    return (*stacks)[slot];
}

// Staggered, or the tops of all stacks would compete for a few cache sets.
size_t usable_bytes(size_t slot) { return STACK_BYTES - slot % 61 * 1088; }

} // namespace

#ifdef QK_SIM_UCONTEXT

void Fiber::prepare(size_t slot, void (*body)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack_for(slot);
    context.uc_stack.ss_size = usable_bytes(slot);
    top = stack_for(slot) + usable_bytes(slot);
    makecontext(&context, body, 0);
}

void Fiber::switch_to(Fiber &next) { swapcontext(&context, &next.context); }

#else

// swapcontext makes a system call for the signal mask. This saves only what a callee must preserve.
extern "C" void sim_switch_stacks(void **save, void *restore);
asm(R"(
    .pushsection .text
    .globl sim_switch_stacks
    .hidden sim_switch_stacks
    .type sim_switch_stacks, @function
sim_switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .size sim_switch_stacks, . - sim_switch_stacks
    .popsection
)");

void Fiber::prepare(size_t slot, void (*body)()) {
    struct FirstFrame {
        void *saved_registers[6];
        void (*resume_at)();
        void *no_caller;
    };
    const FirstFrame frame{{}, body, nullptr};
    top = stack_for(slot) + usable_bytes(slot);
    stack_pointer = top - sizeof frame;
    memcpy(stack_pointer, &frame, sizeof frame);
}

void Fiber::switch_to(Fiber &next) { sim_switch_stacks(&stack_pointer, next.stack_pointer); }

#endif

} // namespace sim
