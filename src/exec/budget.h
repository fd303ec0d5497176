// Decides whether the state of a model's sequences may take more of one memory.
//
// What the plan guarantees has been checked at load, and is simply counted. Anything beyond that
// must fit under the config's limit, and must leave a reserve of what the system has free at that
// moment, because other programs need some too, and a host that runs out ends a process. Any thread
// may use it.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

namespace sparkinfer::exec {

class Budget {
public:
    // Bytes that count against a budget, which outlives them.
    class Charge {
    public:
        Charge() = default;
        Charge(Charge&& other) noexcept { swap(other); }
        Charge& operator=(Charge other) noexcept {
            swap(other);
            return *this;
        }
        ~Charge();

        // Says that some of the bytes have been written to for the first time.
        void touch(uint64_t bytes) noexcept;

    private:
        friend Budget;
        void swap(Charge& other) noexcept;

        Budget* budget_ = nullptr;
        uint64_t bytes_ = 0, untouched_ = 0;
    };

    struct Terms {
        std::string memory = "the host";  // for messages
        uint64_t limit = UINT64_MAX;
        uint64_t reserve = 0;
        // The host's memory is taken only when it is first written, so its free bytes lag behind.
        bool is_lazy = false;
    };

    explicit Budget(Terms terms) : terms_(std::move(terms)) {}

    [[nodiscard]] uint64_t used_bytes() const { return used_; }

    Charge take_guaranteed(uint64_t bytes) noexcept;
    // Fails with SI_OUT_OF_MEMORY, and says which of the two rules refused.
    Charge take(uint64_t bytes, const std::function<uint64_t()>& free_bytes);

private:
    Terms terms_;
    std::atomic<uint64_t> used_ = 0, untouched_ = 0;
};

}  // namespace sparkinfer::exec
