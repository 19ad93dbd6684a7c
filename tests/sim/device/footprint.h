// Which bytes of global memory some kernels have read and written.
#pragma once
#include "kernel/abi.h"

#include <array>
#include <unordered_map>

namespace sim {

class Footprint {
  public:
    void add(u64 address, u64 size, Access access);
    void add(const Footprint &other);
    bool overlaps(u64 address, u64 size, Access access) const;

  private:
    static constexpr u64 WORDS = 64, PAGE = WORDS * 64;
    using Bits = std::array<u64, WORDS>;
    using Page = std::array<Bits, 2>; // by Access
    std::unordered_map<u64, Page> pages;
};

} // namespace sim
