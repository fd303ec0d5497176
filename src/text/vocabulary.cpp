#include "text/vocabulary.h"

#include <algorithm>
#include <array>
#include <bit>

#include "text/byte_alphabet.h"
#include "text/markers.h"

namespace sparkinfer {
namespace {

constexpr int32_t kEmptySlot = -1;

// Files often name one end token where the model uses several.
constexpr std::string_view kEndSpellings[] = {
    "<|im_end|>",   "<|endoftext|>", "<|eot_id|>",  "<|eom_id|>",    "<|end_of_text|>",
    "<|end|>",      "</s>",          "<|fim_pad|>", "<|repo_name|>", "<reponame>",
    "<|file_sep|>", "<end_of_turn>", "<SPECIAL_12>"};

// These end a reply only in a vocabulary that has the first of them. Elsewhere "<|user|>", for
// example, merely opens a message.
constexpr std::array<std::string_view, 3> kFamilyEnds[] = {
    {"<|return|>", "<|call|>"},                // gpt-oss
    {"<turn|>", "<|tool_response>", "<eos>"},  // Gemma 4
    {"<|observation|>", "<|user|>"}};          // GLM

std::string with_spaces(std::string_view spelling) {
    std::string text;
    for (size_t mark = 0; (mark = spelling.find(kSpaceMark)) != std::string_view::npos;) {
        text.append(spelling.substr(0, mark)).push_back(' ');
        spelling.remove_prefix(mark + kSpaceMark.size());
    }
    return text.append(spelling);
}

std::string bytes_of(const TokenSpec& token, bool byte_level) {
    if (token.kind == TokenKind::kUnused) return {};
    if (token.kind == TokenKind::kControl) return token.spelling;
    if (token.kind == TokenKind::kByte) {
        if (const auto byte = parse_byte_token(token.spelling)) return {static_cast<char>(*byte)};
    }
    if (!byte_level) return with_spaces(token.spelling);
    return token.kind == TokenKind::kAdded ? token.spelling : from_byte_alphabet(token.spelling);
}

}  // namespace

Vocabulary::Vocabulary(std::vector<TokenSpec> tokens, std::span<const int32_t> ends,
                       bool byte_level)
    : tokens_(std::move(tokens)), slots_(std::bit_ceil(2 * tokens_.size() + 1), kEmptySlot) {
    for (size_t id = 0; id < tokens_.size(); ++id) {
        if (tokens_[id].kind == TokenKind::kUnused) continue;
        int32_t& slot = slots_[slot_of(tokens_[id].spelling)];
        if (slot == kEmptySlot) slot = static_cast<int32_t>(id);
    }
    mark_ends(ends);
    byte_offsets_.reserve(tokens_.size() + 1);
    byte_offsets_.push_back(0);
    for (const TokenSpec& token : tokens_) {
        bytes_ += bytes_of(token, byte_level);
        byte_offsets_.push_back(bytes_.size());
    }
}

// An end token becomes a control token, so that no message can end its own turn.
void Vocabulary::mark_ends(std::span<const int32_t> ends) {
    const auto make_control = [this](int32_t id) {
        tokens_[static_cast<size_t>(id)].kind = TokenKind::kControl;
    };
    for (const int32_t id : ends) {
        ends_.push_back(id);
        if (kind(id) == TokenKind::kAdded) make_control(id);
    }
    // Some of Gemma's GGUF files give its turn tokens as ordinary ones.
    const auto gemma_turn = find(find("<|turn>") ? "<|turn>" : "<start_of_turn>");
    if (gemma_turn) make_control(*gemma_turn);
    for (const std::string_view spelling : kEndSpellings) {
        const auto id = find(spelling);
        if (!id) continue;
        // These two may be mere tags. Gemma has HTML's tags as added tokens.
        const bool is_text = gemma_turn || kind(*id) == TokenKind::kNormal;
        if (is_text && (spelling == "</s>" || spelling == "<reponame>")) continue;
        ends_.push_back(*id);
        make_control(*id);
    }
    for (const auto& spellings : kFamilyEnds) {
        if (!find(spellings.front())) continue;
        for (const std::string_view spelling : spellings) {
            const auto id = spelling.empty() ? std::nullopt : find(spelling);
            if (!id) continue;
            ends_.push_back(*id);
            make_control(*id);
        }
    }
    // gpt-oss writes this one between the messages of a reply.
    if (const auto id = find("<|end|>"); id && find("<|return|>")) std::erase(ends_, *id);
    std::ranges::sort(ends_);
}

size_t Vocabulary::slot_of(std::string_view spelling) const {
    const size_t mask = slots_.size() - 1;
    size_t slot = std::hash<std::string_view>{}(spelling)&mask;
    while (slots_[slot] != kEmptySlot &&
           tokens_[static_cast<size_t>(slots_[slot])].spelling != spelling) {
        slot = (slot + 1) & mask;
    }
    return slot;
}

TokenKind Vocabulary::kind(int32_t id) const {
    return has(id) ? tokens_[static_cast<size_t>(id)].kind : TokenKind::kUnused;
}

std::string_view Vocabulary::bytes(int32_t id) const {
    if (!has(id)) return {};
    const auto index = static_cast<size_t>(id);
    return std::string_view(bytes_).substr(byte_offsets_[index],
                                           byte_offsets_[index + 1] - byte_offsets_[index]);
}

bool Vocabulary::is_end(int32_t id) const {
    return std::ranges::binary_search(ends_, id);
}

std::optional<int32_t> Vocabulary::find(std::string_view spelling) const {
    const int32_t id = slots_[slot_of(spelling)];
    return id == kEmptySlot ? std::nullopt : std::optional(id);
}

std::optional<int32_t> Vocabulary::find_mergeable(std::string_view spelling) const {
    const auto id = find(spelling);
    const bool mergeable = id && (kind(*id) == TokenKind::kNormal ||
                                  (kind(*id) == TokenKind::kAdded && !is_marker(spelling)));
    return mergeable ? id : std::nullopt;
}

}  // namespace sparkinfer
