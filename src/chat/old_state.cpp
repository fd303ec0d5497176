#include "chat/old_state.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr uint32_t kTileTokens = 16, kWindowStep = 128, kMostHolders = 65;

uint32_t round_up(uint32_t value, uint32_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

// Reads " (2 ranks)" or " (20+12 of 40 layers)", where the CPU has any layers that are left.
std::vector<OldState::Holder> read_holders(std::string_view text, const StateShape& shape,
                                           si_state_form form) {
    if (text.empty()) return {{{0, shape.size()}, form}};
    if (!text.starts_with(" (")) return {};
    std::vector<uint32_t> counts;
    text.remove_prefix(1);
    do {
        const auto [end, error] =
            std::from_chars(text.data() + 1, text.data() + text.size(), counts.emplace_back());
        if (error != std::errc() || counts.size() > kMostHolders) return {};
        text.remove_prefix(static_cast<size_t>(end - text.data()));
    } while (text.starts_with('+'));

    std::vector<OldState::Holder> holders;
    if (text == " ranks)" && counts.size() == 1) {
        const uint32_t ranks = counts[0];
        const auto divides = [&](const StatePart& part) {
            return part.heads % ranks == 0 || (!part.is_recurrence() && ranks % part.heads == 0);
        };
        if (ranks == 0 || ranks > kMostHolders || !std::ranges::all_of(shape, divides)) return {};
        for (uint32_t rank = 0; rank < ranks; ++rank)
            holders.push_back({{0, shape.size(), rank, ranks}, form});
        return holders;
    }
    size_t first = 0;
    for (const uint32_t count : counts)
        holders.push_back({{std::exchange(first, first + count), count}, form});
    if (text != concat(" of ", shape.size(), " layers)") || first > shape.size()) return {};
    if (first < shape.size()) holders.push_back({{first, shape.size() - first}, SI_STATE_BY_HEAD});
    return holders;
}

}  // namespace

std::optional<OldState> OldState::of(std::string_view origin, const StateShape& shape) {
    const std::string_view backend = origin.substr(0, origin.find(' '));
    const bool is_tiled = backend == "cuda" || backend == "hip";
    if (!is_tiled && backend != "cpu" && backend != "vulkan") return std::nullopt;
    const si_state_form form = is_tiled           ? SI_STATE_TILED
                               : backend == "cpu" ? SI_STATE_BY_HEAD
                                                  : SI_STATE_BY_TOKEN;
    std::vector<Holder> holders = read_holders(origin.substr(backend.size()), shape, form);
    // The GPUs took only heads of whole blocks, and converting relies on that.
    const auto is_impossible = [&](const Holder& holder) {
        return holder.form != SI_STATE_BY_HEAD &&
               std::ranges::any_of(shape_of_share(shape, holder.share),
                                   [](const StatePart& part) { return part.size % 32 != 0; });
    };
    if (holders.empty() || std::ranges::any_of(holders, is_impossible)) return std::nullopt;
    return OldState(shape, std::move(holders));
}

exec::HeldTokens OldState::held_tokens(const StatePart& part, si_state_form form,
                                       uint32_t length) const {
    exec::HeldTokens held(part, length);
    if (form != SI_STATE_TILED) return held;
    held.first = held.first / kWindowStep * kWindowStep;
    held.room = part.window != 0
                    ? round_up(std::min(part.window, context_), kWindowStep) + kWindowStep
                    : round_up(length, kTileTokens);
    return held;
}

uint64_t OldState::list_pieces(exec::StateParts parts, uint32_t length,
                               std::vector<Piece>& pieces) const {
    enum Run : uint8_t { kRecurrences, kLaterRecurrences, kWindows, kCaches, kLatentCaches };
    const auto run_of = [](const StatePart& part, si_state_form form) {
        if (part.kind == SI_OP_CHANNEL_DELTA && form == SI_STATE_BY_TOKEN) return kLaterRecurrences;
        if (part.is_recurrence()) return kRecurrences;
        if (part.window != 0) return kWindows;
        return part.kind == SI_OP_LATENT_ATTENTION ? kLatentCaches : kCaches;
    };
    uint64_t end = 0;
    const auto add = [&](std::initializer_list<Run> runs) {
        for (size_t holder = 0; holder < holders_.size(); ++holder) {
            const exec::StateShare& share = holders_[holder].share;
            const si_state_form form = holders_[holder].form;
            const StateShape own = shape_of_share(shape_, share);
            for (const Run run : runs) {
                for (size_t i = 0; i < own.size(); ++i) {
                    if (run_of(own[i], form) != run) continue;
                    pieces.push_back({holder, i, end});
                    end += own[i].is_recurrence()
                               ? own[i].state_bytes(form, kConvolutionHistory)
                               : own[i].token_bytes(form) * held_tokens(own[i], form, length).room;
                }
            }
        }
    };
    add({kRecurrences, kLaterRecurrences, kWindows});
    if (parts != exec::kWholeState) return end;
    pieces.push_back({std::nullopt, 0, std::exchange(end, end + sizeof(int32_t) * length)});
    add({kCaches, kLatentCaches});
    return end;
}

uint64_t OldState::bytes(exec::StateParts parts, uint32_t length) const {
    std::vector<Piece> pieces;
    return list_pieces(parts, length, pieces);
}

void OldState::fit_context_to(uint64_t size, uint32_t length) {
    // The size grows with the context, until that covers the longest window.
    uint32_t low = std::max(length, 1U), high = UINT32_MAX / 2;
    while (low < high) {
        context_ = low + (high - low) / 2;
        bytes(exec::kWholeState, length) >= size ? high = context_ : low = context_ + 1;
    }
    context_ = low;
}

void OldState::convert(exec::StateParts parts, uint32_t length, std::span<const std::byte> old,
                       std::span<std::byte> image) const {
    std::vector<Piece> pieces;
    list_pieces(parts, length, pieces);
    for (size_t holder = 0; holder < holders_.size(); ++holder) {
        const exec::StateShare& share = holders_[holder].share;
        const si_state_form form = holders_[holder].form;
        const StateShape shape = shape_of_share(shape_, share);
        const exec::ImageLayout layout(shape, parts, length);
        std::vector<std::byte> own(exec::image_bytes(shape, parts, length));
        for (const Piece& piece : pieces) {
            const std::byte* from = old.data() + piece.offset;
            if (!piece.holder)
                std::copy_n(from, layout.tokens.bytes, own.data() + layout.tokens.offset);
            if (piece.holder != holder) continue;
            const StatePart& part = shape[piece.part];
            std::byte* section = own.data() + layout.sections[piece.part].offset;
            if (part.is_recurrence()) {
                exec::pack_recurrence(part, form, 0, from, section);
                continue;
            }
            const exec::HeldTokens had = held_tokens(part, form, length), wanted(part, length);
            exec::copy_cached(part, {from, form, had.room, wanted.first - had.first},
                              {section, exec::kImageForm, wanted.room, 0}, wanted.count);
        }
        for_each_shared_stretch(shape_, share, parts, length,
                                [&](uint64_t whole, uint64_t held, uint64_t count) {
                                    std::copy_n(own.data() + held, count, image.data() + whole);
                                });
    }
}

}  // namespace sparkinfer
