namespace sim {

// No instruction moves more than 16 bytes.
template <class T> constexpr u32 ALIGNMENT = alignof(T) < 16 ? alignof(T) : 16;

template <class T> DEVICE T read(const void *bytes) {
    T value;
    __builtin_memcpy(&value, bytes, sizeof value);
    return value;
}

} // namespace sim

DEVICE SharedAddress shared_base() { return sim::device.shared_base(); }

template <class T> DEVICE T shared_load(SharedAddress from) {
    return sim::read<T>(sim::device.shared_bytes(from, sizeof(T), sim::ALIGNMENT<T>, sim::Access::read));
}
template <class T> DEVICE void shared_store(SharedAddress to, T value) {
    __builtin_memcpy(sim::device.shared_bytes(to, sizeof(T), sim::ALIGNMENT<T>, sim::Access::write), &value, sizeof(T));
}

template <class T> DEVICE T global_load(const void *from) {
    return sim::read<T>(sim::device.global_bytes(from, sizeof(T), sim::ALIGNMENT<T>, sim::Access::read));
}
template <class T> DEVICE void global_store(void *to, T value) {
    __builtin_memcpy(sim::device.global_bytes(to, sizeof(T), sim::ALIGNMENT<T>, sim::Access::write), &value, sizeof(T));
}

template <class T> DEVICE void global_store_if(bool wanted, void *to, T value) {
    if (wanted) global_store(to, value);
}
