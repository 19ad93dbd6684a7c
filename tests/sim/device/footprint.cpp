#include "device/footprint.h"

#include <algorithm>

namespace sim {
namespace {

// The bits of the word that starts at byte `first` which lie in [begin, end).
u64 bits_within(u64 first, u64 begin, u64 end) {
    const u64 low = std::max(first, begin), high = std::min(first + 64, end);
    return ~u64{0} >> (64 - (high - low)) << (low - first);
}

} // namespace

void Footprint::add(u64 address, u64 size, Access access) {
    for (u64 first = address / 64 * 64; first < address + size; first += 64)
        pages[first / PAGE][size_t(access)][first % PAGE / 64] |= bits_within(first, address, address + size);
}

void Footprint::add(const Footprint &other) {
    for (const auto &[number, theirs] : other.pages) {
        Page &ours = pages[number];
        for (size_t access = 0; access < ours.size(); access++)
            for (size_t word = 0; word < WORDS; word++) ours[access][word] |= theirs[access][word];
    }
}

bool Footprint::overlaps(u64 address, u64 size, Access access) const {
    for (u64 first = address / 64 * 64; first < address + size; first += 64) {
        const auto page = pages.find(first / PAGE);
        if (page == pages.end()) continue;
        if (page->second[size_t(access)][first % PAGE / 64] & bits_within(first, address, address + size)) return true;
    }
    return false;
}

} // namespace sim
