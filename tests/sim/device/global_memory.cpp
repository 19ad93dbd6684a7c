#include "device/global_memory.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>

namespace sim {
namespace {

constexpr u64 PAGE = 4096, GAP = u64{1} << 24;
// All that cuMemAlloc promises.
constexpr u64 ALIGNMENT = 256;

} // namespace

Allocation::Allocation(u64 first_address, u64 bytes, int owner, u8 *mapping)
    : start(first_address), size(bytes), device(owner), storage(mapping), poisoned((bytes + PAGE - 1) / PAGE) {}

Allocation::~Allocation() { munmap(storage, size); }

u8 *Allocation::bytes_at(u64 address, u64 count) {
    const u64 offset = address - start;
    for (u64 page = offset / PAGE; page * PAGE < offset + count; page++) {
        if (poisoned[page]) continue;
        memset(storage + page * PAGE, POISON, std::min(PAGE, size - page * PAGE));
        poisoned[page] = true;
    }
    return storage + offset;
}

u64 GlobalMemory::allocate(u64 size, int device) {
    void *mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) return 0;
    const u64 address = next_address + GAP + ALIGNMENT;
    next_address += (size / GAP + 3) * GAP;
    allocations.try_emplace(address, address, size, device, static_cast<u8 *>(mapping));
    return address;
}

bool GlobalMemory::release(u64 address) { return allocations.erase(address) == 1; }

void GlobalMemory::release_all(int device) {
    for (auto entry = allocations.begin(); entry != allocations.end();)
        entry = entry->second.device == device ? allocations.erase(entry) : std::next(entry);
}

Allocation *GlobalMemory::find(u64 address, u64 size) {
    const auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return nullptr;
    Allocation &allocation = std::prev(after)->second;
    return size <= allocation.size && address - allocation.start <= allocation.size - size ? &allocation : nullptr;
}

std::string GlobalMemory::describe(u64 address) const {
    if (!is_device_address(address)) return "not a device address";
    for (const auto &[start, allocation] : allocations)
        if (address + GAP / 2 >= start && address < start + allocation.size + GAP / 2)
            return "offset " + std::to_string(static_cast<long long>(address - start)) + " of an allocation of " +
                   std::to_string(allocation.size) + " bytes";
    return "near no live allocation";
}

u64 GlobalMemory::bytes_used(int device) const {
    u64 total = 0;
    for (const auto &entry : allocations) total += entry.second.device == device ? entry.second.size : 0;
    return total;
}

} // namespace sim
