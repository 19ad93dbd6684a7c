// A running cluster: its blocks, warps and threads, and what instructions need from the scheduler.
#pragma once
#include "device/fiber.h"
#include "device/launch.h"
#include "device/shared_memory.h"

#include <deque>
#include <list>
#include <random>

namespace sim {

constexpr u32 LANES = 32, WARPGROUP = 4;

struct Warp;
struct Cluster;
using Waiters = std::vector<Thread *>;

// An instruction that a warp's lanes execute together. The last lane to reach it calls `perform`, if there is one.
struct Collective {
    const char *name;
    void (*perform)(Warp &warp);
    bool needs_every_lane; // else lanes that have ended are excused
};

struct Thread {
    Fiber fiber;
    Block *block = nullptr;
    Warp *warp = nullptr;
    u32 index = 0;
    const char *waiting_in = nullptr;
    const struct Barrier *waiting_on = nullptr;
    void *operands = nullptr; // of the collective that it is in
    bool waited_for_earlier_kernels = false;
    std::vector<Transfer> async_copies;
    std::vector<size_t> async_group_sizes;
    size_t uncommitted_copies = 0;
    std::vector<u8> stack_at_fence; // the top of its stack at the latest wgmma_fence

    u32 lane_bit() const { return 1U << index % LANES; }
};

// The sums of wgmmas in flight. The model holds their values, and the kernel's registers hold poison.
struct HeldSums {
    std::array<u32 *, LANES> registers;
    int columns, users;
    std::vector<u32> values; // lane by lane
};

struct Wgmma {
    Format format;
    bool add;
    u64 descriptor, group;
    std::list<HeldSums>::iterator sums;
    std::array<const u32 *, LANES> registers;
    std::array<std::array<u32, 4>, LANES> a;
};

struct Warp {
    Block *block = nullptr;
    Thread *lanes = nullptr;
    u32 index = 0, agent = 0;
    u32 live = 0, runnable = 0, gathered = 0; // a bit for each lane
    const Collective *collective = nullptr;
    Clock clock;
    Moment last_acquired; // saves each lane from joining the same clock
    u32 cluster_arrivals = 0, cluster_waits = 0;
    int registers = 0;
    std::list<Wgmma> wgmmas;
    std::list<HeldSums> held_sums;
    u64 wgmmas_issued = 0, wgmma_groups = 0;

    Moment now() const { return {agent, clock.tick_of(agent)}; }
    // Orders all that the warp has done so far before whoever joins `into`.
    void release(Clock &into) {
        into.join(clock);
        clock.advance(agent);
    }
    template <class T> T &operands(u32 lane) const { return *static_cast<T *>(lanes[lane].operands); }
};

struct Barrier {
    u32 offset = 0, agent = 0;
    u32 arrivals = 0, arrivals_left = 0, phases_ended = 0, phases_observed = 0;
    u32 bytes_expected = 0, bytes_in_flight = 0;
    const Thread *creator = nullptr;
    Moment created;
    bool published = false;
    std::vector<Transfer> transfers;
    std::list<std::array<u8, CHUNK>> stored_values; // the sources of remote stores
    Clock arrived, released;
    Waiters waiters;
};

struct Block {
    Block(Cluster &parent, u32 rank_in_cluster, u32 index_in_grid);
    u32 shared_base() const { return rank << RANK_SHIFT | RESERVED_SHARED; }

    Cluster &cluster;
    const u32 rank, index;
    std::vector<Thread> threads;
    std::vector<Warp> warps;
    SharedMemory shared;
    std::map<u32, Barrier> barriers; // by offset
    u32 live_threads;
    Waiters at_sync, short_of_registers;
    int spare_registers = 0; // for each lane of one warp
    bool started = false, waited_for_earlier_kernels = false;
};

struct Cluster {
    Cluster(const Launch &of, u32 first_block, std::mt19937_64 &generator);

    const Launch &launch;
    std::deque<Block> blocks;
    std::vector<Warp *> warps; // in the order that the scheduler favours them
    u32 agents = 0;
    u32 phases_ended = 0;
    Clock arrived, released;
    Waiters waiters;

    std::mt19937_64 &random;
    bool run_ahead; // always the first warp that can run, else any
    Warp *turn = nullptr;
    u32 lanes_left = 0; // in this turn
    bool lanes_descend = false;
    Fiber host;
    Outcome outcome;
};

extern Thread *running;

// For what hardware would not report, but might get wrong.
constexpr CUresult BROKEN_RULE = CUDA_ERROR_LAUNCH_FAILED;

// Ends the launch. The fibers are abandoned, so no caller may have anything on its stack that needs destroying.
[[noreturn]] __attribute__((format(printf, 3, 4))) void fault(const Thread &thread, CUresult result, const char *format,
                                                              ...);

// Runs other threads until the running one is woken.
void suspend(const char *instruction);
void wait_among(Waiters &waiters, const char *instruction);
void wake(Waiters &waiters);

// Returns once the whole warp has come and the instruction has been performed.
void gather(const Collective &instruction, void *operands = nullptr);
// Threads that have ended count as arrived, so an ending may release others.
void release_after_ending(Thread &ended);
void check_wgmmas_at_end(const Thread &last_in_warp);

// Checks an access to global memory by the running thread, and gives the host's bytes.
u8 *access_global(const char *what, u64 address, u64 size, u32 alignment, Access access);

// The barrier that a copy or a remote store of the running thread completes on.
Barrier &barrier_for_transfer(Block &block, const char *what, u32 address);
void send(Block &block, Barrier &barrier, const char *what, const Transfer &transfer);

} // namespace sim
