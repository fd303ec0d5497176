#include "vulkan/sequence.h"

#include <algorithm>

namespace sparkinfer::vulkan {

Sequence::Sequence(Queue& queue, const StateLayout& layout)
    : queue_(queue), layout_(layout), arena_(queue.device(), layout.sizes) {
    try {
        const auto parts = arena_.places().subspan(StateLayout::kFirstPart);
        queue.upload(arena_.places()[StateLayout::kTable], parts.data(), parts.size_bytes());
        queue.clear(tokens(), sizeof(int32_t));
        rewind(0);
    } catch (...) {
        queue.drain();
        throw;
    }
}

Address Sequence::part(uint32_t index) const {
    return arena_.places()[StateLayout::kFirstPart + index];
}

Address Sequence::bias() const {
    return is_biased_ ? arena_.places()[StateLayout::kBias] : 0;
}

void Sequence::set_bias(const float* bias) {
    is_biased_ = bias != nullptr;
    if (is_biased_) queue_.upload(this->bias(), bias, layout_.sizes[StateLayout::kBias]);
}

void Sequence::require_nothing_staged() const {
    if (staged_rows_ != 0) fail(SI_INVALID_ARGUMENT, "a sequence has rows that await their commit");
}

void Sequence::require_room(uint32_t position, uint32_t rows) const {
    require_nothing_staged();
    if (position != length_) {
        fail(SI_INVALID_ARGUMENT, "position ", position, " does not continue its sequence");
    }
    if (rows > layout_.capacity - length_) {
        fail(SI_CONTEXT_FULL, length_ + rows, " tokens exceed the context of ", layout_.capacity);
    }
}

Run Sequence::next_rows(uint32_t first, uint32_t rows) const {
    return {tokens(), arena_.places()[StateLayout::kTable], first, rows, length_, copy_, history_};
}

void Sequence::stage(uint32_t rows, bool is_wide) {
    staged_rows_ = rows;
    staged_wide_ = is_wide;
}

bool Sequence::overshoots(uint32_t rows) const {
    const bool is_prefix = rows != 0 && rows != staged_rows_;
    if (rows > staged_rows_ || (staged_wide_ && is_prefix)) {
        fail(SI_INVALID_ARGUMENT, "cannot keep ", rows, " of ", staged_rows_, " staged rows");
    }
    return is_prefix && !(layout_.recurrents.empty() && layout_.channel_recurrents.empty());
}

void Sequence::commit(uint32_t rows) {
    staged_rows_ = 0;
    if (rows == 0) return;
    length_ += rows;
    copy_ = 1 - copy_;
    history_ = staged_wide_ ? 0 : rows;
}

void Sequence::rewind(uint32_t length) {
    require_nothing_staged();
    if (length > length_) {
        fail(SI_INVALID_ARGUMENT, "cannot rewind ", length_, " tokens to ", length);
    }
    if (length == 0) {
        for (const Piece& piece : recurrent_pieces()) queue_.clear(piece.address, piece.bytes);
    } else if (length != length_ && layout_.exported_bytes(SI_STATE_RECURRENT, 0) != 0) {
        fail(SI_INVALID_ARGUMENT, "recurrent state can only be rewound to its start");
    }
    length_ = length;
}

std::vector<Sequence::Piece> Sequence::recurrent_pieces() const {
    std::vector<Piece> pieces;
    for (const auto* shapes : {&layout_.recurrents, &layout_.channel_recurrents}) {
        for (const RecurrentShape& shape : *shapes) {
            const Address matrices =
                part(shape.places.part) + uint64_t{copy_} * shape.places.copy_bytes;
            const Address inputs = matrices + shape.places.matrix_bytes;
            pieces.push_back({matrices, shape.places.matrix_bytes});
            pieces.push_back(
                {inputs + sizeof(float) * history_ * shape.channels, shape.history_bytes()});
        }
    }
    return pieces;
}

// Chat files store this form: see docs/chat-files.md before changing it.
std::vector<Sequence::Piece> Sequence::exported_pieces(uint32_t parts, uint32_t length) const {
    std::vector<Piece> pieces;
    if ((parts & SI_STATE_RECURRENT) != 0) {
        pieces = recurrent_pieces();
        for (const CacheShape& cache : layout_.caches) {
            if (cache.window == 0) continue;
            const uint64_t held = std::min(length, cache.window), entry = cache.entry_bytes;
            const uint64_t oldest = (length - held) % cache.entries;
            const uint64_t before_wrap = std::min(held, cache.entries - oldest);
            pieces.push_back({part(cache.part) + oldest * entry, before_wrap * entry});
            pieces.push_back({part(cache.part), (held - before_wrap) * entry});
            pieces.push_back({0, (cache.window - held) * entry});
        }
    }
    if ((parts & SI_STATE_CACHE) == 0) return pieces;
    pieces.push_back({tokens() + sizeof(int32_t), sizeof(int32_t) * length});
    for (const auto* caches : {&layout_.caches, &layout_.latent_caches}) {
        for (const CacheShape& cache : *caches) {
            if (cache.window != 0) continue;
            pieces.push_back({part(cache.part), uint64_t{length} * cache.entry_bytes});
        }
    }
    return pieces;
}

void Sequence::export_state(uint32_t parts, std::byte* data) const {
    require_nothing_staged();
    for (const auto& [address, bytes] : exported_pieces(parts, length_)) {
        if (address != 0) {
            queue_.download(data, address, bytes);
        } else {
            std::fill_n(data, bytes, std::byte{});
        }
        data += bytes;
    }
}

void Sequence::import_state(uint32_t parts, uint32_t length, const std::byte* data) {
    require_nothing_staged();
    if (length > layout_.capacity) {
        fail(SI_CONTEXT_FULL, "a state of ", length, " tokens exceeds the context of ",
             layout_.capacity);
    }
    if ((parts & SI_STATE_CACHE) == 0 && length > length_) {
        fail(SI_INVALID_ARGUMENT, "a checkpoint at ", length, " tokens lies beyond the sequence");
    }
    if ((parts & SI_STATE_RECURRENT) == 0 && layout_.exported_bytes(SI_STATE_RECURRENT, 0) != 0) {
        fail(SI_INVALID_ARGUMENT, "the state lacks its recurrent part");
    }
    for (const auto& [address, bytes] : exported_pieces(parts, length)) {
        if (address != 0) queue_.upload(address, data, bytes);
        data += bytes;
    }
    length_ = length;
}

}  // namespace sparkinfer::vulkan
