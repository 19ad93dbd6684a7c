#include "device/instructions.h"
#include "device/machine.h"

#include <cstring>

namespace sim {
namespace {

template <class Visit> void each_chunk(u32 offset, u32 size, Visit visit) {
    for (const u32 end = offset + size; offset < end;) {
        const u32 count = std::min(end - offset, CHUNK - offset % CHUNK);
        visit(offset / CHUNK, u16(((1U << count) - 1) << offset % CHUNK));
        offset += count;
    }
}

} // namespace

// Forgetting an older touch can hide a race, but never invents one.
void SharedMemory::Touch::record(Moment moment, u16 touched) {
    bytes = u16(agent == moment.agent && tick == moment.tick ? bytes | touched : touched);
    agent = u16(moment.agent);
    tick = moment.tick;
}

SharedMemory::SharedMemory(const Block &owner, u32 size, u32 warps)
    : block(owner), warp_count(warps), bytes(size, POISON), chunks((size + CHUNK - 1) / CHUNK),
      reads(chunks.size() * warps) {}

u32 SharedMemory::offset_of(const Thread &thread, const char *what, u32 address, u32 size, u32 alignment) const {
    const u32 offset = address - block.shared_base();
    if (u64{offset} + size > bytes.size())
        fault(thread, CUDA_ERROR_ILLEGAL_ADDRESS,
              "%s of %u bytes at shared offset %d is out of bounds: the block has %zu bytes", what, size, int(offset),
              bytes.size());
    if (offset & (alignment - 1))
        fault(thread, CUDA_ERROR_MISALIGNED_ADDRESS, "%s at shared offset %u is misaligned: it needs a multiple of %u",
              what, offset, alignment);
    return offset;
}

void SharedMemory::check_against_writes(const Thread &thread, const char *what, u32 chunk, u16 touched) const {
    const Chunk &state = chunks[chunk];
    if (state.in_flight)
        fault(thread, BROKEN_RULE, "%s at shared offset %u races with a copy that is still in flight", what,
              chunk * CHUNK);
    if (state.barrier_bytes & touched)
        fault(thread, BROKEN_RULE, "%s at shared offset %u overlaps an mbarrier", what, chunk * CHUNK);
    if (!(state.write.bytes & touched) || thread.warp->clock.has_seen({state.write.agent, state.write.tick})) return;
    if (written_by_thread(chunk * CHUNK))
        fault(thread, BROKEN_RULE, "%s at shared offset %u races with a write by warp %u: no barrier orders them", what,
              chunk * CHUNK, state.write.agent % warp_count);
    fault(thread, BROKEN_RULE, "%s at shared offset %u races with a copy that this warp has not waited for", what,
          chunk * CHUNK);
}

void SharedMemory::check_against_reads(const Thread &thread, const char *what, u32 chunk, u16 touched) const {
    for (u32 warp = 0; warp < warp_count; warp++) {
        const Touch &earlier = reads[size_t{chunk} * warp_count + warp];
        if ((earlier.bytes & touched) && !thread.warp->clock.has_seen({earlier.agent, earlier.tick}))
            fault(thread, BROKEN_RULE, "%s at shared offset %u races with a read by warp %u: no barrier orders them",
                  what, chunk * CHUNK, warp);
    }
}

const u8 *SharedMemory::read(const Thread &thread, const char *what, u32 offset, u32 size) {
    each_chunk(offset, size, [&](u32 chunk, u16 touched) {
        check_against_writes(thread, what, chunk, touched);
        reads[size_t{chunk} * warp_count + thread.warp->index].record(thread.warp->now(), touched);
    });
    return &bytes[offset];
}

u8 *SharedMemory::write(const Thread &thread, const char *what, u32 offset, u32 size) {
    each_chunk(offset, size, [&](u32 chunk, u16 touched) {
        check_against_writes(thread, what, chunk, touched);
        check_against_reads(thread, what, chunk, touched);
        chunks[chunk].write.record(thread.warp->now(), touched);
        chunks[chunk].fenced = false;
    });
    return &bytes[offset];
}

void SharedMemory::reserve_for_barrier(const Thread &thread, u32 offset) {
    write(thread, "barrier_init", offset, sizeof(u64));
    each_chunk(offset, sizeof(u64), [&](u32 chunk, u16 touched) { chunks[chunk].barrier_bytes |= touched; });
}

bool SharedMemory::written_by_thread(u32 offset) const {
    const Touch &last = chunks[offset / CHUNK].write;
    return last.tick > 0 && last.agent < block.cluster.warps.size();
}

void SharedMemory::fence(const Thread &thread) {
    for (Chunk &chunk : chunks) chunk.fenced |= thread.warp->clock.has_seen({chunk.write.agent, chunk.write.tick});
}

void SharedMemory::start_transfer(const Thread &thread, const char *what, const Transfer &transfer) {
    memset(write(thread, what, transfer.offset, transfer.size), POISON, transfer.size);
    each_chunk(transfer.offset, transfer.size, [&](u32 chunk, u16) { chunks[chunk].in_flight = true; });
    in_flight += transfer.size;
}

void SharedMemory::finish_transfer(const Transfer &transfer, Moment moment) {
    u8 *to = &bytes[transfer.offset];
    std::fill(std::copy_n(transfer.from, transfer.valid, to), to + transfer.size, 0);
    each_chunk(transfer.offset, transfer.size, [&](u32 chunk, u16 touched) {
        chunks[chunk].in_flight = false;
        chunks[chunk].write.record(moment, touched);
    });
    in_flight -= transfer.size;
}

// A warp's lanes share a clock, so one of them does it for all.
void ptx::proxy_fence() {
    if (running == &running->warp->lanes[0]) running->block->shared.fence(*running);
}

u32 ptx::shared_base() { return running->block->shared_base(); }

void *ptx::shared_bytes(u32 address, u32 size, u32 alignment, Access access) {
    SharedMemory &shared = running->block->shared;
    const char *what = access == Access::read ? "a load" : "a store";
    const u32 offset = shared.offset_of(*running, what, address, size, alignment);
    if (access == Access::write) return shared.write(*running, what, offset, size);
    return const_cast<u8 *>(shared.read(*running, what, offset, size));
}

} // namespace sim
