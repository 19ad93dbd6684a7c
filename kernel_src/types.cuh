// Names that every kernel file uses. Kernels include nothing from outside, so that the cache key covers all of them.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;
using SharedAddress = u32;

// The values of qk_type.
enum class Type : int { f16 = 1, bf16 = 2, f32 = 3 };

// Aligned to its size, so that it moves in one instruction.
template <class T, int N> struct alignas(sizeof(T) * N) Vector { T at[N]; };

constexpr int WARP = 32;
