#include "runtime/loaded_model.h"

#include <utility>

namespace sparkinfer {
namespace {

std::shared_ptr<Engine> start_engine(ModelDescription model, DraftWeights drafter,
                                     const Device& device, const Settings& settings) {
    try {
        return std::make_shared<Engine>(std::move(model), device, settings, std::move(drafter));
    } catch (const Error& failure) {
        const si_status status = failure.status();
        const bool cpu_may_help =
            settings.backend == BackendKind::kAuto && device.backend != BackendKind::kCpu &&
            (status == SI_OUT_OF_MEMORY || status == SI_UNSUPPORTED || status == SI_DEVICE);
        if (!cpu_may_help) throw;
        fail(status, failure.what(), "; to run on the CPU instead, choose the cpu backend");
    }
}

}  // namespace

LoadedModel load_model(const std::string& path, const Settings& settings) {
    const ModelSource source(path);
    if (settings.vocabulary_only) {
        const Tokenizer tokenizer = read_tokenizer(source);
        return {source.architecture(), tokenizer.size(), tokenizer, nullptr};
    }
    ModelDescription model = source.describe(settings.quantise);
    LoadedModel loaded{model.architecture, model.vocabulary_size, read_tokenizer(source), nullptr};
    DraftWeights drafter = read_drafter(settings, source, loaded.tokenizer, model);
    loaded.engine =
        start_engine(std::move(model), std::move(drafter), choose_device(settings), settings);
    return loaded;
}

const std::shared_ptr<Engine>& require_engine(const LoadedModel& model) {
    if (!model.engine) {
        fail(SI_INVALID_ARGUMENT, "the model was loaded for its vocabulary only, without weights");
    }
    return model.engine;
}

}  // namespace sparkinfer
