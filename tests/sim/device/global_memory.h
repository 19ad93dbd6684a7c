// Device memory. Its addresses are none that the host can map, so a host that follows one crashes.
#pragma once
#include "kernel/abi.h"

#include <map>
#include <string>
#include <vector>

namespace sim {

// NaN in every float format.
constexpr u8 POISON = 0xff;

class Allocation {
  public:
    Allocation(u64 first_address, u64 bytes, int owner, u8 *mapping);
    Allocation(const Allocation &) = delete;
    Allocation &operator=(const Allocation &) = delete;
    ~Allocation();

    // Where the host keeps these bytes, which must be inside.
    u8 *bytes_at(u64 address, u64 count);

    const u64 start, size;
    const int device;

  private:
    u8 *const storage;
    std::vector<bool> poisoned; // page by page on first touch, so a huge buffer costs only what is used of it
};

class GlobalMemory {
  public:
    static bool is_device_address(u64 address) { return address >= FIRST_ADDRESS; }

    // 0 if the host has no room.
    u64 allocate(u64 size, int device);
    bool release(u64 address);
    void release_all(int device);
    // The allocation that holds the whole range, if any.
    Allocation *find(u64 address, u64 size);
    // Where an address lies, for a message.
    std::string describe(u64 address) const;
    u64 bytes_used(int device) const;
    size_t count() const { return allocations.size(); }

  private:
    static constexpr u64 FIRST_ADDRESS = 0x1d0000000000000;
    std::map<u64, Allocation> allocations;
    u64 next_address = FIRST_ADDRESS; // never reused, so a use after free is always seen
};

} // namespace sim
