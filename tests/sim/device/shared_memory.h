// One block's shared memory, and the record of accesses that finds races on it.
#pragma once
#include "device/clock.h"

namespace sim {

struct Thread;
struct Block;

// As on hardware, the top byte of an address is the block's rank in its cluster, and the first KiB is reserved.
constexpr u32 RANK_SHIFT = 24, RESERVED_SHARED = 1024;
constexpr u32 CHUNK = 16;

// Part of an asynchronous write: `valid` bytes from `from`, then zeros up to `size`.
struct Transfer {
    u32 offset, size;
    const u8 *from;
    u32 valid;
};

// Each function takes the thread to blame and `what` it is doing, and faults on a race.
class SharedMemory {
  public:
    SharedMemory(const Block &owner, u32 size, u32 warps);

    // Checks the address, and gives its distance from the start of dynamic shared memory.
    u32 offset_of(const Thread &thread, const char *what, u32 address, u32 size, u32 alignment) const;

    const u8 *read(const Thread &thread, const char *what, u32 offset, u32 size);
    u8 *write(const Thread &thread, const char *what, u32 offset, u32 size);
    void reserve_for_barrier(const Thread &thread, u32 offset);
    // Whether the chunk's last write came from a thread and not from the copy engine.
    bool written_by_thread(u32 offset) const;
    // Whether it did, and no proxy fence has come after it.
    bool lacks_fence(u32 offset) const { return written_by_thread(offset) && !chunks[offset / CHUNK].fenced; }
    void fence(const Thread &thread);

    // Whole chunks. Between these two they hold poison, and any access to them is a fault.
    void start_transfer(const Thread &thread, const char *what, const Transfer &transfer);
    void finish_transfer(const Transfer &transfer, Moment moment);
    u32 bytes_in_flight() const { return in_flight; }

  private:
    struct Touch {
        u32 tick = 0;
        u16 agent = 0, bytes = 0; // a bit for each byte of the chunk
        void record(Moment moment, u16 touched);
    };
    struct Chunk {
        Touch write;
        u16 barrier_bytes = 0;
        bool in_flight = false, fenced = false;
    };

    void check_against_writes(const Thread &thread, const char *what, u32 chunk, u16 touched) const;
    void check_against_reads(const Thread &thread, const char *what, u32 chunk, u16 touched) const;

    const Block &block;
    const u32 warp_count;
    std::vector<u8> bytes;
    std::vector<Chunk> chunks;
    std::vector<Touch> reads; // each warp's latest, for each chunk
    u32 in_flight = 0;
};

// XORs the chunk's number within a row of `width` bytes with that of its 128-byte line. A width of 0 does nothing.
inline u32 swizzle(u32 address, u32 width) { return width ? address ^ (address >> 3 & (width - CHUNK)) : address; }

} // namespace sim
