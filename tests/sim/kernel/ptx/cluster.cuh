DEVICE void cluster_arrive() { sim::sm_90().cluster_arrive(); }
DEVICE void cluster_wait() { sim::sm_90().cluster_wait(); }
DEVICE SharedAddress in_block(SharedAddress local, int rank) { return sim::sm_90().in_block(local, rank); }
DEVICE void remote_store(SharedAddress to, Vector<u32, 4> value, SharedAddress barrier) {
    sim::sm_90().remote_store(to, &value, barrier);
}
