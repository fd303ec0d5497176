#include "gpu/weight_loader.h"

#include <algorithm>

#include "platform/cpu_features.h"

namespace sparkinfer::gpu {

WeightLoader::WeightLoader(Driver& driver, const Operands& operands)
    : driver_(driver),
      operands_(operands),
      pool_(std::min(threads_or_cores(operands.desc.threads),
                     operands.memory.streamed_bytes != 0 ? 16U : 8U)) {
    for (Buffer& buffer : buffers_) {
        buffer = {driver.allocate_pinned(operands.memory.workspace.upload.bytes),
                  driver.create_event()};
    }
}

void WeightLoader::send(const uint8_t* data, uint64_t bytes, uint32_t block_bytes,
                        WeightRange* range) {
    // One thread cannot copy as fast as the bus takes it. A piece stays in cache for the range.
    const uint64_t piece_bytes = uint64_t{512 << 10} / block_bytes * block_bytes;

    const Buffer& buffer = buffers_[turn_++ % buffers_.size()];
    driver_.wait(buffer.sent);
    auto* pinned = static_cast<uint8_t*>(buffer.memory.get());
    const auto pieces = static_cast<uint32_t>((bytes + piece_bytes - 1) / piece_bytes);
    pool_.run(pieces, [&](uint32_t index, uint32_t) {
        const uint64_t offset = index * piece_bytes;
        const std::span piece(data + offset, std::min(piece_bytes, bytes - offset));
        std::ranges::copy(piece, pinned + offset);
        if (range != nullptr) range->include(piece);
    });
    driver_.upload(operands_.workspace(&Workspace::upload), pinned, bytes);
    driver_.signal(buffer.sent);
}

void WeightLoader::load(uint32_t index, const uint8_t* data, WeightRange* range) {
    const si_weight& weight = operands_.desc.weights[index];
    const Extent extent = operands_.memory.weights[index];
    uint8_t* const target = operands_.weights[index]->data;
    if (weight.role == SI_WEIGHT_VECTOR) return driver_.upload(target, data, extent.bytes);

    // A piece is some whole slabs, or some whole strips of one.
    const Matrix matrix = matrix_shape(weight);
    const uint64_t row_bytes = file_row_bytes(weight);
    const auto fitting_rows =
        static_cast<uint32_t>(operands_.memory.workspace.upload.bytes / row_bytes);
    const uint32_t piece_slabs = std::clamp(fitting_rows / weight.rows, 1U, kMaxExperts);
    const uint32_t piece_rows =
        fitting_rows >= weight.rows ? weight.rows : fitting_rows / kStripRows * kStripRows;
    for (uint32_t slab = 0; slab < weight.slabs; slab += piece_slabs) {
        for (uint32_t row = 0; row < weight.rows; row += piece_rows) {
            const uint32_t slabs = std::min(piece_slabs, weight.slabs - slab),
                           rows = std::min(piece_rows, weight.rows - row);
            send(data + (uint64_t{slab} * weight.rows + row) * row_bytes, row_bytes * slabs * rows,
                 tile_shape(weight.type).block_bytes, range);
            // Slabs with factors of their own are repacked one at a time.
            const uint32_t batch = weight.factors != nullptr ? 1 : slabs;
            for (uint32_t i = 0; i < slabs; i += batch) {
                driver_.launch(Launch::of<Kernel::repack>(
                    {{divide_up(rows, kStripRows) * matrix.strip_tiles, batch}, kLanes, 256},
                    {{},
                     operands_.workspace(&Workspace::upload) + row_bytes * rows * i,
                     target + (slab + i) * matrix.slab_bytes() +
                         uint64_t{row / kStripRows} * matrix.strip_bytes(),
                     weight.type,
                     rows,
                     weight.columns,
                     matrix.strip_tiles,
                     weight.factors != nullptr ? weight.factors[slab + i] : 1}));
            }
        }
    }
}

}  // namespace sparkinfer::gpu
