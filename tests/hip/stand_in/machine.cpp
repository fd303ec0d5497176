#include "machine.h"

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "platform/error.h"

namespace sparkinfer::stand_in {
namespace {

thread_local Status last_failure = Status::kSuccess;

const char* setting(const char* name, const char* otherwise) {
    const char* const value = std::getenv(name);
    return value != nullptr ? value : otherwise;
}

// From AMD's specifications, not from the module's own table.
Card card_of(const std::string& target) {
    if (target == "gfx950") return {target, 64, 160 << 10, false};
    return {target, target.starts_with("gfx9") ? 64U : 32U, 64 << 10, target == "gfx1036"};
}

}  // namespace

void misuse(const std::string& rule) {
    std::fprintf(stderr, "the stand-in for HIP was misused: %s\n", rule.c_str());
    std::abort();
}

Machine::Machine()
    : processors(std::stoi(setting("SPARKINFER_TEST_HIP_PROCESSORS", "4"))),
      card_bytes(std::stoul(setting("SPARKINFER_TEST_HIP_MEBIBYTES", "8192")) << 20),
      wrong_layout(setting("SPARKINFER_TEST_HIP_WRONG_LAYOUT", nullptr) != nullptr) {
    std::istringstream targets(setting("SPARKINFER_TEST_HIP_CARDS", ""));
    for (std::string target; std::getline(targets, target, ',');) cards.push_back(card_of(target));
}

Machine::~Machine() {
    if (live_objects() != 0) misuse(concat(live_objects(), " objects were never released"));
}

size_t Machine::live_objects() const {
    return allocations.size() + streams.all().size() + events.all().size() + modules.all().size() +
           graphs.all().size() + ready_graphs.all().size();
}

bool Machine::injects(const char* function) {
    const uint64_t number = ++calls[function];
    return is_lost || (number == failing_call && failing_function == function);
}

Status Machine::report(Status status) {
    if (status != Status::kSuccess && std::exchange(last_failure, status) == Status::kSuccess) {
        ++unclaimed_failures;
    }
    return status;
}

Status Machine::claim_failure() {
    if (last_failure != Status::kSuccess) --unclaimed_failures;
    return std::exchange(last_failure, Status::kSuccess);
}

Status Machine::run(hip::Stream& stream, uint64_t position) {
    for (; stream.done < position && !stream.queue.empty(); ++stream.done) {
        try {
            if (!stream.failed) stream.queue.front()();
        } catch (const Error& error) {
            stream.failed = true;
            kernel_failure = error.what();
        }
        stream.queue.pop_front();
    }
    return stream.failed ? kLaunchFailure : Status::kSuccess;
}

Machine& machine() {
    static Machine instance;
    return instance;
}

int& current_device() {
    thread_local int device = 0;
    return device;
}

void fail_call(const char* function, uint64_t number) {
    Machine& m = machine();
    const std::lock_guard lock(m.mutex);
    m.calls.clear();
    m.failing_function = function;
    m.failing_call = number;
    m.is_lost = false;
}

void lose_device() {
    const std::lock_guard lock(machine().mutex);
    machine().is_lost = true;
}

uint64_t calls_of(const char* function) {
    const std::lock_guard lock(machine().mutex);
    return machine().calls[function];
}

size_t live_objects() {
    const std::lock_guard lock(machine().mutex);
    return machine().live_objects();
}

size_t unclaimed_failures() {
    const std::lock_guard lock(machine().mutex);
    return machine().unclaimed_failures;
}

}  // namespace sparkinfer::stand_in
