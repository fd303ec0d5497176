// HIP's calls for errors, devices, streams and events.
#include "common/guard.h"
#include "machine.h"

namespace sparkinfer::hip {

using namespace stand_in;

namespace {

void require_card(const Machine& m, int device) {
    require(device >= 0 && static_cast<size_t>(device) < m.cards.size(), "a device must exist");
}

}  // namespace

const char* hipGetErrorString(Status status) {
    if (status == Status::kOutOfMemory) return "out of memory";
    if (status == Status::kNoDevice) return "no device";
    if (status == kInvalidImage) return "the image is no code object";
    if (status == kNoBinaryForGpu) return "the image is for another target";
    if (status == kNotFound) return "the image lacks the kernel";
    if (status == kLaunchFailure) return machine().kernel_failure.c_str();
    require(status == kInjected, "a status must come from the runtime");
    return "an injected failure";
}

Status hipGetLastError() {
    const std::lock_guard lock(machine().mutex);
    return machine().claim_failure();
}

Status hipGetDeviceCount(int* count) {
    return enter(__func__, [&](Machine& m) {
        *count = static_cast<int>(m.cards.size());
        return Status::kSuccess;
    });
}

Status hipGetDevicePropertiesR0600(Properties* properties, int device) {
    return enter(__func__, [&](Machine& m) {
        require_card(m, device);
        const Card& card = m.cards[device];
        *properties = {};
        copy_text(properties->name, concat("emulated ", card.target));
        copy_text(properties->target,
                  concat(card.target, card.wave_lanes == 64 ? ":sramecc+:xnack-" : ""));
        properties->block_shared_bytes = card.shared_bytes;
        properties->wave_lanes = static_cast<int>(card.wave_lanes);
        properties->processors = m.processors;
        properties->integrated = card.integrated ? 1 : 0;
        return Status::kSuccess;
    });
}

Status hipGetDevice(int* device) {
    return enter(__func__, [&](Machine&) {
        *device = current_device();
        return Status::kSuccess;
    });
}

Status hipSetDevice(int device) {
    return enter(__func__, [&](Machine& m) {
        require_card(m, device);
        current_device() = device;
        return Status::kSuccess;
    });
}

Status hipStreamCreateWithFlags(Stream** stream, unsigned flags) {
    return enter(__func__, [&](Machine& m) {
        require(flags == kStreamNonBlocking, "a stream must not wait for the application's");
        *stream = m.streams.add({current_device(), {}});
        return Status::kSuccess;
    });
}

Status hipStreamSynchronize(Stream* stream) {
    return enter(__func__, [&](Machine& m) { return m.run(current(m.streams, stream)); });
}

Status hipStreamDestroy(Stream* stream) {
    return release(__func__, [&](Machine& m) {
        m.run(*m.streams.at(stream));
        m.streams.remove(stream);
    });
}

Status hipEventCreateWithFlags(Event** event, unsigned flags) {
    return enter(__func__, [&](Machine& m) {
        require(flags == kEventWithoutTiming, "an event must keep its system fence");
        *event = m.events.add({current_device(), {}});
        return Status::kSuccess;
    });
}

Status hipEventRecord(Event* event, Stream* stream) {
    return enter(__func__, [&](Machine& m) {
        const Stream& queue = current(m.streams, stream);
        current(m.events, event) = {queue.device, m.streams.at(stream),
                                    queue.done + queue.queue.size()};
        return Status::kSuccess;
    });
}

Status hipEventSynchronize(Event* event) {
    return enter(__func__, [&](Machine& m) {
        const std::shared_ptr<Stream> stream = current(m.events, event).stream.lock();
        return stream ? m.run(*stream, event->position) : Status::kSuccess;
    });
}

Status hipEventDestroy(Event* event) {
    return release(__func__, [&](Machine& m) { m.events.remove(event); });
}

}  // namespace sparkinfer::hip
