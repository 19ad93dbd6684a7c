constexpr u32 MOST_ARRIVALS = (1 << 20) - 1;

DEVICE void barrier_init(SharedAddress barrier, u32 arrivals) { sim::sm_80().barrier_init(barrier, arrivals); }
DEVICE void barrier_publish() { sim::sm_90().barrier_publish(); }
DEVICE void barrier_arrive(SharedAddress barrier) { sim::sm_80().barrier_arrive(barrier, 0); }
DEVICE void barrier_arrive_expecting(SharedAddress barrier, u32 bytes) { sim::sm_90().barrier_arrive(barrier, bytes); }
DEVICE void barrier_wait(SharedAddress barrier, u32 parity) { sim::sm_90().barrier_wait(barrier, parity); }
DEVICE bool barrier_has_passed(SharedAddress barrier, u32 parity) { return sim::sm_90().barrier_test(barrier, parity); }
DEVICE void barrier_wait_asleep(SharedAddress barrier, u32 parity) { barrier_wait(barrier, parity); }
