#include "runtime/drafting/draft_source.h"

#include <algorithm>

#include "platform/error.h"
#include "runtime/read_tokenizer.h"

namespace sparkinfer {
namespace {

ModelDescription read_smaller_model(const ModelSource& source, const Settings& settings,
                                    const ModelSource& target_source,
                                    const ModelDescription& target) {
    ModelDescription model = source.describe(settings.quantise);
    if (model.vocabulary_size != target.vocabulary_size) {
        fail(SI_BAD_MODEL, "its vocabulary has ", model.vocabulary_size,
             " tokens, but the target's has ", target.vocabulary_size);
    }
    const Tokenizer own = read_tokenizer(source), tokenizer = read_tokenizer(target_source);
    const auto shared = static_cast<int32_t>(std::min(own.size(), tokenizer.size()));
    for (int32_t token = 0; token < shared; ++token) {
        // Models of one family often spell their spare control tokens differently.
        if (own.is_control(token) || tokenizer.is_control(token)) continue;
        if (own.token_bytes(token) != tokenizer.token_bytes(token)) {
            fail(SI_BAD_MODEL, "its vocabulary differs from the target's at token ", token);
        }
    }
    return model;
}

DrafterDescription read_tapping(const ModelSource& source, const Settings& settings,
                                ModelDescription& target) {
    DrafterDescription drafter = describe_drafter(source, target, settings.quantise);
    if (settings.draft_width > drafter.most_drafts() + 1) {
        fail(SI_INVALID_ARGUMENT, "the draft width is ", settings.draft_width,
             ", but the drafter's block allows at most ", drafter.most_drafts() + 1);
    }
    target.taps = drafter.taps;
    return drafter;
}

}  // namespace

const ModelDescription* model_of(const DraftWeights& weights) {
    const auto* tapping = std::get_if<DrafterDescription>(&weights);
    return tapping != nullptr ? &tapping->model : std::get_if<ModelDescription>(&weights);
}

DraftWeights read_drafter(const Settings& settings, const ModelSource& target_source,
                          ModelDescription& target) {
    if (settings.draft == DraftKind::kMtp) return read_tapping(target_source, settings, target);
    if (settings.draft != DraftKind::kModel) return {};
    try {
        const ModelSource source(settings.draft_path);
        if (!holds_drafter(source))
            return read_smaller_model(source, settings, target_source, target);
        return read_tapping(source, settings, target);
    } catch (const Error& failure) {
        fail(failure.status(), "cannot draft with '", settings.draft_path, "': ", failure.what());
    }
}

}  // namespace sparkinfer
