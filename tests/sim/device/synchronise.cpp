// Where the threads of a warp, a block or a cluster meet.
#include "device/instructions.h"
#include "device/machine.h"

namespace sim {
namespace {

void perform_if_gathered(Warp &warp) {
    if (!warp.gathered || warp.gathered != warp.live) return;
    const Collective &instruction = *warp.collective;
    if (instruction.needs_every_lane && warp.live != ~0U)
        fault(warp.lanes[__builtin_ctz(warp.live)], CUDA_ERROR_ILLEGAL_INSTRUCTION,
              "%s needs all 32 lanes, but lane %d has ended", instruction.name, __builtin_ctz(~warp.live));
    if (instruction.perform) instruction.perform(warp);
    warp.runnable |= warp.gathered;
    warp.gathered = 0;
}

void release_block_if_all_came(Block &block) {
    if (block.at_sync.empty() || block.at_sync.size() < block.live_threads) return;
    Clock everyone;
    for (Warp &warp : block.warps) warp.release(everyone);
    for (Warp &warp : block.warps) warp.clock.join(everyone);
    wake(block.at_sync);
}

void release_cluster_if_all_came(Cluster &cluster) {
    bool anyone_came = false;
    for (const Warp *warp : cluster.warps) {
        const bool came = warp->cluster_arrivals > cluster.phases_ended;
        if (warp->live && !came) return;
        anyone_came |= came;
    }
    if (!anyone_came) return;
    for (Warp *warp : cluster.warps)
        if (warp->cluster_arrivals <= cluster.phases_ended) warp->release(cluster.arrived);
    cluster.phases_ended++;
    cluster.released = cluster.arrived;
    wake(cluster.waiters);
}

void arrive_at_cluster(Warp &warp) {
    if (warp.cluster_arrivals++ != warp.cluster_waits)
        fault(*running, BROKEN_RULE, "a second cluster_arrive with no cluster_wait between them");
    warp.release(warp.block->cluster.arrived);
    release_cluster_if_all_came(warp.block->cluster);
}

void begin_cluster_wait(Warp &warp) {
    if (++warp.cluster_waits != warp.cluster_arrivals)
        fault(*running, BROKEN_RULE, "cluster_wait with no cluster_arrive before it");
}

void broadcast_lane_0(Warp &warp) {
    if (!(warp.live & 1)) fault(*running, BROKEN_RULE, "warp_uniform reads lane 0, which has ended");
    for (u32 lane = 1; lane < LANES; lane++)
        if (warp.live >> lane & 1) warp.operands<int>(lane) = warp.operands<int>(0);
}

struct Exchange {
    float given, taken;
    u32 mask;
};

void exchange_values(Warp &warp) {
    for (u32 lane = 0; lane < LANES; lane++) {
        if (!(warp.live >> lane & 1)) continue;
        Exchange &own = warp.operands<Exchange>(lane);
        const u32 other = (lane ^ own.mask) % LANES;
        if (!(warp.live >> other & 1))
            fault(warp.lanes[lane], BROKEN_RULE, "warp_exchange reads lane %u, which has ended", other);
        own.taken = warp.operands<Exchange>(other).given;
    }
}

} // namespace

void gather(const Collective &instruction, void *operands) {
    Thread &thread = *running;
    Warp &warp = *thread.warp;
    if (warp.gathered && warp.collective != &instruction)
        fault(thread, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the warp diverges: this lane is at %s and lane %d at %s",
              instruction.name, __builtin_ctz(warp.gathered), warp.collective->name);
    thread.operands = operands;
    warp.collective = &instruction;
    warp.gathered |= thread.lane_bit();
    if (warp.gathered == warp.live) perform_if_gathered(warp);
    else suspend(instruction.name);
}

void release_after_ending(Thread &ended) {
    perform_if_gathered(*ended.warp);
    release_block_if_all_came(*ended.block);
    if (!ended.warp->live) release_cluster_if_all_came(ended.block->cluster);
}

void ptx::warp_sync() {
    static constexpr Collective SYNC{"warp_sync", nullptr, false};
    gather(SYNC);
}

int ptx::warp_uniform(int value) {
    static constexpr Collective BROADCAST{"warp_uniform", broadcast_lane_0, false};
    gather(BROADCAST, &value);
    return value;
}

float ptx::warp_exchange(float value, int mask) {
    static constexpr Collective EXCHANGE{"warp_exchange", exchange_values, false};
    Exchange exchange{value, 0, u32(mask)};
    gather(EXCHANGE, &exchange);
    return exchange.taken;
}

void ptx::block_sync() {
    Block &block = *running->block;
    block.at_sync.push_back(running);
    if (block.at_sync.size() == block.live_threads) release_block_if_all_came(block);
    else suspend("block_sync");
}

void ptx::cluster_arrive() {
    static constexpr Collective ARRIVE{"cluster_arrive", arrive_at_cluster, false};
    gather(ARRIVE);
}

void ptx::cluster_wait() {
    static constexpr Collective WAIT{"cluster_wait", begin_cluster_wait, false};
    gather(WAIT);
    Warp &warp = *running->warp;
    Cluster &cluster = warp.block->cluster;
    while (cluster.phases_ended < warp.cluster_waits) wait_among(cluster.waiters, WAIT.name);
    warp.clock.join(cluster.released);
}

} // namespace sim
