// The driver's objects. One lock guards them all, and work runs inside the call that submits it.
#pragma once
#include "binary.h"
#include "control.h"
#include "device/launch.h"

#include <functional>
#include <optional>
#include <pthread.h>

namespace sim {

struct Target {
    int capability, sm_count, shared_kib_per_sm, threads_per_sm, l2_mib, memory_gib, memory_mhz, bus_bits;

    int shared_per_block() const { return (shared_kib_per_sm - (capability >= 80 ? 1 : 0)) * 1024; }
    bool has_hopper_features() const { return capability >= 90; } // clusters, tensor maps and dependent launch
};

std::optional<Target> find_target(const std::string &arch);

// Handles are numbers that are never reused, so a stale one is always refused.
u64 new_handle_number();

template <class Handle, class Object> class Table {
  public:
    Handle add(Object object) {
        const auto handle = reinterpret_cast<Handle>(new_handle_number());
        objects.emplace(handle, std::move(object));
        return handle;
    }
    Object *find(Handle handle) {
        const auto found = objects.find(handle);
        return found == objects.end() ? nullptr : &found->second;
    }
    CUresult remove(Handle handle) { return objects.erase(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE; }
    template <class Predicate> void remove_if(Predicate doomed) {
        for (auto entry = objects.begin(); entry != objects.end();)
            entry = doomed(entry->second) ? objects.erase(entry) : std::next(entry);
    }
    auto begin() { return objects.begin(); }
    auto end() { return objects.end(); }
    int64_t size() const { return int64_t(objects.size()); }

  private:
    std::map<Handle, Object> objects;
};

struct Context;
struct Stream;
using Work = std::function<CUresult(Stream &)>;

struct Graph {
    Context *context;
    std::vector<Work> nodes;
};

struct Capture {
    Graph graph;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
};

struct Stream {
    Context *context = nullptr;
    bool blocking = true; // ordered with the legacy stream
    std::optional<Capture> capture;
    Footprint chain; // of the kernels that a dependent launch could overlap

    void end_chain() { chain = {}; }
};

// A device and its primary context.
struct Context {
    int device = 0;
    Target target{};
    int references = 0;
    u64 id = 0;
    Stream legacy_stream;
};

struct Library {
    void *object;
    const KernelInfo *kernel;
    sim_arch arch;
};

struct Function {
    CUlibrary library;
    Context *context;
    int max_shared_bytes;
    bool large_clusters, loaded;
};

struct Event {
    Context *context;
    bool timed, captured;
    std::optional<double> seconds;
};

struct PlannedFailure {
    std::string call; // empty for any
    int64_t countdown = 0;
    CUresult result = CUDA_SUCCESS;
};

struct Driver {
    std::array<int64_t, QK_SIM_SETTINGS> settings{};
    std::array<int64_t, QK_SIM_COUNTERS> totals{};
    std::map<std::string, int64_t, std::less<>> calls;
    PlannedFailure failure;
    std::string bad_setting, last_message;
    bool initialised = false;
    CUresult sticky_error = CUDA_SUCCESS;

    std::array<Context, 2> contexts;
    GlobalMemory memory;
    Table<CUlibrary, Library> libraries;
    Table<CUfunction, Function> functions;
    Table<CUstream, Stream> streams;
    Table<CUevent, Event> events;
    Table<CUgraph, Graph> graphs;
    Table<CUgraphExec, Graph> executables;
};

// Only while a Lock lives.
Driver &driver();
void read_environment(Driver &state);

class Lock {
  public:
    Lock();
    Lock(const Lock &) = delete;
    Lock &operator=(const Lock &) = delete;
    ~Lock();
};

#define SIM_TRY(call)                                                                                                  \
    do {                                                                                                               \
        if (const CUresult failure = (call)) return failure;                                                           \
    } while (0)

enum class Needs { nothing, initialisation, context };

// Counts the call, and fails it if a test asked for that or the driver is in no state for it.
CUresult admit(const char *function, Needs needs);

template <class Body> CUresult call(const char *function, Needs needs, Body body) {
    const Lock lock;
    SIM_TRY(admit(function, needs));
    return body();
}

template <class T, class Value> CUresult give(T *to, Value value) {
    if (!to) return CUDA_ERROR_INVALID_VALUE;
    *to = T(value);
    return CUDA_SUCCESS;
}

// Says why on stderr, which hardware does not, and returns `result`.
__attribute__((format(printf, 2, 3))) CUresult refuse(CUresult result, const char *format, ...);

Context *current_context();
Context *context_of_device(CUdevice device);
int sm_count(const Context &context);

CUresult find_stream(CUstream handle, Stream *&stream);
// Runs the work now, or adds it to the stream's capture.
CUresult submit(CUstream handle, Work work);
// For calls that may wait for the device, which a capture in progress forbids unless it is relaxed.
CUresult forbid_during_capture(const char *function);
void end_all_chains();

// Takes a CUfunction, or a CUkernel to be run in `context`.
CUresult find_function(CUfunction &handle, Context &context);

} // namespace sim
