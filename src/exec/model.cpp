#include "exec/model.h"

#include <algorithm>

#include "common/plan_facts.h"
#include "exec/state_image.h"

namespace sparkinfer::exec {

Model::Model(const si_model_desc& desc, StateShape shape, bool is_asynchronous)
    : shape_(std::move(shape)),
      max_rows_(longest_run(desc)),
      batch_rows_(desc.plans[0].max_rows),
      capacity_(desc.capacity),
      vocabulary_size_(vocabulary_of(desc.plans[0])),
      is_asynchronous_(is_asynchronous) {
    for (const StatePart& part : shape_) {
        has_recurrence_ |= part.is_recurrence();
        if (part.window != 0 && (shortest_window_ == 0 || part.window < shortest_window_))
            shortest_window_ = part.window;
    }
}

uint64_t Model::image_bytes(StateParts parts, size_t length) const {
    return exec::image_bytes(shape_, parts, static_cast<uint32_t>(length));
}

bool Sequence::can_rewind_to(uint32_t length) const {
    if (length == 0 || length == length_) return true;
    return length < length_ && length >= window_floor_ && !model_.has_recurrence();
}

void Sequence::commit(uint32_t rows) {
    keep_staged(rows);
    length_ += rows;
    const uint32_t window = model_.shortest_window();
    if (window != 0 && length_ > uint64_t{window} + kWindowMargin)
        window_floor_ = std::max(window_floor_, length_ - kWindowMargin);
}

void Sequence::rewind(uint32_t length) {
    if (!can_rewind_to(length)) {
        fail(SI_INVALID_ARGUMENT, "cannot rewind this sequence from ", length_, " to ", length,
             " tokens");
    }
    cut_to(length);
    length_ = length;
    if (length == 0) window_floor_ = 0;
}

void Sequence::share(Sequence& source) {
    if (&source.model_ != &model_ || &source == this)
        fail(SI_INVALID_ARGUMENT, "a sequence can share only another of the same model");
    rewind(0);
    take_state_of(source);
    length_ = source.length_;
    window_floor_ = source.window_floor_;
}

void Sequence::import_state(StateParts parts, uint32_t length, std::span<const std::byte> image) {
    if (length > model_.capacity()) {
        fail(SI_CONTEXT_FULL, "a state of ", length, " tokens exceeds the context of ",
             model_.capacity());
    }
    if (parts == kCheckpointState && length > length_) {
        fail(SI_INVALID_ARGUMENT, "a checkpoint at ", length, " tokens lies beyond the ", length_,
             " that the sequence holds");
    }
    if (image.size() != model_.image_bytes(parts, length))
        fail(SI_INVALID_ARGUMENT, "a state of ", image.size(), " bytes does not fit the model");
    if (parts == kWholeState) rewind(0);
    take_image(parts, length, image);
    length_ = length;
    const uint32_t window = model_.shortest_window();
    window_floor_ = window != 0 && length > window ? length : 0;
}

}  // namespace sparkinfer::exec
