#include "models/drafters/drafters.h"

#include <utility>

#include "formats/diagnose.h"
#include "models/unread_settings.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

WeightTable& new_table(const Checkpoint& checkpoint, ModelDescription& model) {
    return model.weights = WeightTable(checkpoint.files);
}

}  // namespace

DrafterScope::DrafterScope(const Checkpoint& source, const ModelDescription& target_model,
                           std::optional<si_type> quantise, DrafterDescription& result)
    : checkpoint(source),
      settings(source.settings),
      target(target_model),
      drafter(result),
      weights(source, quantise, new_table(source, result.model)) {
    ModelDescription& model = drafter.model;
    model.name = checkpoint.name;
    model.trained_context = target.trained_context;
    model.vocabulary_size = settings.count(kVocabularySize, target.vocabulary_size);
    model.width = settings.count(kWidth);
    model.epsilon = static_cast<float>(settings.positive(kEpsilon));
    if (model.vocabulary_size != target.vocabulary_size) {
        fail(SI_BAD_MODEL, "the drafter's vocabulary has ", model.vocabulary_size,
             " tokens, but the target's has ", target.vocabulary_size);
    }
    if (model.width != target.width) {
        fail(SI_BAD_MODEL, "the drafter's width (", settings.spell(kWidth), ") is ", model.width,
             ", but the target's is ", target.width);
    }
}

LayerScope DrafterScope::part(std::string prefix, uint32_t index, ValueChange norm_change) {
    return {settings, weights, ropes_, index, std::move(prefix), target.width, norm_change, true};
}

int32_t DrafterScope::borrow(int32_t weight, uint32_t most_rows) {
    WeightTable& table = drafter.model.weights;
    const int32_t index = table.add_first_rows(target.weights, weight, most_rows);
    drafter.loans.push_back({index, weight});
    if (const int32_t divisors = target.weights.divisors(weight); divisors != SI_NONE) {
        table.set_divisors(index, borrow(divisors));
    }
    return index;
}

int32_t DrafterScope::embedding(const LayerScope& part, Name name) {
    if (!part.has(name)) return borrow(target.embedding);
    return part.unbiased(name, {target.width, target.vocabulary_size}, {.direct = true}).weight;
}

bool holds_drafter(const ModelSource& source) {
    Checkpoint checkpoint = source.open_checkpoint();
    if (is_block_drafter(checkpoint)) return true;
    source.open_tensors(checkpoint);
    return is_mtp_sidecar(checkpoint);
}

DrafterDescription describe_drafter(const ModelSource& source, const ModelDescription& target,
                                    std::optional<si_type> quantise) {
    Checkpoint checkpoint = source.open_checkpoint();
    const bool is_block = is_block_drafter(checkpoint);
    if (is_block) require_supported_block_drafter(checkpoint);
    source.open_tensors(checkpoint);
    if (!is_block) {
        require_mtp_head(checkpoint, source.path());
        if (source.architecture() != target.architecture) {
            fail(SI_BAD_MODEL, "the MTP head is for the architecture ",
                 quote_name(source.architecture()), ", but the target's is ",
                 quote_name(target.architecture));
        }
    }
    DrafterDescription drafter;
    DrafterScope scope(checkpoint, target, quantise, drafter);
    is_block ? describe_block_drafter(scope) : describe_mtp(scope);
    refuse_unread_settings(checkpoint.settings, drafter.model);
    return drafter;
}

}  // namespace sparkinfer
