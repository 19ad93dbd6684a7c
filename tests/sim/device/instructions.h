// The model's side of kernel/abi.h.
#pragma once
#include "kernel/abi.h"

namespace sim::ptx {

#define SIM_DECLARE(result, name, ...) result name(__VA_ARGS__);
SIM_INSTRUCTIONS(SIM_DECLARE)
#undef SIM_DECLARE

#define SIM_ADDRESS(result, name, ...) name,
inline constexpr Instructions ALL = {SIM_INSTRUCTIONS(SIM_ADDRESS)};
#undef SIM_ADDRESS

} // namespace sim::ptx
