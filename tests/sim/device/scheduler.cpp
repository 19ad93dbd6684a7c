// Runs a grid one cluster at a time. A thread runs until it must wait, and then switches straight to the next.
#include "device/instructions.h"
#include "device/machine.h"

#include <cstdarg>
#include <numeric>

namespace sim {

Thread *running;

namespace {

constexpr int REGISTERS_PER_SM = 65536;

u32 warps_in(const Geometry &geometry) { return (geometry.threads + LANES - 1) / LANES; }

// A kernel that moves registers about starts with all that its launch bounds allow.
int registers_at_launch(const KernelInfo &kernel) {
    return std::min(256, REGISTERS_PER_SM / (kernel.max_threads * std::max(kernel.resident_blocks, 1)) / 8 * 8);
}

bool start_turn(Cluster &cluster) {
    const u64 dice = cluster.random();
    const size_t count = cluster.warps.size();
    size_t next = cluster.run_ahead ? 0 : u32(dice >> 1) % count;
    for (size_t tried = 0; tried < count; tried++, next = next + 1 == count ? 0 : next + 1) {
        if (!cluster.warps[next]->runnable) continue;
        cluster.turn = cluster.warps[next];
        cluster.lanes_left = cluster.turn->runnable;
        cluster.lanes_descend = dice & 1;
        return true;
    }
    return false;
}

Thread *next_thread(Cluster &cluster) {
    if (!cluster.lanes_left && !start_turn(cluster)) return nullptr;
    const int lane = cluster.lanes_descend ? 31 - __builtin_clz(cluster.lanes_left) : __builtin_ctz(cluster.lanes_left);
    cluster.lanes_left &= ~(1U << lane);
    return &cluster.turn->lanes[lane];
}

void record_fault(const Thread &thread, CUresult result, const std::string &cause) {
    const Block &block = *thread.block;
    block.cluster.outcome = {result, std::string("kernel ") + block.cluster.launch.kernel->name + ", block " +
                                         std::to_string(block.index) + ", thread " + std::to_string(thread.index) +
                                         ": " + cause};
}

std::string describe_wait(const Thread &thread) {
    const Barrier *barrier = thread.waiting_on;
    if (!barrier) return thread.waiting_in;
    return "barrier_wait at shared offset " + std::to_string(barrier->offset) + ", whose phase " +
           std::to_string(barrier->phases_ended) + " lacks " + std::to_string(barrier->arrivals_left) +
           " arrivals and " + std::to_string(int(barrier->bytes_expected - barrier->bytes_in_flight)) + " bytes";
}

// Names the first stuck thread, and a few that wait for something else, since any of them may be the cause.
void check_for_deadlock(const Cluster &cluster) {
    constexpr size_t MOST_NAMED = 4;
    std::vector<std::string> waits;
    for (const Block &block : cluster.blocks)
        for (const Thread &thread : block.threads) {
            if (!(thread.warp->live & thread.lane_bit()) || waits.size() == MOST_NAMED) continue;
            const std::string wait = describe_wait(thread);
            if (std::find(waits.begin(), waits.end(), wait) != waits.end()) continue;
            if (waits.empty()) record_fault(thread, CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock in " + wait);
            else
                block.cluster.outcome.message += "; thread " + std::to_string(thread.index) + " of block " +
                                                 std::to_string(block.index) + " is in " + wait;
            waits.push_back(wait);
        }
}

void check_block_at_end(const Thread &last) {
    const Block &block = *last.block;
    if (block.shared.bytes_in_flight())
        fault(last, BROKEN_RULE, "the block ends with %u bytes of copies in flight", block.shared.bytes_in_flight());
    if (block.cluster.launch.earlier && !block.waited_for_earlier_kernels)
        fault(last, BROKEN_RULE, "the block of a dependent launch ends, and no thread called wait_for_earlier_kernels");
}

void thread_body() {
    Thread &thread = *running;
    Block &block = *thread.block;
    block.started = true;
    block.cluster.launch.kernel->run(block.cluster.launch.arguments);
    thread.warp->live &= ~thread.lane_bit();
    block.live_threads--;
    release_after_ending(thread);
    if (!thread.warp->live) check_wgmmas_at_end(thread);
    if (!block.live_threads) check_block_at_end(thread);
    suspend("its end");
}

Outcome run_cluster(const Launch &launch, u32 first_block, std::mt19937_64 &random) {
    Cluster cluster(launch, first_block, random);
    running = next_thread(cluster);
    cluster.host.switch_to(running->fiber);
    running = nullptr;
    if (cluster.outcome.result == CUDA_SUCCESS) check_for_deadlock(cluster);
    return cluster.outcome;
}

} // namespace

Block::Block(Cluster &parent, u32 rank_in_cluster, u32 index_in_grid)
    : cluster(parent), rank(rank_in_cluster), index(index_in_grid), threads(parent.launch.geometry.threads),
      warps(warps_in(parent.launch.geometry)),
      shared(*this, parent.launch.geometry.shared_bytes, warps_in(parent.launch.geometry)),
      live_threads(parent.launch.geometry.threads) {
    for (u32 i = 0; i < warps.size(); i++) {
        Warp &warp = warps[i];
        warp.block = this;
        warp.lanes = &threads[size_t{i} * LANES];
        warp.index = i;
        warp.agent = cluster.agents++;
        warp.clock.advance(warp.agent);
        warp.registers = registers_at_launch(*cluster.launch.kernel);
        cluster.warps.push_back(&warp);
    }
    for (u32 i = 0; i < threads.size(); i++) {
        Thread &thread = threads[i];
        thread.block = this;
        thread.warp = &warps[i / LANES];
        thread.index = i;
        thread.warp->runnable = thread.warp->live |= thread.lane_bit();
        thread.fiber.prepare(rank * threads.size() + i, thread_body);
    }
}

Cluster::Cluster(const Launch &of, u32 first_block, std::mt19937_64 &generator)
    : launch(of), random(generator), run_ahead(generator() % 4 != 0) {
    for (u32 rank = 0; rank < launch.geometry.cluster_size; rank++)
        blocks.emplace_back(*this, rank, first_block + rank);
    std::shuffle(warps.begin(), warps.end(), random);
}

void fault(const Thread &thread, CUresult result, const char *format, ...) {
    char cause[512];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    record_fault(thread, result, cause);
    running->fiber.switch_to(thread.block->cluster.host);
    abort();
}

void suspend(const char *instruction) {
    Thread &thread = *running;
    Cluster &cluster = thread.block->cluster;
    thread.waiting_in = instruction;
    thread.warp->runnable &= ~thread.lane_bit();
    running = next_thread(cluster);
    thread.fiber.switch_to(running ? running->fiber : cluster.host);
}

void wait_among(Waiters &waiters, const char *instruction) {
    waiters.push_back(running);
    suspend(instruction);
}

void wake(Waiters &waiters) {
    for (Thread *thread : waiters) thread->warp->runnable |= thread->lane_bit();
    waiters.clear();
}

Outcome run_grid(const Launch &launch) {
    std::mt19937_64 random(launch.seed);
    std::vector<u32> order(launch.geometry.blocks / launch.geometry.cluster_size);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    for (const u32 cluster : order) {
        Outcome outcome = run_cluster(launch, cluster * launch.geometry.cluster_size, random);
        if (outcome.result != CUDA_SUCCESS) return outcome;
    }
    return {};
}

int ptx::thread_index() { return int(running->index); }
u32 ptx::block_index() { return running->block->index; }
u32 ptx::block_count() { return running->block->cluster.launch.geometry.blocks; }

void ptx::undefined_behaviour(const char *what, const char *file, u32 line) {
    fault(*running, BROKEN_RULE, "undefined behaviour at %s:%u: %s", file, line, what);
}

} // namespace sim
