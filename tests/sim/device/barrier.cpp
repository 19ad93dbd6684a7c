// mbarriers. The transfers that complete on one land only when a thread waits for a phase that they would end.
#include "device/instructions.h"
#include "device/machine.h"

namespace sim {
namespace {

constexpr u32 MAX_COUNT = (1U << 20) - 1; // of arrivals, and of bytes

u32 offset_of_barrier(const Block &block, const char *what, u32 address) {
    return block.shared.offset_of(*running, what, address, sizeof(u64), sizeof(u64));
}

Barrier &find_barrier(Block &block, const char *what, u32 address) {
    const u32 offset = offset_of_barrier(block, what, address);
    const auto found = block.barriers.find(offset);
    if (found == block.barriers.end() || !running->warp->clock.has_seen(found->second.created))
        fault(*running, BROKEN_RULE, "%s uses the mbarrier at shared offset %u, which may not be initialised yet", what,
              offset);
    return found->second;
}

bool is_complete(const Barrier &barrier) {
    if (barrier.arrivals_left) return false;
    if (barrier.bytes_in_flight > barrier.bytes_expected)
        fault(*running, BROKEN_RULE, "the mbarrier at shared offset %u is sent more than the %u bytes that it expects",
              barrier.offset, barrier.bytes_expected);
    return barrier.bytes_in_flight == barrier.bytes_expected;
}

void end_phase(Block &block, Barrier &barrier) {
    barrier.arrived.advance(barrier.agent);
    barrier.released = barrier.arrived;
    barrier.phases_ended++;
    for (const Transfer &transfer : barrier.transfers)
        block.shared.finish_transfer(transfer, {barrier.agent, barrier.phases_ended});
    barrier.transfers.clear();
    barrier.stored_values.clear();
    barrier.bytes_expected = barrier.bytes_in_flight = 0;
    barrier.arrivals_left = barrier.arrivals;
}

void acquire(Warp &warp, Barrier &barrier) {
    barrier.phases_observed = barrier.phases_ended;
    if (warp.last_acquired.agent == barrier.agent && warp.last_acquired.tick == barrier.phases_ended) return;
    warp.clock.join(barrier.released);
    warp.last_acquired = {barrier.agent, barrier.phases_ended};
}

bool has_passed(Barrier &barrier, u32 parity) {
    if (parity > 1) fault(*running, BROKEN_RULE, "an mbarrier is asked for a parity of %u", parity);
    if (barrier.phases_ended % 2 == parity) {
        if (!is_complete(barrier)) return false;
        end_phase(*running->block, barrier);
    }
    acquire(*running->warp, barrier);
    return true;
}

} // namespace

Barrier &barrier_for_transfer(Block &block, const char *what, u32 address) {
    Barrier &barrier = find_barrier(block, what, address);
    if (!barrier.published)
        fault(*running, BROKEN_RULE, "%s uses the mbarrier at shared offset %u before barrier_publish", what,
              barrier.offset);
    return barrier;
}

void send(Block &block, Barrier &barrier, const char *what, const Transfer &transfer) {
    block.shared.start_transfer(*running, what, transfer);
    barrier.transfers.push_back(transfer);
    barrier.bytes_in_flight += transfer.size;
    if (is_complete(barrier)) wake(barrier.waiters);
}

void ptx::barrier_init(u32 address, u32 arrivals) {
    Block &block = *running->block;
    const u32 offset = offset_of_barrier(block, "barrier_init", address);
    if (arrivals < 1 || arrivals > MAX_COUNT) fault(*running, BROKEN_RULE, "barrier_init with %u arrivals", arrivals);
    block.shared.reserve_for_barrier(*running, offset);
    Barrier &barrier = block.barriers[offset];
    barrier.offset = offset;
    barrier.agent = block.cluster.agents++;
    barrier.arrivals = barrier.arrivals_left = arrivals;
    barrier.creator = running;
    barrier.created = running->warp->now();
}

void ptx::barrier_publish() {
    for (auto &entry : running->block->barriers) entry.second.published |= entry.second.creator == running;
}

void ptx::barrier_arrive(u32 address, u32 bytes) {
    Block &block = *running->block;
    Barrier &barrier = find_barrier(block, "barrier_arrive", address);
    if (!barrier.arrivals_left || barrier.phases_observed < barrier.phases_ended)
        fault(*running, BROKEN_RULE,
              "one arrival too many at the mbarrier at shared offset %u: no thread has seen its last phase end",
              barrier.offset);
    if (u64{barrier.bytes_expected} + bytes > MAX_COUNT)
        fault(*running, BROKEN_RULE, "an mbarrier cannot expect %u more bytes", bytes);
    barrier.bytes_expected += bytes;
    barrier.arrivals_left--;
    running->warp->release(barrier.arrived);
    if (!is_complete(barrier)) return;
    if (barrier.transfers.empty()) end_phase(block, barrier);
    wake(barrier.waiters);
}

void ptx::barrier_wait(u32 address, u32 parity) {
    Thread &thread = *running;
    Barrier &barrier = find_barrier(*thread.block, "barrier_wait", address);
    thread.waiting_on = &barrier;
    while (!has_passed(barrier, parity)) wait_among(barrier.waiters, "barrier_wait");
    thread.waiting_on = nullptr;
}

bool ptx::barrier_test(u32 address, u32 parity) {
    return has_passed(find_barrier(*running->block, "barrier_has_passed", address), parity);
}

} // namespace sim
