// Asynchronous writes to shared memory: cp.async, bulk and tensor copies, and stores from another block.
#include "device/instructions.h"
#include "device/machine.h"

#include <cstring>

namespace sim {
namespace {

constexpr u32 TENSOR_MAP_ALIGNMENT = 64, BOX_ALIGNMENT = 128;

const TensorMap &find_tensor_map(const void *address) {
    const Launch &launch = running->block->cluster.launch;
    const u64 offset = u64(address) - u64(launch.arguments);
    if (offset > launch.kernel->argument_bytes || offset + sizeof(CUtensorMap) > launch.kernel->argument_bytes)
        fault(*running, CUDA_ERROR_ILLEGAL_ADDRESS, "the tensor map is not in the kernel's arguments");
    if (offset % TENSOR_MAP_ALIGNMENT)
        fault(*running, CUDA_ERROR_MISALIGNED_ADDRESS, "the tensor map is misaligned: it needs a multiple of 64");
    const TensorMap &map = *static_cast<const TensorMap *>(address);
    if (map.magic != TensorMap::MAGIC)
        fault(*running, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the tensor map did not come from cuTensorMapEncodeTiled");
    return map;
}

void check_box(const TensorMap &map, u32 rank, int column) {
    if (map.rank != rank)
        fault(*running, CUDA_ERROR_ILLEGAL_INSTRUCTION, "a %u-D tensor_copy with a map of rank %u", rank, map.rank);
    if (!map.plain || (map.swizzle_bytes && map.box[0] * map.element_bytes != map.swizzle_bytes))
        fault(
            *running, BROKEN_RULE,
            "not simulated: a tensor map with interleave, element strides, NaN fill or rows narrower than its swizzle");
    if (u32(column) * map.element_bytes % CHUNK)
        fault(*running, CUDA_ERROR_ILLEGAL_INSTRUCTION, "tensor_copy from column %d is misaligned: it needs 16 bytes",
              column);
}

// 16 bytes of a row. What lies outside the tensor is zeros.
Transfer tensor_chunk(const TensorMap &map, long long plane, long long row, long long first_byte, u32 to) {
    const u64 row_bytes = map.sizes[0] * map.element_bytes;
    const u64 planes = map.rank > 2 ? map.sizes[2] : 1;
    if (u64(plane) >= planes || u64(row) >= map.sizes[1] || u64(first_byte) >= row_bytes)
        return {to, CHUNK, nullptr, 0};
    const u32 valid = u32(std::min<u64>(CHUNK, row_bytes - u64(first_byte)));
    const u64 from = map.address + u64(plane) * map.strides[1] + u64(row) * map.strides[0] + u64(first_byte);
    return {to, CHUNK, access_global("tensor_copy", from, valid, CHUNK, Access::read), valid};
}

Block &block_of_rank(const char *what, u32 rank) {
    Cluster &cluster = running->block->cluster;
    if (rank >= cluster.blocks.size())
        fault(*running, CUDA_ERROR_ILLEGAL_ADDRESS, "%s names rank %d in a cluster of %zu", what, int(rank),
              cluster.blocks.size());
    return cluster.blocks[rank];
}

} // namespace

void ptx::async_copy(u32 to, const void *from, u32 bytes) {
    const char *what = "async_copy";
    Thread &thread = *running;
    SharedMemory &shared = thread.block->shared;
    // As for memcheck, the whole chunk must lie within its allocation unless nothing is read.
    const Transfer transfer{shared.offset_of(thread, what, to, CHUNK, CHUNK), CHUNK,
                            bytes ? access_global(what, u64(from), CHUNK, CHUNK, Access::read) : nullptr, bytes};
    if (u64(from) % CHUNK)
        fault(thread, CUDA_ERROR_MISALIGNED_ADDRESS, "async_copy from %p is misaligned, though it reads nothing", from);
    shared.start_transfer(thread, what, transfer);
    thread.async_copies.push_back(transfer);
    thread.uncommitted_copies++;
}

void ptx::async_commit() {
    running->async_group_sizes.push_back(running->uncommitted_copies);
    running->uncommitted_copies = 0;
}

void ptx::async_wait(int pending) {
    Thread &thread = *running;
    std::vector<size_t> &groups = thread.async_group_sizes;
    for (; groups.size() > size_t(pending); groups.erase(groups.begin())) {
        const auto first = thread.async_copies.begin(), end = first + long(groups.front());
        for (auto copy = first; copy != end; ++copy) thread.block->shared.finish_transfer(*copy, thread.warp->now());
        thread.async_copies.erase(first, end);
    }
}

void ptx::bulk_copy(u32 to, const void *from, u32 bytes, u32 barrier) {
    const char *what = "bulk_copy";
    Block &block = *running->block;
    if (bytes == 0 || bytes % CHUNK)
        fault(*running, CUDA_ERROR_ILLEGAL_INSTRUCTION, "bulk_copy of %u bytes: it needs a multiple of 16", bytes);
    const Transfer transfer{block.shared.offset_of(*running, what, to, bytes, CHUNK), bytes,
                            access_global(what, u64(from), bytes, CHUNK, Access::read), bytes};
    send(block, barrier_for_transfer(block, what, barrier), what, transfer);
}

void ptx::tensor_copy(u32 to, const void *map, u32 rank, int column, int row, int plane, u32 barrier) {
    const char *what = "tensor_copy";
    Block &block = *running->block;
    const TensorMap &tensor = find_tensor_map(map);
    check_box(tensor, rank, column);
    Barrier &completion = barrier_for_transfer(block, what, barrier);
    const u32 row_bytes = tensor.box[0] * tensor.element_bytes;
    const u32 rows = tensor.box[1] * (rank > 2 ? tensor.box[2] : 1); // of all planes
    block.shared.offset_of(*running, what, to, row_bytes * rows, BOX_ALIGNMENT);
    const long long first_byte = static_cast<long long>(column) * tensor.element_bytes;
    for (u32 r = 0; r < rows; r++)
        for (u32 byte = 0; byte < row_bytes; byte += CHUNK) {
            const u32 address = swizzle(to + r * row_bytes + byte, tensor.swizzle_bytes);
            const u32 offset = block.shared.offset_of(*running, what, address, CHUNK, CHUNK);
            send(block, completion, what,
                 tensor_chunk(tensor, static_cast<long long>(plane) + r / tensor.box[1],
                              static_cast<long long>(row) + r % tensor.box[1], first_byte + byte, offset));
        }
}

void ptx::tensor_map_prefetch(const void *map) { find_tensor_map(map); }

u32 ptx::in_block(u32 address, int rank) {
    return block_of_rank("in_block", u32(rank)).rank << RANK_SHIFT | (address & ((1U << RANK_SHIFT) - 1));
}

void ptx::remote_store(u32 to, const void *value, u32 barrier) {
    const char *what = "remote_store";
    Block &target = block_of_rank(what, to >> RANK_SHIFT);
    if (barrier >> RANK_SHIFT != target.rank)
        fault(*running, BROKEN_RULE, "remote_store into rank %u with an mbarrier of rank %u", target.rank,
              barrier >> RANK_SHIFT);
    if (!target.started || !target.live_threads)
        fault(*running, BROKEN_RULE, "remote_store into block %u, which %s", target.index,
              target.started ? "has ended" : "has not started");
    const u32 offset = target.shared.offset_of(*running, what, to, CHUNK, CHUNK);
    Barrier &completion = barrier_for_transfer(target, what, barrier);
    u8 *kept = completion.stored_values.emplace_back().data();
    memcpy(kept, value, CHUNK);
    send(target, completion, what, {offset, CHUNK, kept, CHUNK});
}

} // namespace sim
