// A kernel's accesses to global memory, and the rules of dependent launch.
#include "device/instructions.h"
#include "device/machine.h"

namespace sim {
namespace {

[[noreturn]] void fault_out_of_bounds(const Launch &launch, const char *what, u64 address, u64 size) {
    char place[128];
    snprintf(place, sizeof place, "%s", launch.memory->describe(address).c_str());
    fault(*running, CUDA_ERROR_ILLEGAL_ADDRESS, "%s of %llu bytes at 0x%llx is out of bounds: %s", what, size, address,
          place);
}

void check_early_access(const Footprint &earlier, const char *what, u64 address, u64 size, Access access) {
    const bool written = earlier.overlaps(address, size, Access::write);
    if (written || (access == Access::write && earlier.overlaps(address, size, Access::read)))
        fault(*running, BROKEN_RULE, "%s at 0x%llx comes before wait_for_earlier_kernels, but an earlier kernel %s it",
              what, address, written ? "writes" : "reads");
}

} // namespace

u8 *access_global(const char *what, u64 address, u64 size, u32 alignment, Access access) {
    const Launch &launch = running->block->cluster.launch;
    Allocation *allocation = launch.memory->find(address, size);
    if (!allocation) fault_out_of_bounds(launch, what, address, size);
    if (allocation->device != launch.device)
        fault(*running, CUDA_ERROR_ILLEGAL_ADDRESS, "%s on device %d touches the memory of device %d", what,
              launch.device, allocation->device);
    if (address & (alignment - 1))
        fault(*running, CUDA_ERROR_MISALIGNED_ADDRESS, "%s at 0x%llx is misaligned: it needs a multiple of %u", what,
              address, alignment);
    if (launch.earlier && !running->waited_for_earlier_kernels)
        check_early_access(*launch.earlier, what, address, size, access);
    if (launch.touched) launch.touched->add(address, size, access);
    return allocation->bytes_at(address, size);
}

void *ptx::global_bytes(const void *address, u32 size, u32 alignment, Access access) {
    return access_global(access == Access::read ? "a load" : "a store", u64(address), size, alignment, access);
}

void ptx::let_next_kernel_start() {
    if (!running->waited_for_earlier_kernels) *running->block->cluster.launch.passes_chain_on = true;
}

void ptx::wait_for_earlier_kernels() {
    running->waited_for_earlier_kernels = running->block->waited_for_earlier_kernels = true;
}

} // namespace sim
