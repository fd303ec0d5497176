// A stream of commands that run in order, which a model shares with its companions.
//
// Commands gather until a submission has its fill of work, or is asked for. Once a submission or a
// wait has failed, what was queued is lost, and so every later call fails alike.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "platform/error.h"
#include "vulkan/dispatch.h"
#include "vulkan/logical_device.h"

namespace sparkinfer::vulkan {

// Dispatches that can be replayed, cut into submissions.
struct Recording {
    struct Part {
        Owned<VkCommandBuffer> commands;
        uint64_t work;
    };
    std::vector<Part> parts;
};

class Queue {
public:
    static constexpr uint64_t kMostStagedBytes = 16 << 20;

    Queue(uint32_t device, si_kernels kernels);
    Queue(const Queue&) = delete;
    Queue& operator=(const Queue&) = delete;
    ~Queue() { drain(); }

    [[nodiscard]] Device& device() const { return *device_; }
    [[nodiscard]] const Tuning& tuning() const { return tuning_; }

    // Host memory for the commands that are queued before the next call.
    Buffer stage(uint64_t bytes);
    void upload(Address to, const void* from, uint64_t bytes);
    // Waits until the bytes have arrived.
    void download(void* to, Address from, uint64_t bytes);
    void copy(Address to, Address from, uint64_t bytes);
    void clear(Address to, uint64_t bytes);
    void launch(const Dispatch& dispatch);

    // Keeps the launches of `body` instead of queueing them.
    Recording record(const std::function<void()>& body);
    void replay(const Recording& recording);

    // Calls step(0) to step(count - 1), waits, and gives the seconds that each took on the device.
    std::vector<double> time(uint32_t count, const std::function<void(uint32_t)>& step);

    // Returns a ticket to wait for, after which the host sees what the commands wrote.
    uint64_t submit();
    void wait(uint64_t ticket);
    void finish() { wait(submit()); }
    // After this nothing is running, even if the queue has failed.
    void drain() noexcept;

private:
    struct Spent {
        uint64_t ticket;
        Owned<VkCommandBuffer> commands;
    };

    void check(VkResult result, const char* action);
    VkResult wait_for(uint64_t ticket);
    Owned<VkCommandBuffer> fresh_commands();
    VkCommandBuffer commands();
    void close();
    void spend(uint64_t work);
    void order(bool between_dispatches);

    std::shared_ptr<Device> device_;
    Tuning tuning_;
    Owned<VkCommandPool> pool_;
    Owned<VkSemaphore> progress_;
    std::array<Buffer, 2> staging_;  // the first is being filled
    uint64_t staged_bytes_ = 0, other_staging_ticket_ = 0;

    Owned<VkCommandBuffer> open_;
    bool follows_dispatch_ = false;  // within `open_`
    std::vector<VkCommandBuffer> closed_;
    uint64_t work_ = 0, submitted_ = 0;
    std::deque<Spent> spent_;
    std::optional<Recording> recording_;
    std::optional<Error> failure_;
};

}  // namespace sparkinfer::vulkan
