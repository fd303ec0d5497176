// Converts the state of a version-1 chat file to the image of exec/state_image.h. That version has
// the layout of the backend and the split that saved it, which docs/chat-files.md describes.
#pragma once

#include <optional>
#include <string_view>

#include "exec/state_image.h"

namespace sparkinfer {

class OldState {
public:
    // One device of those that saved the state.
    struct Holder {
        exec::StateShare share;
        si_state_form form;
    };

    // `origin` is as "cuda" or "cpu (2 ranks)". Nothing if no release wrote that for such a model.
    static std::optional<OldState> of(std::string_view origin, const StateShape& shape);

    [[nodiscard]] uint64_t bytes(exec::StateParts parts, uint32_t length) const;
    // The GPU layout's size depends on the context that was set, if that was shorter than a window.
    // This assumes the context under which a whole state would have `size`, if there is one.
    void fit_context_to(uint64_t size, uint32_t length);
    void convert(exec::StateParts parts, uint32_t length, std::span<const std::byte> old,
                 std::span<std::byte> image) const;

private:
    // One part of one holder, where the old bytes have it. The tokens have no holder.
    struct Piece {
        std::optional<size_t> holder;
        size_t part;
        uint64_t offset;
    };

    OldState(StateShape shape, std::vector<Holder> holders)
        : shape_(std::move(shape)), holders_(std::move(holders)) {}

    // As the image would hold the same cache, but for the GPU's rounding.
    [[nodiscard]] exec::HeldTokens held_tokens(const StatePart& part, si_state_form form,
                                               uint32_t length) const;
    // Returns the total size.
    uint64_t list_pieces(exec::StateParts parts, uint32_t length, std::vector<Piece>& pieces) const;

    StateShape shape_;
    std::vector<Holder> holders_;
    uint32_t context_ = UINT32_MAX;
};

}  // namespace sparkinfer
