// wgmma. Each warp makes its own 16 rows, at the wait that retires them. The kernel's "registers" are variables on its
// threads' stacks, which the model compares with copies to see whether the kernel wrote them when it may not.
#include "device/instructions.h"
#include "device/machine.h"
#include "device/tile.h"

namespace sim {
namespace {

// A signalling NaN, so that even arithmetic on it changes its bits.
constexpr u32 SUM_IN_FLIGHT = 0xffa5a5a5;
constexpr u32 ZEROS[4] = {};

struct Operands {
    Format format;
    int columns;
    bool add;
    u32 *sums;
    const u32 *a;
    u64 descriptor;
};

// Where a matrix descriptor puts a K-major operand.
class Layout {
  public:
    explicit Layout(u64 descriptor)
        : start(field(descriptor, 0)), leading(field(descriptor, 16)), stride(field(descriptor, 32)),
          width(descriptor >> 62 ? 256U >> (descriptor >> 62) : 0) {}

    // The first or the second 16 bytes of a column.
    u32 address(u32 column, u32 half) const {
        const u32 group = start + column / 8 * stride;
        if (!width) return group + column % 8 * CHUNK + half * leading;
        return swizzle(group + column % 8 * width + half * CHUNK, width);
    }

  private:
    static u32 field(u64 descriptor, int first_bit) { return u32(descriptor >> first_bit & 0x3fff) << 4; }
    u32 start, leading, stride, width;
};

size_t sums_per_lane(int columns) { return size_t(columns) / 2; }

void check_warpgroup(const Warp &warp, const char *what) {
    if ((warp.index / WARPGROUP + 1) * size_t{WARPGROUP} * LANES > warp.block->threads.size())
        fault(*running, CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s in warp %u, which is not part of a whole warpgroup", what,
              warp.index);
}

// The copy that the latest fence took of these bytes; null if they were not on the stack then.
u8 *at_fence(Thread &thread, const void *registers) {
    const u64 depth = u64(thread.fiber.stack_top()) - u64(registers);
    return depth <= thread.stack_at_fence.size() ? &*(thread.stack_at_fence.end() - long(depth)) : nullptr;
}

void check_fenced(Thread &thread, const char *which, const void *registers, size_t size) {
    const u8 *fenced = at_fence(thread, registers);
    if (!fenced || memcmp(fenced, registers, size) != 0)
        fault(thread, BROKEN_RULE, "no wgmma_fence stands between a write to wgmma's %s and the wgmma", which);
}

const u8 *read_b(Warp &warp, const Layout &layout, u32 column, u32 half) {
    const char *what = "wgmma's read";
    const Thread &thread = warp.lanes[0];
    Block &block = *warp.block;
    const u32 address = block.rank << RANK_SHIFT | layout.address(column, half);
    const u32 offset = block.shared.offset_of(thread, what, address, CHUNK, CHUNK);
    const u8 *bytes = block.shared.read(thread, what, offset, CHUNK);
    if (block.shared.lacks_fence(offset))
        fault(thread, BROKEN_RULE, "wgmma reads shared offset %u, which a thread wrote: that takes a proxy fence",
              offset);
    return bytes;
}

// wgmmas of one shape may follow each other on the same sums, with neither wait nor fence.
std::list<HeldSums>::iterator hold_sums(Warp &warp, const Operands &first) {
    auto held = std::find_if(warp.held_sums.begin(), warp.held_sums.end(),
                             [&](const HeldSums &sums) { return sums.registers[0] == first.sums; });
    if (held != warp.held_sums.end()) return held;
    const size_t count = sums_per_lane(first.columns);
    held = warp.held_sums.insert(held, {{}, first.columns, 0, std::vector<u32>(LANES * count)});
    for (u32 lane = 0; lane < LANES; lane++) {
        u32 *registers = held->registers[lane] = warp.operands<Operands>(lane).sums;
        if (first.add) check_fenced(warp.lanes[lane], "sums", registers, count * sizeof(u32));
        std::copy_n(registers, count, &held->values[lane * count]);
        std::fill_n(registers, count, SUM_IN_FLIGHT);
    }
    return held;
}

void return_sums(Warp &warp, std::list<HeldSums>::iterator held) {
    const size_t count = sums_per_lane(held->columns);
    for (u32 lane = 0; lane < LANES; lane++) {
        Thread &thread = warp.lanes[lane];
        u32 *registers = held->registers[lane];
        if (std::any_of(registers, registers + count, [](u32 sum) { return sum != SUM_IN_FLIGHT; }))
            fault(thread, BROKEN_RULE, "the sums of a wgmma were changed while it was in flight");
        std::copy_n(&held->values[lane * count], count, registers);
        if (u8 *fenced = at_fence(thread, registers)) memcpy(fenced, registers, count * sizeof(u32));
    }
    warp.held_sums.erase(held);
}

void issue(Warp &warp) {
    check_warpgroup(warp, "wgmma");
    const Operands &first = warp.operands<Operands>(0);
    if (first.descriptor >> 49 & 7) fault(*running, BROKEN_RULE, "not simulated: a descriptor with a base offset");
    Wgmma wgmma{first.format, first.add, first.descriptor, warp.wgmma_groups, {}, {}, {}};
    for (u32 lane = 0; lane < LANES; lane++) {
        const Operands &operands = warp.operands<Operands>(lane);
        if (operands.descriptor != first.descriptor)
            fault(warp.lanes[lane], BROKEN_RULE, "wgmma's descriptor differs from lane 0's");
        check_fenced(warp.lanes[lane], "A registers", operands.a, sizeof wgmma.a[lane]);
        wgmma.registers[lane] = operands.a;
        std::copy_n(operands.a, wgmma.a[lane].size(), wgmma.a[lane].begin());
    }
    // Hardware may read at any time from now, so the operand must already be there.
    const Layout layout(first.descriptor);
    for (u32 chunk = 0; chunk < 2 * u32(first.columns); chunk++) read_b(warp, layout, chunk / 2, chunk % 2);
    wgmma.sums = hold_sums(warp, first);
    wgmma.sums->users++;
    warp.wgmmas.push_back(wgmma);
    warp.wgmmas_issued++;
}

void load_b(Warp &warp, const Wgmma &wgmma, u32 first_column, Tile &tile) {
    const Layout layout(wgmma.descriptor);
    for (u32 column = 0; column < Tile::COLUMNS; column++)
        for (u32 half = 0; half < 2; half++) {
            u32 words[4];
            memcpy(words, read_b(warp, layout, first_column + column, half), sizeof words);
            for (u32 i = 0; i < 4; i++) tile.set_b(column, half * 4 + i, words[i]);
        }
}

void retire(Warp &warp, const Wgmma &wgmma) {
    Tile tile(wgmma.format);
    for (u32 lane = 0; lane < LANES; lane++) {
        if (!std::equal(wgmma.a[lane].begin(), wgmma.a[lane].end(), wgmma.registers[lane]))
            fault(warp.lanes[lane], BROKEN_RULE, "the A registers of a wgmma were changed while it was in flight");
        tile.set_a(lane, wgmma.a[lane].data());
    }
    const size_t count = sums_per_lane(wgmma.sums->columns);
    for (u32 column = 0; column < u32(wgmma.sums->columns); column += Tile::COLUMNS) {
        u32 *sums = &wgmma.sums->values[column / 2];
        load_b(warp, wgmma, column, tile);
        for (u32 lane = 0; lane < LANES; lane++) tile.load_sums(lane, wgmma.add ? &sums[lane * count] : ZEROS);
        tile.multiply();
        for (u32 lane = 0; lane < LANES; lane++) tile.store_sums(lane, &sums[lane * count]);
    }
    if (--wgmma.sums->users == 0) return_sums(warp, wgmma.sums);
}

void commit(Warp &warp) { warp.wgmma_groups++; }

void retire_old_groups(Warp &warp) {
    const u64 pending = u64(warp.operands<int>(0));
    for (; !warp.wgmmas.empty() && warp.wgmmas.front().group + pending < warp.wgmma_groups; warp.wgmmas.pop_front())
        retire(warp, warp.wgmmas.front());
}

struct RegisterRequest {
    int count;
    bool grow;
    int owed; // set for lane 0, which waits for them on the warp's behalf
};

void move_registers(Warp &warp) {
    check_warpgroup(warp, "setmaxnreg");
    RegisterRequest &request = warp.operands<RegisterRequest>(0);
    request.owed = request.count - warp.registers;
    if (request.grow ? request.owed < 0 : request.owed > 0)
        fault(*running, CUDA_ERROR_ILLEGAL_INSTRUCTION, "registers_%s from %d to %d", request.grow ? "grow" : "shrink",
              warp.registers, request.count);
    warp.registers = request.count;
}

} // namespace

void check_wgmmas_at_end(const Thread &last_in_warp) {
    const Warp &warp = *last_in_warp.warp;
    if (!warp.wgmmas.empty()) fault(last_in_warp, BROKEN_RULE, "the warp ends with a wgmma in flight");
    for (const Warp &other : warp.block->warps)
        if (other.index / WARPGROUP == warp.index / WARPGROUP && !other.live &&
            other.wgmmas_issued != warp.wgmmas_issued)
            fault(last_in_warp, BROKEN_RULE, "the warpgroup diverges: warp %u issued %llu wgmmas and warp %u %llu",
                  warp.index, warp.wgmmas_issued, other.index, other.wgmmas_issued);
}

void ptx::wgmma_fence() {
    static constexpr Collective FENCE{"wgmma_fence", nullptr, true};
    running->stack_at_fence.assign(static_cast<const u8 *>(__builtin_frame_address(0)), running->fiber.stack_top());
    gather(FENCE);
}

void ptx::wgmma(Format format, int columns, bool add, void *sums, const u32 *a, u64 descriptor) {
    static constexpr Collective WGMMA{"wgmma", issue, true};
    Operands operands{format, columns, add, static_cast<u32 *>(sums), a, descriptor};
    gather(WGMMA, &operands);
}

void ptx::wgmma_commit() {
    static constexpr Collective COMMIT{"wgmma_commit", commit, true};
    gather(COMMIT);
}

void ptx::wgmma_wait(int pending) {
    static constexpr Collective WAIT{"wgmma_wait", retire_old_groups, true};
    gather(WAIT, &pending);
}

void ptx::set_registers(int count, bool grow) {
    static constexpr Collective SET{"setmaxnreg", move_registers, true};
    RegisterRequest request{count, grow, 0};
    gather(SET, &request);
    Block &block = *running->block;
    while (block.spare_registers < request.owed) wait_among(block.short_of_registers, "registers_grow");
    block.spare_registers -= request.owed;
    if (request.owed < 0) wake(block.short_of_registers);
    warp_sync();
}

} // namespace sim
