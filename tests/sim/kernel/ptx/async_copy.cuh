DEVICE void async_copy(SharedAddress to, const void *from) { sim::sm_80().async_copy(to, from, 16); }
DEVICE void async_copy_or_zeros(SharedAddress to, const void *from, bool zeros) {
    sim::sm_80().async_copy(to, from, zeros ? 0 : 16);
}
DEVICE void async_commit() { sim::sm_80().async_commit(); }
template <int PENDING> DEVICE void async_wait() {
    static_assert(PENDING >= 0, "cp.async.wait_group takes a count");
    sim::sm_80().async_wait(PENDING);
}
