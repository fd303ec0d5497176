#include <utility>

#include "blocks/blocks.h"
#include "formats/diagnose.h"
#include "models/checkpoint.h"
#include "models/gguf_spellings.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr std::string_view kRotation = "prism.hadamard.version";

Setting to_setting(const GgufMetadata& metadata, std::string_view key, const GgufValue& value) {
    constexpr size_t kLargestSetting = 1 << 16;
    if (value.bytes.size() > kLargestSetting) return {};
    if (value.kind == GgufKind::kString) {
        return value.is_array ? Setting() : std::string(metadata.string(key));
    }
    if (!value.is_array) return metadata.number(key);
    const std::vector<float> numbers = metadata.floats(key);
    return std::vector<double>(numbers.begin(), numbers.end());
}

}  // namespace

Checkpoint gguf_checkpoint(const std::shared_ptr<const Gguf>& gguf, const std::string& path) {
    const GgufMetadata& metadata = gguf->metadata;
    const std::string architecture(metadata.string("general.architecture"));
    const std::string prefix = architecture + ".";
    SettingMap values;
    for (const auto& [key, value] : metadata.entries()) {
        if (key.starts_with(prefix)) {
            values.emplace(key.substr(prefix.size()), to_setting(metadata, key, value));
        } else if (key.starts_with("prism.hadamard.")) {
            fail(SI_UNSUPPORTED, "'", path, "' has weights in a rotated basis (",
                 quote_name(metadata.has(kRotation) ? kRotation : key),
                 "), which are not supported; use a file without that rotation");
        }
    }
    // The tokenizer's list is what fixes the vocabulary.
    if (metadata.has("tokenizer.ggml.tokens")) {
        values["vocab_size"] = static_cast<double>(metadata.length("tokenizer.ggml.tokens"));
    }
    std::string types;
    for (const TypeTraits& traits : kTypes) {
        if (is_gguf_type(traits.type)) types += concat(types.empty() ? "" : ", ", traits.name);
    }
    if (const std::string_view key = "tokenizer.ggml.mask_token_id"; metadata.has(key)) {
        values["mask_token_id"] = to_setting(metadata, key, metadata.entries().find(key)->second);
    }
    Spellings spellings = respell_settings(architecture, gguf->tensors, values);
    return {architecture,
            std::string(metadata.string("general.name", file_name(path))),
            ModelSettings(Container::kGguf, prefix, std::move(values), std::move(spellings)),
            respell_tensors(architecture, {gguf, &gguf->tensors}),
            "",
            types,
            gguf->files};
}

}  // namespace sparkinfer
