DEVICE bool is_elected() {
    warp_sync();
    return thread_index() % WARP == 0;
}

// The simulator has no L2, so a policy means nothing.
DEVICE u64 l2_policy(bool read_once) { return read_once; }

DEVICE void bulk_copy(SharedAddress to, const void *from, u32 bytes, SharedAddress barrier, u64) {
    sim::sm_90().bulk_copy(to, from, bytes, barrier);
}

DEVICE void proxy_fence() { sim::sm_90().proxy_fence(); }

// It changes nothing, but must stay within what may be read.
DEVICE void bulk_prefetch_to_l2(const void *from, u32 bytes, u64) {
    (void)sim::device.global_bytes(from, bytes, 16, sim::Access::read);
}

DEVICE void tensor_copy(SharedAddress to, const void *map, int column, int row, SharedAddress barrier) {
    sim::sm_90().tensor_copy(to, map, 2, column, row, 0, barrier);
}

DEVICE void tensor_copy_planes(SharedAddress to, const void *map, int row, int plane, SharedAddress barrier) {
    sim::sm_90().tensor_copy(to, map, 3, 0, row, plane, barrier);
}

DEVICE void tensor_map_prefetch(const void *map) { sim::sm_90().tensor_map_prefetch(map); }
