DEVICE Vector<u32, 4> global_load_once(const void *from) { return global_load<Vector<u32, 4>>(from); }

// A hint, which changes no result.
DEVICE void prefetch_to_l2(const void *) {}
