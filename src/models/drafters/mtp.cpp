// The multi-token prediction head of Qwen3.5 and later: one more layer, with full attention.
#include "formats/diagnose.h"
#include "models/architectures/architectures.h"
#include "models/drafters/drafters.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr Name kFusion = {"nextn.eh_proj", "fc"};
constexpr Name kHeadNorm = {"nextn.shared_head_norm", "norm"};
constexpr Name kHead = {"nextn.shared_head_head", ""};

// Where a file keeps its MTP head, or the first if it has several.
struct HeadPlace {
    std::string prefix, layer_prefix;
    uint32_t index = 0;
    bool is_converted = false;  // otherwise its norms are stored as in a folder, even in a GGUF
};

std::optional<HeadPlace> find_head(const Checkpoint& checkpoint) {
    const ModelSettings& settings = checkpoint.settings;
    const auto holds = [&](const std::string& prefix) {
        return TensorReader(checkpoint)
            .has(concat(prefix, kFusion.in(settings.container()), ".weight"));
    };
    if (const uint32_t heads = settings.count(kDraftBlocks, 0, 0); heads != 0) {
        const uint32_t index = settings.count(kBlockCount, {}, heads) - heads;
        const std::string prefix = concat("blk.", index, ".");
        if (holds(prefix)) return {{prefix, prefix, index, true}};
    }
    for (const std::string& prefix : {std::string("mtp."), checkpoint.tensor_prefix + "mtp."}) {
        if (holds(prefix)) return {{prefix, prefix + "layers.0."}};
    }
    return {};
}

int32_t describe_head(DrafterScope& scope, const LayerScope& head) {
    const ModelDescription& target = scope.target;
    const uint32_t rows = std::min(target.vocabulary_size, kMtpVocabulary);
    if (!head.has(kHead)) return scope.borrow(target.head, rows);
    return scope.weights.matrix_slice(head.tensor(kHead), {target.width, target.vocabulary_size},
                                      {0, rows, "first tokens"});
}

}  // namespace

bool is_mtp_sidecar(const Checkpoint& checkpoint) {
    constexpr Name kFirstNorm = {"blk.0.attn_norm.weight", "layers.0.input_layernorm.weight"};
    return !checkpoint.tensors->contains(
               concat(checkpoint.tensor_prefix, kFirstNorm.in(checkpoint.settings.container()))) &&
           find_head(checkpoint);
}

void require_mtp_head(const Checkpoint& checkpoint, const std::string& path) {
    if (find_head(checkpoint)) return;
    fail(SI_BAD_MODEL, "'", path, "' has no MTP head; if it was published apart, give that file ",
         "as the drafter");
}

void describe_mtp(DrafterScope& scope) {
    const ModelDescription& target = scope.target;
    if (target.architecture != kQwen35.name && target.architecture != kQwen35Moe.name) {
        fail(SI_UNSUPPORTED, "the MTP head of a ", target.architecture, " model is not supported");
    }
    const Architecture& architecture = target.architecture == kQwen35.name ? kQwen35 : kQwen35Moe;
    const HeadPlace place = find_head(scope.checkpoint).value_or(HeadPlace());
    const ValueChange norm_change =
        architecture.norm_change(place.is_converted ? Container::kGguf : Container::kHuggingFace);
    const LayerScope head = scope.part(place.prefix, place.index, norm_change);
    const uint32_t width = target.width;

    DrafterDescription& drafter = scope.drafter;
    drafter.kind = DrafterKind::kMtp;
    drafter.taps.output_state = true;
    drafter.embedding_norm = head.norm({"nextn.enorm", "pre_fc_norm_embedding"}, width);
    drafter.tap_norms = {head.norm({"nextn.hnorm", "pre_fc_norm_hidden"}, width)};
    drafter.fusion = head.unbiased(kFusion, {uint64_t{2} * width, width});

    ModelDescription& model = drafter.model;
    model.architecture = "mtp";
    model.taps.output_state = true;
    model.embedding = scope.embedding(head, {"nextn.embed_tokens", "embed_tokens"});
    model.layers = {
        architecture.describe_layer(scope.part(place.layer_prefix, place.index, norm_change))};
    model.output_norm =
        head.has(kHeadNorm) ? head.norm(kHeadNorm, width) : scope.borrow(target.output_norm);
    model.head = describe_head(scope, head);

    for (const std::string_view name : scope.weights.unused()) {
        if (name.starts_with(place.layer_prefix)) {
            fail(SI_UNSUPPORTED, "tensor ", quote_name(name), " has no place in an MTP head");
        }
    }
}

}  // namespace sparkinfer
