// control.h, and the environment variables that match it.
#include "driver/state.h"

#include <cerrno>

using namespace sim;

namespace {

struct Setting {
    const char *variable;
    int64_t usual, most;
};

// In the order of qk_sim_setting.
constexpr std::array<Setting, QK_SIM_SETTINGS> SETTINGS = {{
    {"QKILN_SIM_SEED", 1, INT64_MAX},
    {"QKILN_SIM_SM_COUNT", 0, 4096},
    {"QKILN_SIM_MAX_CLUSTER", 16, 16},
    {"QKILN_SIM_DEVICES", 2, 2},
    {"QKILN_SIM_DRIVER_VERSION", 13000, 99990},
    {"QKILN_SIM_QUIET", 0, 1},
}};

constexpr std::array<const char *, QK_SIM_COUNTERS> COUNTER_NAMES = {
    "libraries",  "allocations",        "streams",          "events",
    "graphs",     "context_references", "kernels_run",      "overlapped_kernels_run",
    "lazy_loads", "bad_binaries",       "injected_failures"};

std::string environment(const char *variable, const std::string &usual) {
    const char *text = getenv(variable);
    return text && *text ? text : usual;
}

bool parse_number(const std::string &text, int64_t most, int64_t &number) {
    char *end = nullptr;
    errno = 0;
    number = strtoll(text.c_str(), &end, 10);
    return !text.empty() && *end == '\0' && errno == 0 && number >= 0 && number <= most;
}

// The text up to the separator, which is removed from `text` with it.
std::string take_field(std::string &text, char separator) {
    const size_t end = text.find(separator);
    std::string field = text.substr(0, end);
    text.erase(0, end == std::string::npos ? end : end + 1);
    return field;
}

// One target for both devices, or one for each.
bool parse_targets(std::string text, Driver &state) {
    std::string name;
    for (Context &context : state.contexts) {
        if (!text.empty()) name = take_field(text, ',');
        const std::optional<Target> target = find_target(name);
        if (!target) return false;
        context.target = *target;
    }
    return text.empty();
}

// CALL:NTH:CODE
bool parse_failure(std::string text, PlannedFailure &failure) {
    const std::string name = take_field(text, ':');
    failure.call = name == "any" ? "" : name;
    int64_t code = 0;
    if (!parse_number(take_field(text, ':'), INT64_MAX, failure.countdown) || !parse_number(text, 999, code))
        return false;
    failure.result = CUresult(code);
    return true;
}

__attribute__((destructor)) void report_at_exit() {
    if (environment("QKILN_SIM_REPORT", "0") == "0") return;
    std::string report = "calls=" + std::to_string(qkiln_sim_calls(nullptr));
    for (size_t counter = 0; counter < COUNTER_NAMES.size(); counter++)
        report +=
            std::string(" ") + COUNTER_NAMES[counter] + "=" + std::to_string(qkiln_sim_count(qk_sim_counter(counter)));
    fprintf(stderr, "qkiln simulator: %s\n", report.c_str());
}

} // namespace

void sim::read_environment(Driver &state) {
    const auto read = [&](const char *variable, const std::string &usual, auto parse) {
        const std::string text = environment(variable, usual);
        if (!parse(text)) state.bad_setting = std::string(variable) + "=" + text;
    };
    for (size_t i = 0; i < SETTINGS.size(); i++)
        read(SETTINGS[i].variable, std::to_string(SETTINGS[i].usual),
             [&](const std::string &text) { return parse_number(text, SETTINGS[i].most, state.settings[i]); });
    read("QKILN_SIM_ARCH", "sm_90a", [&](const std::string &text) { return parse_targets(text, state); });
    read("QKILN_SIM_FAIL", "any:0:0", [&](const std::string &text) { return parse_failure(text, state.failure); });
}

const char *qkiln_binary_format(void) { return QK_SIM_FORMAT; }

void qkiln_sim_set(qk_sim_setting setting, int64_t value) {
    const Lock lock;
    driver().settings.at(setting) = value;
}

bool qkiln_sim_set_arch(int device, const char *arch) {
    const Lock lock;
    Context *context = context_of_device(device);
    const std::optional<Target> target = find_target(arch);
    if (!context || !target) return false;
    context->target = *target;
    return true;
}

void qkiln_sim_fail_call(const char *name, int64_t nth, int code) {
    const Lock lock;
    driver().failure = {name ? name : "", nth, CUresult(code)};
}

int64_t qkiln_sim_calls(const char *name) {
    const Lock lock;
    int64_t total = 0;
    for (const auto &[function, count] : driver().calls) total += !name || function == name ? count : 0;
    return total;
}

int64_t qkiln_sim_count(qk_sim_counter counter) {
    const Lock lock;
    const Driver &state = driver();
    switch (counter) {
    case QK_SIM_LIBRARIES: return state.libraries.size();
    case QK_SIM_ALLOCATIONS: return int64_t(state.memory.count());
    case QK_SIM_STREAMS: return state.streams.size();
    case QK_SIM_EVENTS: return state.events.size();
    case QK_SIM_GRAPHS: return state.graphs.size() + state.executables.size();
    case QK_SIM_CONTEXT_REFERENCES: return state.contexts[0].references + state.contexts[1].references;
    default: return state.totals.at(counter);
    }
}

void qkiln_sim_last_message(char *message, size_t size) {
    const Lock lock;
    snprintf(message, size, "%s", driver().last_message.c_str());
}

void qkiln_sim_clear_fault(void) {
    const Lock lock;
    driver().sticky_error = CUDA_SUCCESS;
    driver().last_message.clear();
}
