// Vector clocks, which tell whether one access is ordered before another in every schedule and not just in this one.
// An agent is a warp, or an mbarrier, which stands for the copies that complete on it.
#pragma once
#include "kernel/abi.h"

#include <algorithm>
#include <vector>

namespace sim {

// Tick 0 is before everything.
struct Moment {
    u32 agent = 0, tick = 0;
};

class Clock {
  public:
    u32 tick_of(u32 agent) const { return agent < ticks.size() ? ticks[agent] : 0; }
    bool has_seen(Moment moment) const { return moment.tick <= tick_of(moment.agent); }

    void advance(u32 agent) {
        if (agent >= ticks.size()) ticks.resize(agent + 1);
        ticks[agent]++;
    }

    void join(const Clock &other) {
        if (other.ticks.size() > ticks.size()) ticks.resize(other.ticks.size());
        for (size_t i = 0; i < other.ticks.size(); i++) ticks[i] = std::max(ticks[i], other.ticks[i]);
    }

  private:
    std::vector<u32> ticks;
};

} // namespace sim
