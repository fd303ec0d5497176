#include "runtime/loaded_model.h"

#include <utility>

#include "runtime/read_tokenizer.h"
#include "text/utf8.h"

namespace sparkinfer {
namespace {

std::shared_ptr<Engine> start_rank(ModelDescription model, DraftWeights drafter,
                                   const Settings& settings) {
    auto mpi = std::make_shared<split::Mpi>(std::chrono::milliseconds(settings.rank_timeout_ms));
    std::vector<Device> devices = devices_of_ranks(settings, *mpi);
    if (mpi->rank() == 0) {
        return std::make_shared<Engine>(std::move(model), std::move(devices), settings,
                                        std::move(drafter), mpi);
    }
    follow(Placement(model, drafter, std::move(devices), settings), settings, *mpi);
    fail(SI_RANK_FINISHED, "rank ", mpi->rank(), " has served rank 0, which has freed the model");
}

// Where the config leaves the choice to the library, a GPU that does not work gives way to the next
// device: it joins `failed`, and the result is null. One that only lacks memory or a kernel does
// not give way, since the user can mend that.
std::shared_ptr<Engine> start_engine(ModelDescription model, DraftWeights drafter,
                                     const Settings& settings, std::vector<Device>& failed) {
    if (settings.split == SplitKind::kMpi)
        return start_rank(std::move(model), std::move(drafter), settings);
    Device device = choose_device(settings, failed);
    try {
        return std::make_shared<Engine>(std::move(model), device, settings, std::move(drafter));
    } catch (const Error& failure) {
        const si_status status = failure.status();
        const bool other_may_help =
            settings.backend == BackendKind::kAuto && device.backend != BackendKind::kCpu &&
            (status == SI_OUT_OF_MEMORY || status == SI_UNSUPPORTED || status == SI_DEVICE);
        if (!other_may_help) throw;
        if (status != SI_DEVICE || !settings.devices.empty())
            fail(status, failure.what(), "; to run on the CPU instead, choose the cpu backend");
        device.unusable = failure.what();
    }
    settings.log(LogLevel::kWarning, concat("passing over ", backend_name(device.backend),
                                            " device ", device.index, ": ", device.unusable));
    failed.push_back(std::move(device));
    return nullptr;
}

LoadedModel load_vocabulary(const ModelSource& source) {
    const Tokenizer tokenizer = read_tokenizer(source);
    std::string architecture = source.architecture();
    require_utf8(architecture, "the model's architecture", SI_BAD_MODEL);
    return {std::move(architecture), tokenizer.size(), tokenizer, read_sampling_defaults(source),
            nullptr};
}

}  // namespace

LoadedModel load_model(const std::string& path, const Settings& settings) {
    if (settings.vocabulary_only) return load_vocabulary(ModelSource(path));
    for (std::vector<Device> failed;;) {
        std::optional<ModelSource> source(path);
        ModelDescription model = source->describe(settings.quantise, settings.context_length);
        LoadedModel loaded{model.architecture, model.vocabulary_size, read_tokenizer(*source),
                           read_sampling_defaults(*source), nullptr};
        DraftWeights drafter = read_drafter(settings, *source, model);
        source.reset();  // its headers would add to the peak of loading
        loaded.engine = start_engine(std::move(model), std::move(drafter), settings, failed);
        if (loaded.engine) return loaded;
    }
}

MemoryReport plan_memory(const std::string& path, const Settings& settings) {
    if (settings.vocabulary_only)
        fail(SI_INVALID_ARGUMENT, "a vocabulary alone has no memory plan");
    if (settings.split == SplitKind::kMpi) {
        fail(SI_INVALID_ARGUMENT,
             "a memory plan does not start MPI: plan a tensor split, with a device for each rank");
    }
    const ModelSource source(path);
    ModelDescription model = source.describe(settings.quantise, settings.context_length);
    const DraftWeights drafter = read_drafter(settings, source, model);
    const Placement placement(model, drafter, with_other_devices(choose_device(settings), settings),
                              settings);
    const Layout& layout = placement.arrangement().layout;
    const LayerRange on_cpu = layout.layers_of(layout.layer_counts.size());
    return {.backend = placement.target().device.backend,
            .context_length = placement.desc().capacity,
            .fitting_context =
                placement.shortage() ? placement.fitting_context() : placement.desc().capacity,
            .hosted_layers = layout.hosted_count({0, on_cpu.begin}),
            .cpu_layers = on_cpu.end - on_cpu.begin,
            .device_bytes = placement.device_bytes(settings.chats),
            .host_bytes = placement.host_bytes(settings.chats),
            .shortage = placement.shortage()};
}

const std::shared_ptr<Engine>& require_engine(const LoadedModel& model) {
    if (!model.engine) {
        fail(SI_INVALID_ARGUMENT, "the model was loaded for its vocabulary only, without weights");
    }
    return model.engine;
}

}  // namespace sparkinfer
