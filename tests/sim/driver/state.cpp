#include "driver/state.h"

#include <cstdarg>
#include <string_view>

namespace sim {
namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
Driver *instance;         // never destroyed: other threads may still be calling while the process exits
Driver *parents_instance; // in a child forked after cuInit

// Like a real driver, this one is of no use in a child of a process that has initialised it. The parent takes no lock
// for the fork, which could deadlock with the library's own fork handlers, so the child starts from fresh state.
void after_fork_in_child() {
    pthread_mutex_init(&mutex, nullptr);
    if (!instance || !instance->initialised) return;
    parents_instance = instance;
    instance = nullptr;
}

__attribute__((constructor)) void watch_for_forks() { pthread_atfork(nullptr, nullptr, after_fork_in_child); }

CUresult count_call(Driver &state, std::string_view function) {
    const std::string_view name = function.substr(0, function.find('_'));
    auto counter = state.calls.find(name);
    if (counter == state.calls.end()) counter = state.calls.emplace(name, 0).first;
    counter->second++;
    PlannedFailure &failure = state.failure;
    if (failure.countdown <= 0 || (!failure.call.empty() && failure.call != name) || --failure.countdown > 0)
        return CUDA_SUCCESS;
    state.totals[QK_SIM_INJECTED_FAILURES]++;
    return failure.result;
}

} // namespace

Lock::Lock() { pthread_mutex_lock(&mutex); }
Lock::~Lock() { pthread_mutex_unlock(&mutex); }

Driver &driver() {
    if (instance) return *instance;
    auto *state = new Driver;
    for (size_t device = 0; device < state->contexts.size(); device++) {
        Context &context = state->contexts[device];
        context.device = int(device);
        context.legacy_stream.context = &context;
    }
    read_environment(*state);
    instance = state;
    return *state;
}

u64 new_handle_number() {
    static u64 last = 0x1000; // above the special streams
    return last += 16;
}

CUresult admit(const char *function, Needs needs) {
    Driver &state = driver();
    SIM_TRY(count_call(state, function));
    if (parents_instance) return CUDA_ERROR_NOT_INITIALIZED;
    if (needs == Needs::nothing) return CUDA_SUCCESS;
    if (!state.initialised) return CUDA_ERROR_NOT_INITIALIZED;
    if (needs == Needs::initialisation) return CUDA_SUCCESS;
    const Context *context = current_context();
    if (!context) return CUDA_ERROR_INVALID_CONTEXT;
    return context->references ? state.sticky_error : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult refuse(CUresult result, const char *format, ...) {
    char message[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    driver().last_message = message;
    if (!driver().settings[QK_SIM_QUIET]) fprintf(stderr, "qkiln simulator: %s\n", message);
    return result;
}

} // namespace sim
