// The stand-in's cards and objects, and the way into each of its calls.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "code_object.h"
#include "stand_in.h"

namespace sparkinfer::hip {

struct Stream {
    int device;
    std::deque<std::function<void()>> queue;
    uint64_t done = 0;  // of all that was ever queued
    bool failed = false;
};

struct Event {
    int device;
    std::weak_ptr<Stream> stream;  // where it was last recorded, after `position` pieces of work
    uint64_t position = 0;
};

struct Module {
    int device;
    const void* image;
    bool has_matrices;
    stand_in::CodeObject code;
};

struct Function {
    std::weak_ptr<Module> module;
    std::string name;
    stand_in::KernelFacts facts;
};

struct GraphNode {
    std::function<void()> work;
};

struct Graph {
    int device;
    std::deque<GraphNode> nodes;
};

struct ReadyGraph : Graph {};

}  // namespace sparkinfer::hip

namespace sparkinfer::stand_in {

using hip::Status;

// HIP's numbers for the failures that the module treats alike.
constexpr Status kInvalidImage{200}, kNoBinaryForGpu{209}, kNotFound{500}, kLaunchFailure{719},
    kInjected{999};

[[noreturn]] void misuse(const std::string& rule);

inline void require(bool condition, const char* rule) {
    if (!condition) misuse(rule);
}

struct Card {
    std::string target;
    uint32_t wave_lanes, shared_bytes;
    bool integrated;
    size_t used_bytes = 0;
};

struct Allocation {
    int device;
    bool pinned;
    size_t bytes;
};

// The live objects of one kind.
template <class Object>
class Registry {
public:
    Object* add(Object object) {
        auto owned = std::make_shared<Object>(std::move(object));
        return (live_[owned.get()] = owned).get();
    }
    const std::shared_ptr<Object>& at(const Object* handle) const {
        const auto found = live_.find(handle);
        require(found != live_.end(), "a handle must be live, and of the right kind");
        return found->second;
    }
    void remove(const Object* handle) { live_.erase(at(handle).get()); }
    [[nodiscard]] const auto& all() const { return live_; }

private:
    std::map<const Object*, std::shared_ptr<Object>> live_;
};

struct Machine {
    Machine();
    ~Machine();

    [[nodiscard]] size_t live_objects() const;
    // Whether this call, which it counts, is to fail.
    bool injects(const char* function);
    // Keeps a failure as the thread's last.
    Status report(Status status);
    Status claim_failure();
    // Does the stream's work up to that position, or all of it.
    Status run(hip::Stream& stream, uint64_t position = UINT64_MAX);

    std::mutex mutex;
    std::vector<Card> cards;
    int processors;
    size_t card_bytes;
    bool wrong_layout;

    std::map<const std::byte*, Allocation> allocations;
    Registry<hip::Stream> streams;
    Registry<hip::Event> events;
    Registry<hip::Module> modules;
    Registry<hip::Function> functions;
    Registry<hip::Graph> graphs;
    Registry<hip::ReadyGraph> ready_graphs;

    std::map<std::string, uint64_t, std::less<>> calls;
    std::string failing_function;
    uint64_t failing_call = 0;
    bool is_lost = false;
    size_t unclaimed_failures = 0;
    std::string kernel_failure;  // in the emulator's words
};

Machine& machine();
// Of the calling thread.
int& current_device();

// The object, which must be live and belong to the current device.
template <class Object>
Object& current(const Registry<Object>& registry, const Object* handle) {
    Object& object = *registry.at(handle);
    require(object.device == current_device(), "an object must be used on its own device");
    return object;
}

template <class Body>
Status enter(const char* function, const Body& body) {
    Machine& m = machine();
    const std::lock_guard lock(m.mutex);
    if (m.cards.empty()) return m.report(Status::kNoDevice);
    return m.report(m.injects(function) ? kInjected : body(m));
}

template <class Body>
Status release(const char* function, const Body& body) {
    Machine& m = machine();
    const std::lock_guard lock(m.mutex);
    body(m);
    return m.report(m.injects(function) ? kInjected : Status::kSuccess);
}

}  // namespace sparkinfer::stand_in
