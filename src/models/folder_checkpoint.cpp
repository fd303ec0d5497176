// Checkpoints with Hugging Face's settings and names: folders and HFQ files.
#include <algorithm>
#include <limits>
#include <utility>

#include "formats/diagnose.h"
#include "formats/hfq.h"
#include "formats/json_file.h"
#include "formats/json_tree.h"
#include "formats/safetensors.h"
#include "models/checkpoint.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

using nlohmann::json;

Setting to_setting(const json& value) {
    if (value.is_boolean()) return value.get<bool>() ? 1.0 : 0.0;
    if (value.is_number()) return value.get<double>();
    if (value.is_string()) return value.get<std::string>();
    if (value.is_array() &&
        std::all_of(value.begin(), value.end(), std::mem_fn(&json::is_string))) {
        return value.get<std::vector<std::string>>();
    }
    if (value.is_array() &&
        std::all_of(value.begin(), value.end(), std::mem_fn(&json::is_number))) {
        return value.get<std::vector<double>>();
    }
    // This is how Transformers saves a range without an upper limit.
    if (value.is_array() && value.size() == 2 && value[0].is_number() &&
        value[1].contains("__float__") && value[1]["__float__"] == "Infinity") {
        return std::vector<double>{value[0].get<double>(), std::numeric_limits<double>::infinity()};
    }
    return {};
}

// Null means absent. Settings that are already there stay.
void add_members(const json& object, const std::string& prefix, SettingMap& values) {
    for (const auto& [key, value] : object.get_ref<const json::object_t&>()) {
        if (!value.is_null()) values.emplace(prefix + key, to_setting(value));
    }
}

const json* find_object(const json& parent, const char* key, const std::string& path) {
    const auto found = parent.find(key);
    if (found == parent.end() || found->is_null()) return nullptr;
    if (!found->is_object()) fail(SI_BAD_MODEL, "'", path, "': '", key, "' must be an object");
    return &*found;
}

// Gives the settings that Transformers has renamed over time one name each.
SettingMap text_settings(const json& config, const std::string& path) {
    constexpr std::pair<const char*, const char*> kAliases[] = {
        {"rope_theta", "rope_parameters.rope_theta"},
        {"partial_rotary_factor", "rope_parameters.partial_rotary_factor"},
        {"original_max_position_embeddings", "rope_parameters.original_max_position_embeddings"},
        {"rope_parameters.type", "rope_parameters.rope_type"},
        {"rope_parameters.full_attention.type", "rope_parameters.full_attention.rope_type"},
        {"rope_parameters.sliding_attention.type", "rope_parameters.sliding_attention.rope_type"},
        {"partial_rotary_factor", "rope_parameters.full_attention.partial_rotary_factor"},
        {"partial_rotary_factor", "rope_parameters.sliding_attention.partial_rotary_factor"},
        {"rope_local_base_freq", "rope_parameters.sliding_attention.rope_theta"},
        {"num_local_experts", "num_experts"},
    };
    SettingMap values;
    add_members(config, "", values);
    for (const char* key : {"rope_scaling", "rope_parameters"}) {
        if (const json* rope = find_object(config, key, path)) {
            add_members(*rope, "rope_parameters.", values);
            for (const char* kind : {"full_attention", "sliding_attention"}) {
                if (const json* section = find_object(*rope, kind, path)) {
                    add_members(*section, concat("rope_parameters.", kind, "."), values);
                }
            }
        }
    }
    if (const json* sliding = find_object(config, "swa_rope_parameters", path)) {
        add_members(*sliding, "rope_parameters.sliding_attention.", values);
    }
    if (const json* layers = find_object(config, "per_layer_config", path)) {
        for (const auto& [index, unused] : layers->get_ref<const json::object_t&>()) {
            const json* layer = find_object(*layers, index.c_str(), path);
            // The numbers are padded with zeros.
            const size_t first = std::min(index.find_first_not_of('0'), index.size() - 1);
            if (layer == nullptr || index.empty()) continue;
            add_members(*layer, concat("per_layer_config.", index.substr(first), "."), values);
        }
    }
    for (const auto& [alias, key] : kAliases) {
        if (const auto found = values.find(alias); found != values.end()) {
            values.emplace(key, found->second);
        }
    }
    return values;
}

std::string architecture_name(const json& config, const std::string& path) {
    const auto classes = config.find("architectures");
    if (classes != config.end() && classes->is_array() && !classes->empty() &&
        classes->front().is_string()) {
        return classes->front().get<std::string>();
    }
    const auto type = config.find("model_type");
    if (type == config.end() || !type->is_string()) {
        fail(SI_BAD_MODEL, "'", path, "' names no model in 'architectures' or 'model_type'");
    }
    return type->get<std::string>();
}

// A Hugging Face cache keeps a model in models--OWNER--NAME/snapshots/REVISION.
std::string model_name(std::string_view directory) {
    const std::string repository = file_name(directory.substr(0, directory.rfind("/snapshots/")));
    if (!repository.starts_with("models--")) return file_name(directory);
    return repository.substr(repository.rfind("--") + 2);
}

// Tensors show their own layouts. The config is read only for what they cannot show.
void add_quantisation(const json& config, const std::string& path, SettingMap& values) {
    const json* quantisation = find_object(config, "quantization_config", path);
    if (quantisation == nullptr) return;
    if (const auto found = quantisation->find("quant_method");
        found != quantisation->end() && found->is_string()) {
        const auto& method = found->get_ref<const std::string&>();
        const bool is_gpt_oss =
            method == "mxfp4" && config.contains("model_type") && config["model_type"] == "gpt_oss";
        if (!is_gpt_oss && method != "fp8" && method != "compressed-tensors" &&
            method != "modelopt") {
            fail(SI_UNSUPPORTED, "safetensors quantised by ", quote_name(method),
                 " are not supported; use an FP8, NVFP4 or unquantised checkpoint, or a GGUF file");
        }
    }
    if (const json* transforms = find_object(*quantisation, "transform_config", path);
        transforms != nullptr && !transforms->empty()) {
        fail(SI_UNSUPPORTED, "'", path, "': 'transform_config' is not supported");
    }
    add_members(*quantisation, "quantization_config.", values);
    const json* groups = find_object(*quantisation, "config_groups", path);
    if (groups == nullptr) return;
    for (const json& group : *groups) {
        const json* weights = find_object(group, "weights", path);
        if (weights == nullptr || !weights->contains("block_structure")) continue;
        const Setting tile = to_setting(weights->at("block_structure"));
        if (std::holds_alternative<OtherValue>(tile)) continue;
        if (values.emplace("quantization_config.weight_block_size", tile).first->second != tile) {
            fail(SI_UNSUPPORTED, "'", path, "': more than one 'block_structure' is not supported");
        }
    }
}

Checkpoint from_config(const json& config, const std::string& path, std::string name) {
    const json* nested = find_object(config, "text_config", path);
    SettingMap values = text_settings(nested != nullptr ? *nested : config, path);
    // A drafter's settings may be spread over three objects.
    if (const json* layers = find_object(config, "transformer_layer_config", path)) {
        values.merge(text_settings(*layers, path));
    }
    if (const json* block = find_object(config, "dflash_config", path)) {
        SettingMap preferred = text_settings(*block, path);
        preferred.merge(values);
        values = std::move(preferred);
    }
    // The settings around `text_config` count where it is silent. Either of the two can tie the
    // head.
    SettingMap outer;
    if (nested != nullptr) add_members(config, "", outer);
    if (const auto tied = outer.extract("tie_word_embeddings");
        tied && tied.mapped() == Setting(1.0)) {
        values[tied.key()] = 1.0;
    }
    values.merge(outer);
    add_quantisation(config, path, values);
    if (nested != nullptr) add_quantisation(*nested, path, values);
    return {architecture_name(config, path), std::move(name),
            ModelSettings(Container::kHuggingFace, "", std::move(values))};
}

void set_tensors(Checkpoint& checkpoint, std::shared_ptr<const TensorMap> tensors) {
    const auto uses = [&](std::string_view prefix) {
        const auto first = tensors->lower_bound(prefix);
        return first != tensors->end() && first->first.starts_with(prefix);
    };
    // A multimodal model holds either a whole language model, or one without its head.
    checkpoint.head_prefix = uses("language_model.model.") ? "language_model." : "";
    checkpoint.tensor_prefix =
        uses("model.language_model.") ? "model.language_model." : checkpoint.head_prefix + "model.";
    if (!uses(checkpoint.tensor_prefix) && uses("backbone."))
        checkpoint.tensor_prefix = "backbone.";
    checkpoint.tensors = std::move(tensors);
}

}  // namespace

Checkpoint read_folder_config(const std::string& directory) {
    if (const std::string rotation = join_path(directory, "hadamard_packing.json");
        is_file(rotation)) {
        fail(SI_UNSUPPORTED, "'", rotation,
             "' says that the weights are in a rotated basis, which ",
             "is not supported; use a checkpoint without that rotation");
    }
    const std::string path = join_path(directory, "config.json");
    return from_config(*read_json_object(path), path, model_name(directory));
}

void add_folder_tensors(Checkpoint& checkpoint, const std::shared_ptr<const Safetensors>& files) {
    set_tensors(checkpoint, {files, &files->tensors});
    checkpoint.files = files->files;
    checkpoint.supported_types = "F32, F16, BF16, F8_E4M3, and NVFP4 in U8";
}

Checkpoint hfq_checkpoint(const std::shared_ptr<const Hfq>& hfq) {
    const std::string& path = hfq->file->path();
    Checkpoint checkpoint = from_config(hfq->metadata->at("config"), path, file_name(path));
    set_tensors(checkpoint, {hfq, &hfq->tensors});
    checkpoint.files = {hfq->file};
    checkpoint.supported_types = "F32, F16, BF16, Q8F16, MQ4G256V2, MQ4CG256, MQ3G256V2, MQ2G256V2";
    return checkpoint;
}

}  // namespace sparkinfer
