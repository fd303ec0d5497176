#include "models/model.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "blocks/blocks.h"
#include "formats/diagnose.h"
#include "formats/hfq.h"
#include "formats/model_path.h"
#include "formats/name_list.h"
#include "formats/safetensors.h"
#include "models/architectures/architectures.h"
#include "models/drafters/drafters.h"
#include "models/unread_settings.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr Name kLayers = {"blk.", "layers."};
constexpr Name kEmbedding = {"token_embd.weight", "embed_tokens.weight"};
constexpr Name kHead = {"output.weight", "lm_head.weight"};

const Architecture* find_architecture(const Checkpoint& checkpoint) {
    const std::string_view name = checkpoint.architecture;
    for (const Architecture* architecture : kArchitectures) {
        if (checkpoint.settings.container() == Container::kGguf
                ? name == architecture->name
                : !name.empty() && std::ranges::count(architecture->hugging_face_names, name) > 0) {
            return architecture;
        }
    }
    return nullptr;
}

const Architecture& supported_architecture(const Checkpoint& checkpoint) {
    const Architecture* found = find_architecture(checkpoint);
    if (found == nullptr) {
        std::string names;
        for (const Architecture* architecture : kArchitectures) {
            names += concat(names.empty() ? "" : ", ", architecture->name,
                            architecture->hugging_face_names[0].empty() ? " (from GGUF only)" : "");
        }
        fail(SI_UNSUPPORTED, "the architecture ", quote_name(checkpoint.architecture),
             " is not supported; supported: ", names);
    }
    return *found;
}

int32_t describe_head(const Checkpoint& checkpoint, WeightBuilder& weights,
                      const std::string& embedding, const ModelDescription& model) {
    const std::string name =
        concat(checkpoint.head_prefix, kHead.in(checkpoint.settings.container()));
    const MatrixShape shape = {model.width, model.vocabulary_size};
    // Some tied checkpoints store the matrix twice.
    const bool tied = checkpoint.settings.flag({"", "tie_word_embeddings"}, !weights.has(name)) &&
                      (!weights.has(name) || weights.are_equal(embedding, name, shape));
    return tied ? model.embedding : weights.matrix(name, shape);
}

// Vision towers, drafter blocks, other heads and cached RoPE tables play no part in the logits.
bool is_skipped(const Checkpoint& checkpoint, std::string_view name, uint32_t layers,
                uint32_t blocks) {
    const Container container = checkpoint.settings.container();
    const std::string before = concat(checkpoint.tensor_prefix, kLayers.in(container));
    if (name.starts_with(before)) {
        uint32_t block = 0;
        std::from_chars(name.data() + before.size(), name.data() + name.size(), block);
        if (block >= layers && block < blocks) return true;
    }
    if (container == Container::kHuggingFace) {
        return (!name.starts_with(checkpoint.tensor_prefix) &&
                !name.starts_with(checkpoint.head_prefix + "lm_head.")) ||
               name.find(".visual.") != std::string_view::npos ||
               name.find(".mtp.") != std::string_view::npos || name.ends_with(".inv_freq");
    }
    return is_listed(name, "v.* mm.* mtp.* cls.output.* dense_2.*");
}

ModelDescription describe_model(const Checkpoint& checkpoint, const Architecture& architecture,
                                std::optional<si_type> quantise, uint32_t context_length) {
    const ModelSettings& settings = checkpoint.settings;
    const uint32_t blocks = settings.count(kBlockCount);
    constexpr uint32_t kMostBlocks = 1024;  // planning takes time by their square
    if (blocks > kMostBlocks) {
        fail(SI_BAD_MODEL, "setting ", settings.spell(kBlockCount), " is ", blocks,
             ", above the limit of ", kMostBlocks);
    }
    const uint32_t draft_blocks = settings.count(kDraftBlocks, 0, 0);
    if (draft_blocks >= blocks) {
        fail(SI_BAD_MODEL, "setting ", settings.spell(kDraftBlocks), " (", draft_blocks,
             ") must be below ", settings.spell(kBlockCount), " (", blocks, ")");
    }
    ModelDescription model;
    model.architecture = architecture.name;
    model.name = checkpoint.name;
    model.trained_context = settings.count(kContextLength);
    model.vocabulary_size = settings.count(kVocabularySize);
    model.width = settings.count(kWidth);
    model.epsilon = static_cast<float>(settings.positive(kEpsilon));
    model.weights = WeightTable(checkpoint.files);

    WeightBuilder weights(checkpoint, quantise, model.weights);
    const ValueChange norm_change = architecture.norm_change(settings.container());
    Ropes ropes;
    const auto scope = [&](uint32_t index, std::string prefix) {
        return LayerScope{
            settings,    weights,     ropes, index,          std::move(prefix),
            model.width, norm_change, false, context_length, architecture.folder_tensors};
    };
    const uint32_t layers = blocks - draft_blocks;
    const LayerScope ends = scope(layers, checkpoint.tensor_prefix);
    const std::string embedding = ends.tensor(kEmbedding, "");
    model.embedding =
        weights.matrix(embedding, {model.width, model.vocabulary_size}, {.direct = true});
    for (uint32_t index = 0; index < layers; ++index) {
        const std::string prefix = concat(ends.tensor(kLayers, ""), index, ".");
        model.layers.push_back(architecture.describe_layer(scope(index, prefix)));
    }
    if (architecture.describe_ends != nullptr) architecture.describe_ends(ends, model);
    if (model.output_norm == SI_NONE) model.output_norm = ends.norm(kOutputNorm, model.width);
    model.head = describe_head(checkpoint, weights, embedding, model);

    // Leaving out a tensor that the model was trained with would give wrong answers in silence.
    // A folder counts its drafter's blocks apart from the others.
    const uint32_t all_blocks = blocks + settings.count({"", "num_nextn_predict_layers"}, 0, 0);
    for (const std::string_view name : weights.unused()) {
        if (!is_skipped(checkpoint, name, layers, all_blocks)) {
            fail(SI_UNSUPPORTED, "tensor ", quote_name(name), " has no place in a ",
                 architecture.name, " model of ", layers, " layers");
        }
    }
    refuse_unread_settings(settings, model);
    return model;
}

}  // namespace

ModelSource::ModelSource(const std::string& path) : path_(locate_model(path)) {
    if (!is_directory(path_) && is_hfq(path_)) {
        hfq_ = std::make_shared<const Hfq>(open_hfq(path_));
    } else if (!is_directory(path_)) {
        gguf_ = std::make_shared<const Gguf>(open_gguf(path_));
    } else if (!is_file(join_path(path_, "config.json")) &&
               !is_file(join_path(path_, "tokenizer.json"))) {
        fail(SI_BAD_MODEL, "the folder '", path_,
             "' has no config.json; give a Hugging Face model's folder, or a GGUF file");
    }
}

const GgufMetadata* ModelSource::metadata() const {
    return gguf_ ? &gguf_->metadata : nullptr;
}

Checkpoint ModelSource::open_checkpoint() const {
    if (gguf_) return gguf_checkpoint(gguf_, path_);
    return hfq_ ? hfq_checkpoint(hfq_) : read_folder_config(path_);
}

void ModelSource::open_tensors(Checkpoint& checkpoint) const {
    if (checkpoint.tensors) return;
    if (!folder_) folder_ = std::make_shared<const Safetensors>(open_safetensors(path_));
    add_folder_tensors(checkpoint, folder_);
}

std::string ModelSource::architecture() const {
    if (gguf_) return std::string(gguf_->metadata.string("general.architecture", ""));
    if (!hfq_ && !is_file(join_path(path_, "config.json"))) return "";
    const Checkpoint checkpoint = open_checkpoint();
    const Architecture* found = find_architecture(checkpoint);
    return found != nullptr ? std::string(found->name) : checkpoint.architecture;
}

ModelDescription ModelSource::describe(std::optional<si_type> quantise,
                                       uint32_t context_length) const {
    if (quantise && quantise != SI_TYPE_Q8_0 && quantise != SI_TYPE_Q4_K &&
        quantise != SI_TYPE_MQ4V2) {
        fail(SI_INVALID_ARGUMENT, "cannot quantise to ", type_name(*quantise), " while loading");
    }
    Checkpoint checkpoint = open_checkpoint();
    const auto refuse_if = [&](bool is_drafter) {
        if (is_drafter) {
            fail(SI_BAD_MODEL, "'", path_,
                 "' is a drafter, which runs only beside its target model");
        }
    };
    refuse_if(is_block_drafter(checkpoint));
    const Architecture& architecture = supported_architecture(checkpoint);
    if (architecture.adapt_settings != nullptr) architecture.adapt_settings(checkpoint.settings);
    for (const DefaultSetting& setting : architecture.defaults) checkpoint.settings.assume(setting);
    open_tensors(checkpoint);
    if (checkpoint.tensors->empty()) {
        fail(SI_BAD_MODEL, "'", path_, "' holds no tensors, so it can serve as a vocabulary only");
    }
    refuse_if(is_mtp_sidecar(checkpoint));
    return describe_model(checkpoint, architecture, quantise, context_length);
}

}  // namespace sparkinfer
