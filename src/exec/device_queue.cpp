#include "exec/device_queue.h"

#include "platform/threads.h"

namespace sparkinfer::exec {
namespace {

// Calls move(address, first float, bytes), only once if the vectors lie densely.
template <class Move>
void for_each_stretch(const si_vectors& vectors, size_t count, size_t width, const Move& move) {
    const uint64_t bytes = width * sizeof(float);
    if (vectors.stride == bytes) return move(vectors.address, size_t{0}, count * bytes);
    for (size_t i = 0; i < count; ++i) move(vectors.address + i * vectors.stride, i * width, bytes);
}

}  // namespace

DeviceQueue::DeviceQueue(const si_backend& table, const si_model_desc& desc) : table_(table) {
    // A driver starts its own threads here, which must not take the application's signals.
    on_own_thread([&] { call_backend(table.create_model, &desc, &handle_); });
}

Allocation DeviceQueue::allocate(uint64_t bytes, bool on_host) const {
    const std::shared_ptr<si_block> block(new si_block{}, [this](const si_block* owned) {
        if (owned->handle != nullptr) table_.release(handle_, owned->handle);
        delete owned;
    });
    call(&si_backend::allocate, bytes, on_host ? 1U : 0U, block.get());
    return block;
}

uint64_t DeviceQueue::free_bytes() const {
    uint64_t bytes = 0;
    call(&si_backend::free_bytes, &bytes);
    return bytes;
}

void DeviceQueue::copy(si_address to, si_address from, uint64_t bytes) const {
    if (bytes != 0) call(&si_backend::copy, to, from, bytes);
}

si_vectors DeviceQueue::locate(uint32_t plan, uint32_t value) const {
    si_vectors vectors{};
    call(&si_backend::locate_value, plan, value, &vectors);
    return vectors;
}

void DeviceQueue::write_vectors(const si_vectors& to, const float* from, size_t count,
                                size_t width) const {
    for_each_stretch(to, count, width, [&](si_address address, size_t first, uint64_t bytes) {
        call(&si_backend::upload, address, from + first, bytes);
    });
}

void DeviceQueue::read_vectors(float* to, const si_vectors& from, size_t count,
                               size_t width) const {
    for_each_stretch(from, count, width, [&](si_address address, size_t first, uint64_t bytes) {
        call(&si_backend::download, to + first, address, bytes);
    });
}

uint64_t DeviceQueue::signal() const {
    uint64_t ticket = 0;
    call(&si_backend::signal, &ticket);
    return ticket;
}

}  // namespace sparkinfer::exec
