// Tiny models with their drafters. They run on the CPU, or on the CUDA module in the folder that
// SPARKINFER_TEST_MODULES names.
#pragma once

#include <doctest/doctest.h>

#include <cstdlib>

#include "runtime/clients.h"
#include "runtime/drafting/draft_source.h"

namespace sparkinfer {

struct Pairing {
    std::string target;
    std::string drafter;  // "none", "ngram", "mtp" or a model's name
};

inline Settings test_settings() {
    Settings settings = tiny_settings();
    // No thread changes the environment.
    if (const char* folder = std::getenv("SPARKINFER_TEST_MODULES")) {  // NOLINT(concurrency-*)
        settings.backend = BackendKind::kCuda;
        settings.module_directory = folder;
    }
    return settings;
}

// Its wide passes are short, so that prompts take several and a window moves on.
struct TestDevice {
    TestDevice() {
        table.traits.max_rows = kWideRows;
        table.traits.batch_rows = SI_NARROW_ROWS;
    }

    [[nodiscard]] std::shared_ptr<Engine> load(const Pairing& pairing, uint32_t width,
                                               Settings settings = test_settings()) const {
        const auto path_of = [](const std::string& name) { return TINY_MODELS + name + ".gguf"; };
        settings.draft = pairing.drafter == "none"    ? DraftKind::kNone
                         : pairing.drafter == "ngram" ? DraftKind::kNgram
                         : pairing.drafter == "mtp"   ? DraftKind::kMtp
                                                      : DraftKind::kModel;
        settings.draft_path = path_of(pairing.drafter);
        settings.draft_width = width;
        const ModelSource source(path_of(pairing.target));
        ModelDescription model = source.describe();
        DraftWeights drafter = read_drafter(settings, source, model);
        Device changed = device;
        changed.table = &table;
        return std::make_shared<Engine>(std::move(model), changed, settings, std::move(drafter));
    }
    [[nodiscard]] std::shared_ptr<Engine> load_plain(
        const Pairing& pairing, const Settings& settings = test_settings()) const {
        return load({pairing.target, "none"}, 0, settings);
    }

    Device device = choose_device(test_settings());
    si_backend table = *device.table;
};

inline si_sampler test_sampler(bool draws) {
    si_sampler sampler = kGreedySampler;
    sampler.repetition_penalty = 1.1F;
    sampler.frequency_penalty = 0.05F;
    sampler.penalty_window = 12;
    if (!draws) return sampler;
    sampler.temperature = 1.5F;
    sampler.seed = 7;
    sampler.top_k = 40;
    sampler.top_p = 0.98F;
    return sampler;
}

// Runs jobs one after another on a sequence of its own.
class Talker {
public:
    explicit Talker(std::shared_ptr<Engine> engine)
        : engine_(std::move(engine)), sequence_(engine_->open_sequence()) {}

    // The client keeps the job's settings and its results.
    const Tokens& run(Client& client) {
        client.job.sequence = sequence_.get();
        engine_->scheduler().submit(client.job);
        return client.wait();
    }
    [[nodiscard]] Client client(Tokens prompt, size_t generate) const {
        return {*engine_, std::move(prompt), generate};
    }
    [[nodiscard]] WarmState state() const { return engine_->export_state(*sequence_); }
    void share(Talker& source) { engine_->share_state(*sequence_, *source.sequence_); }
    [[nodiscard]] const std::shared_ptr<Engine>& engine() const { return engine_; }
    void take(WarmState state) { engine_->import_state(*sequence_, std::move(state)); }
    [[nodiscard]] Sequence& sequence() const { return *sequence_; }

private:
    std::shared_ptr<Engine> engine_;
    OpenSequence sequence_;
};

// Has the first `right(tokens so far)` drafts of each round follow `text`, and the rest differ.
inline void script_drafts(Client& client, const Tokens& text, std::function<size_t(size_t)> right) {
    client.revise = [&client, &text, right = std::move(right)](std::span<int32_t> drafts) {
        const size_t done = client.generated.size();
        for (size_t i = 0; i < drafts.size(); ++i) {
            const int32_t token = done + i < text.size() ? text[done + i] : 0;
            drafts[i] = i < right(done) ? token : token ^ 1;
        }
    };
}

}  // namespace sparkinfer
