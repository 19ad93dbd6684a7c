#include "cache/checksum.h"

#include <xxhash.h>

static qk_checksum canonical(XXH128_hash_t hash) {
    XXH128_canonical_t big_endian;
    XXH128_canonicalFromHash(&big_endian, hash);
    qk_checksum checksum;
    memcpy(checksum.bytes, big_endian.digest, sizeof checksum.bytes);
    return checksum;
}

static qk_checksum of_bytes(const void *bytes, size_t size) { return canonical(XXH3_128bits(bytes, size)); }

static qk_checksum of_text(const char *text) { return of_bytes(text, strlen(text)); }

static qk_checksum of_integer(uint64_t value) {
    unsigned char little_endian[sizeof value];
    for (size_t i = 0; i < sizeof value; i++) little_endian[i] = (unsigned char)(value >> (8 * i));
    return of_bytes(little_endian, sizeof little_endian);
}

static qk_checksum of_real(double value) {
    uint64_t bits = 0; /* SQLite drops the sign of a zero */
    if (value != 0) memcpy(&bits, &value, sizeof bits);
    return of_integer(bits);
}

qk_checksum qk_kernel_checksum(const qk_kernel_row *row) {
    const qk_checksum fields[] = {of_bytes(row->key.bytes, sizeof row->key.bytes),
                                  of_integer((uint64_t)row->compiler_version), of_text(row->name), of_text(row->target),
                                  of_bytes(row->bytes, row->size)};
    return of_bytes(fields, sizeof fields);
}

qk_checksum qk_tuning_checksum(const qk_tuning_row *row) {
    const qk_checksum fields[] = {of_text(row->card), of_text(row->problem), of_integer((uint64_t)row->m),
                                  of_text(row->plan), of_real(row->microseconds)};
    return of_bytes(fields, sizeof fields);
}

qk_status qk_cache_key_of(const char *const *parts, size_t count, qk_cache_key *key) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) return QK_FAIL_MEMORY();
    XXH3_128bits_reset(state);
    for (size_t i = 0; i < count; i++) XXH3_128bits_update(state, parts[i], strlen(parts[i]) + 1);
    const qk_checksum digest = canonical(XXH3_128bits_digest(state));
    XXH3_freeState(state);
    memcpy(key->bytes, digest.bytes, sizeof key->bytes);
    return QK_OK;
}
