#include "models/parts.h"

#include "formats/diagnose.h"
#include "platform/error.h"

namespace sparkinfer {

std::string LayerScope::respelled(std::string name) const {
    for (const auto& [usual, own] : from_gguf() ? std::span<const TensorSpelling>() : spellings) {
        if (const size_t at = name.find(usual); at != std::string::npos)
            name.replace(at, usual.size(), own);
    }
    return name;
}

std::string LayerScope::tensor(Name name, std::string_view suffix) const {
    return prefix + respelled(concat(name.in(settings.container()), suffix));
}

int32_t LayerScope::norm(Name name, uint64_t size) const {
    return weights.vector(tensor(name), {size, 1, 1, 1}, {.change = norm_change});
}

Linear LayerScope::unbiased(Name name, MatrixShape shape, const MatrixOptions& options) const {
    return {weights.matrix(tensor(name), shape, options), SI_NONE};
}

Linear LayerScope::linear(Name name, MatrixShape shape, bool needs_bias) const {
    Linear result = unbiased(name, shape);
    if (const std::string bias = tensor(name, ".bias"); needs_bias || weights.has(bias)) {
        result.bias = weights.vector(bias, {shape.rows, 1, 1, 1});
    }
    return result;
}

int32_t describe_taps(const LayerScope& layer, Name name, Name count, uint64_t channels) {
    const uint32_t taps = layer.settings.count(count);
    if (taps > SI_CONV_TAPS) {
        fail(SI_UNSUPPORTED, "setting ", layer.settings.spell(count), " is ", taps,
             ", above the limit of ", SI_CONV_TAPS);
    }
    const std::string tensor = layer.tensor(name);
    const std::vector<float> stored = layer.weights.read_values(tensor, {taps, channels, 1, 1});
    std::vector<float> padded(SI_CONV_TAPS * channels);
    for (size_t channel = 0; channel < channels; ++channel) {
        std::copy_n(&stored[channel * taps], taps, &padded[(channel + 1) * SI_CONV_TAPS - taps]);
    }
    return layer.weights.computed_vector(tensor, std::move(padded));
}

bool is_listed_as(const LayerScope& layer, Name list, std::string_view wanted,
                  std::string_view other) {
    const std::string_view type = layer.settings.layer_text(list, layer.index, other);
    if (type != wanted && type != other) {
        fail(SI_UNSUPPORTED, "the layer type ", quote_name(type), " in ",
             layer.settings.spell(list), " is not supported");
    }
    return type == wanted;
}

void require_multiple(const ModelSettings& settings, Name name, uint32_t count, Name divisor_name,
                      uint32_t divisor) {
    if (count % divisor != 0) {
        fail(SI_BAD_MODEL, "setting ", settings.spell(name), " (", count, ") is not a multiple of ",
             settings.spell(divisor_name), " (", divisor, ")");
    }
}

void require_if_stated(const ModelSettings& settings, Name name, uint64_t wanted,
                       si_status status) {
    if (settings.has(name) && settings.count(name) != wanted) {
        fail(status, "setting ", settings.spell(name), " is ", settings.count(name),
             ", but must be ", wanted);
    }
}

}  // namespace sparkinfer
