#include "vulkan/queue.h"

#include <algorithm>
#include <utility>

#include "vulkan/arithmetic.h"
#include "vulkan/pipelines.h"

namespace sparkinfer::vulkan {
namespace {

constexpr VkPipelineStageFlags kCompute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr uint64_t kStagingAlignment = 256;

}  // namespace

Queue::Queue(uint32_t device, si_kernels kernels)
    : device_(Device::open(device)), tuning_(device_->adapter().tuning(kernels)) {
    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                       .queueFamilyIndex = device_->adapter().queue_family};
    pool_ = device_->create(device_->vkCreateCommandPool, device_->vkDestroyCommandPool, pool,
                            "make a command pool");
    const VkSemaphoreTypeCreateInfo timeline{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                             .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    progress_ =
        device_->create(device_->vkCreateSemaphore, device_->vkDestroySemaphore,
                        VkSemaphoreCreateInfo{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &timeline},
                        "make a semaphore");
    for (Buffer& half : staging_) half = device_->allocate(kMostStagedBytes, Memory::kHost);
}

void Queue::check(VkResult result, const char* action) {
    try {
        device_->check(result, action);
    } catch (const Error& failure) {
        failure_ = failure;
        throw;
    }
}

Owned<VkCommandBuffer> Queue::fresh_commands() {
    uint64_t reached = 0;
    if (!recording_ && !spent_.empty()) {
        check(device_->vkGetSemaphoreCounterValue(device_->handle(), progress_.get(), &reached),
              "follow its work");
        if (spent_.front().ticket <= reached) {
            Owned<VkCommandBuffer> reused = std::move(spent_.front().commands);
            spent_.pop_front();
            return reused;
        }
    }
    const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = pool_.get(),
                                           .commandBufferCount = 1};
    VkCommandBuffer made = nullptr;
    check(device_->vkAllocateCommandBuffers(device_->handle(), &info, &made),
          "make a command buffer");
    return {made, [this](VkCommandBuffer each) {
                device_->vkFreeCommandBuffers(device_->handle(), pool_.get(), 1, &each);
            }};
}

VkCommandBuffer Queue::commands() {
    if (failure_) throw Error(*failure_);
    if (open_) return open_.get();
    open_ = fresh_commands();
    VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    info.flags = recording_ ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
                            : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
    check(device_->vkBeginCommandBuffer(open_.get(), &info), "record commands");
    follows_dispatch_ = false;
    return open_.get();
}

void Queue::close() {
    if (failure_) throw Error(*failure_);
    if (!open_) return;
    if (!recording_) {
        // First, so that a failed allocation leaves the commands open.
        closed_.reserve(closed_.size() + 1);
        spent_.push_back({submitted_ + 1, {}});
    }
    check(device_->vkEndCommandBuffer(open_.get()), "record commands");
    if (recording_) {
        recording_->parts.push_back({std::move(open_), std::exchange(work_, 0)});
    } else {
        closed_.push_back(open_.get());
        spent_.back().commands = std::move(open_);
    }
}

void Queue::spend(uint64_t work) {
    if (work_ != 0 && work_ + work > tuning_.submission_work) {
        recording_ ? close() : static_cast<void>(submit());
    }
    work_ += work;
}

// Makes what comes next wait for all that came before.
void Queue::order(bool between_dispatches) {
    VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_SHADER_WRITE_BIT,
                            VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    VkPipelineStageFlags stages = kCompute;
    if (!between_dispatches) {
        stages |= VK_PIPELINE_STAGE_TRANSFER_BIT;
        barrier.srcAccessMask |= VK_ACCESS_TRANSFER_WRITE_BIT;
        barrier.dstAccessMask |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    }
    device_->vkCmdPipelineBarrier(commands(), stages, stages, 0, 1, &barrier, 0, nullptr, 0,
                                  nullptr);
    follows_dispatch_ = false;
}

Buffer Queue::stage(uint64_t bytes) {
    if (bytes > kMostStagedBytes) fail(SI_INTERNAL, "cannot stage ", bytes, " bytes at once");
    if (staged_bytes_ + bytes > kMostStagedBytes) {
        wait(std::exchange(other_staging_ticket_, submit()));
        std::swap(staging_[0], staging_[1]);
        staged_bytes_ = 0;
    }
    const uint64_t offset =
        std::exchange(staged_bytes_, staged_bytes_ + round_up(bytes, kStagingAlignment));
    return {staging_[0].address + offset, staging_[0].mapped + offset, nullptr};
}

void Queue::upload(Address to, const void* from, uint64_t bytes) {
    for (uint64_t done = 0; done < bytes; done += kMostStagedBytes) {
        const uint64_t size = std::min(bytes - done, kMostStagedBytes);
        const Buffer staged = stage(size);
        std::memcpy(staged.mapped, static_cast<const std::byte*>(from) + done, size);
        copy(to + done, staged.address, size);
    }
}

void Queue::download(void* to, Address from, uint64_t bytes) {
    for (uint64_t done = 0; done < bytes; done += kMostStagedBytes) {
        const uint64_t size = std::min(bytes - done, kMostStagedBytes);
        const Buffer staged = stage(size);
        copy(staged.address, from + done, size);
        finish();
        std::memcpy(static_cast<std::byte*>(to) + done, staged.mapped, size);
    }
}

void Queue::copy(Address to, Address from, uint64_t bytes) {
    if (bytes == 0) return;
    const BufferPlace source = device_->locate(from), target = device_->locate(to);
    const VkBufferCopy region{source.offset, target.offset, bytes};
    order(false);
    device_->vkCmdCopyBuffer(commands(), source.buffer, target.buffer, 1, &region);
}

void Queue::clear(Address to, uint64_t bytes) {
    if (bytes == 0) return;
    const BufferPlace target = device_->locate(to);
    order(false);
    device_->vkCmdFillBuffer(commands(), target.buffer, target.offset, bytes, 0);
}

// A dispatch with more work than a submission takes is cut along y.
void Queue::launch(const Dispatch& dispatch) {
    const Grid& grid = dispatch.grid;
    const uint64_t line_work = divide_up(dispatch.work, grid.y);
    const auto lines =
        static_cast<uint32_t>(std::clamp<uint64_t>(tuning_.submission_work / line_work, 1, grid.y));
    Pipelines& pipelines = device_->pipelines();
    VkPipeline pipeline = pipelines.find(dispatch.kernel);
    for (uint32_t first = 0; first < grid.y; first += lines) {
        const uint32_t count = std::min(lines, grid.y - first);
        spend(count * line_work);
        VkCommandBuffer buffer = commands();
        if (first == 0 && !dispatch.is_independent) order(follows_dispatch_);
        device_->vkCmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
        device_->vkCmdPushConstants(buffer, pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                    static_cast<uint32_t>(dispatch.arguments.size()),
                                    dispatch.arguments.data());
        device_->vkCmdDispatchBase(buffer, 0, first, 0, grid.x, count, grid.z);
        follows_dispatch_ = true;
    }
}

Recording Queue::record(const std::function<void()>& body) {
    close();
    const uint64_t queued_work = std::exchange(work_, 0);
    recording_.emplace();
    const auto leave = [&] {
        open_.reset();
        work_ = queued_work;
        return *std::exchange(recording_, std::nullopt);
    };
    try {
        body();
        close();
    } catch (...) {
        leave();
        throw;
    }
    return leave();
}

void Queue::replay(const Recording& recording) {
    for (const auto& [buffer, work] : recording.parts) {
        spend(work);
        close();
        closed_.push_back(buffer.get());
    }
}

std::vector<double> Queue::time(uint32_t count, const std::function<void(uint32_t)>& step) {
    const Adapter& adapter = device_->adapter();
    if (adapter.timestamp_bits == 0) fail(SI_UNSUPPORTED, "the device's queue has no clock");
    const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = count + 1};
    const Owned<VkQueryPool> stamps = device_->create(
        device_->vkCreateQueryPool, device_->vkDestroyQueryPool, info, "make timestamps");
    try {
        device_->vkCmdResetQueryPool(commands(), stamps.get(), 0, count + 1);
        for (uint32_t i = 0; i <= count; ++i) {
            device_->vkCmdWriteTimestamp(commands(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                         stamps.get(), i);
            if (i < count) step(i);
        }
        finish();
    } catch (...) {
        drain();
        throw;
    }
    std::vector<uint64_t> ticks(count + 1);
    check(device_->vkGetQueryPoolResults(
              device_->handle(), stamps.get(), 0, count + 1, ticks.size() * sizeof(uint64_t),
              ticks.data(), sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "read timestamps");
    const uint64_t mask = ~uint64_t{0} >> (64 - adapter.timestamp_bits);
    std::vector<double> seconds;
    for (uint32_t i = 0; i < count; ++i) {
        seconds.push_back(static_cast<double>((ticks[i + 1] - ticks[i]) & mask) * 1e-9 *
                          adapter.properties.limits.timestampPeriod);
    }
    return seconds;
}

uint64_t Queue::submit() {
    if (failure_) throw Error(*failure_);
    if (!open_ && closed_.empty()) return submitted_;
    const VkMemoryBarrier for_host{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                   VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
                                   VK_ACCESS_HOST_READ_BIT};
    device_->vkCmdPipelineBarrier(commands(), kCompute | VK_PIPELINE_STAGE_TRANSFER_BIT,
                                  VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &for_host, 0, nullptr, 0,
                                  nullptr);
    close();
    const uint64_t ticket = submitted_ + 1;
    VkSemaphore progress = progress_.get();
    const VkTimelineSemaphoreSubmitInfo values{
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &ticket};
    check(device_->submit({.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                           .pNext = &values,
                           .commandBufferCount = static_cast<uint32_t>(closed_.size()),
                           .pCommandBuffers = closed_.data(),
                           .signalSemaphoreCount = 1,
                           .pSignalSemaphores = &progress}),
          "submit work");
    closed_.clear();
    work_ = 0;
    return submitted_ = ticket;
}

VkResult Queue::wait_for(uint64_t ticket) {
    VkSemaphore progress = progress_.get();
    const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                   .semaphoreCount = 1,
                                   .pSemaphores = &progress,
                                   .pValues = &ticket};
    return device_->vkWaitSemaphores(device_->handle(), &info, UINT64_MAX);
}

void Queue::wait(uint64_t ticket) {
    if (failure_) throw Error(*failure_);
    check(wait_for(ticket), "finish its work");
}

void Queue::drain() noexcept {
    try {
        finish();
    } catch (const std::exception&) {
        static_cast<void>(wait_for(submitted_));
    }
}

}  // namespace sparkinfer::vulkan
