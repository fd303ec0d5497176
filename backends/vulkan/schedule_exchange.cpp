// The exchange with a peer, through the host's memory. The device waits meanwhile.
#include "common/peer.h"
#include "vulkan/queue.h"
#include "vulkan/schedule.h"

namespace sparkinfer::vulkan {

void Schedule::add_exchange(const si_exchange& op) {
    std::vector<Vectors> values;  // the inputs, then the outputs
    for (const int32_t input : std::span(op.inputs, op.input_count)) values.push_back(value(input));
    for (const int32_t out : std::span(op.outputs, op.output_count)) values.push_back(value(out));
    add({}, "a peer computes it").on_host = [&plan = plan_, &op, rows = rows_,
                                             values](Queue& queue) {
        std::vector<std::vector<float>> copies;
        std::vector<float*> places;
        for (const Vectors& each : values) {
            places.push_back(copies.emplace_back(size_t{rows} * each.width).data());
        }
        const auto bytes = [&](size_t i) { return copies[i].size() * sizeof(float); };
        for (size_t i = 0; i < op.input_count; ++i) {
            queue.download(places[i], values[i].at, bytes(i));
        }
        call_peer({&plan, &op, rows, places.data(), places.data() + op.input_count, nullptr});
        for (size_t i = op.input_count; i < values.size(); ++i) {
            queue.upload(values[i].at, places[i], bytes(i));
        }
    };
}

}  // namespace sparkinfer::vulkan
