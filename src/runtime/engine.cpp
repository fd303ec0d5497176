#include "runtime/engine.h"

#include <algorithm>
#include <utility>

#include "common/plan_facts.h"
#include "platform/byte_count.h"

namespace sparkinfer {
namespace {

// Gathers stages without letting an exception into the backend.
class StageCollector {
public:
    static void add(void* user, const si_stage* stage) noexcept {
        auto& self = *static_cast<StageCollector*>(user);
        const auto text = [](const char* given) { return given != nullptr ? given : ""; };
        try {
            self.stages_.push_back({text(stage->name), text(stage->kernel), text(stage->reason),
                                    stage->bytes, stage->seconds});
        } catch (...) {
            self.failure_ = std::current_exception();
        }
    }

    std::vector<Stage> take() {
        if (failure_) std::rethrow_exception(failure_);
        return std::move(stages_);
    }

private:
    std::vector<Stage> stages_;
    std::exception_ptr failure_;
};

size_t choose_checkpoints(const exec::Model& model, uint32_t context_length,
                          const Settings& settings) {
    if (!model.needs_checkpoints()) return 0;
    const uint64_t bytes = model.image_bytes(exec::kCheckpointState, 0);
    const uint64_t count = settings.checkpoint_budget / bytes;
    if (count < 2) {
        settings.log(LogLevel::kWarning,
                     concat("a checkpoint takes ", describe_bytes(bytes), " of a budget of ",
                            describe_bytes(settings.checkpoint_budget), ", so ",
                            count == 0 ? "most turns" : "an edit",
                            " will process the whole conversation again"));
    }
    return count_checkpoints(bytes, settings.checkpoint_budget, context_length);
}

}  // namespace

Engine::Engine(ModelDescription model, std::vector<Device> devices, const Settings& settings,
               DraftWeights drafter, std::shared_ptr<split::Mpi> mpi, const Wrap& wrap)
    : model_(std::move(model)),
      draft_weights_(std::move(drafter)),
      placement_(model_, draft_weights_, std::move(devices), settings),
      feed_(placement_, settings, mpi ? std::optional<size_t>(0) : std::nullopt),
      models_([&] {
          Assembly models = assemble(placement_, settings, feed_, std::move(mpi));
          if (wrap) models.target = wrap(std::move(models.target), placement_.desc());
          return models;
      }()),
      home_(*models_.target, reclaimer_, models_.host_budget,
            choose_checkpoints(*models_.target, context_length(), settings)),
      drafting_(settings.draft, draft_weights_, placement_, models_, reclaimer_),
      prefixes_([this] { return make_sequence(); }),
      quantised_on_load_(settings.quantise),
      scheduler_(home_.model, prefixes_,
                 settings.draft != DraftKind::kNone ? settings.draft_width : 1) {
    offer_memory();
    home_.checkpoints.on_first_refusal([log = settings.log](const char* reason) {
        log(LogLevel::kWarning,
            concat("a checkpoint was not taken, so turns may be processed again: ", reason));
    });
    if (const char* notice = home_.model.kernel_notice()) {
        settings.log(LogLevel::kWarning, notice);
    }
    load_weights(settings);
    for (size_t bit = 0; bit < paths_.size(); ++bit) {
        paths_[bit] = report_path(uint64_t{1} << bit, settings.paths);
    }
}

void Engine::load_weights(const Settings& settings) {
    const uint64_t total = feed_.total_bytes();
    uint64_t done = 0;
    const auto report_progress = [&] {
        if (!settings.progress(done, total)) fail(SI_CANCELLED, "loading was cancelled");
    };
    report_progress();
    while (const WeightStep* step = feed_.next()) {
        exec::Model& owner = step->model == split::kTarget ? *models_.target : *models_.companion;
        feed_.give([&](const uint8_t* bytes, bool lasting) {
            owner.load_weight(static_cast<uint32_t>(step->index), bytes, lasting);
        });
        done += step->bytes;
        report_progress();
    }
    feed_.finish();
}

PathReport Engine::report_path(uint64_t path, uint64_t paths_on) const {
    if ((paths_on & path) == 0) {
        return {PathState::kOff, (kDefaultPaths & path) != 0 ? "disabled" : "opt-in"};
    }
    const auto verdict = placement_.verdicts().find(path);
    if (verdict != placement_.verdicts().end() && !verdict->second.empty())
        return {PathState::kDeclined, verdict->second};
    // A pass's verdict is final, but a fixed shape is only a hint, which a kernel set may not take.
    const bool is_settled =
        verdict != placement_.verdicts().end() && path != SI_PATH_EXACT_SHAPE_GATEUP;
    const char* objection = is_settled ? nullptr : home_.model.path_declined(path);
    if (objection != nullptr) return {PathState::kDeclined, objection};
    return {PathState::kActive, ""};
}

// Checkpoints lie on the host, so giving them up helps only pages that lie there too.
void Engine::offer_memory() {
    const bool competes = std::ranges::any_of(
        std::span(placement_.arrangement().parts).first(placement_.arrangement().holders),
        [](const PlannedModel& part) { return part.device.shares_host_memory(); });
    reclaimer_.add([this] { return home_.give_up_snapshot(); });
    reclaimer_.add([this, competes] { return competes && home_.checkpoints.give_up_one(false); });
    if (SequenceHome* drafter = drafting_.home(); competes && drafter != nullptr)
        reclaimer_.add([drafter] { return drafter->checkpoints.give_up_one(true); });
    reclaimer_.add([this] { return prefixes_.give_up_one(); });
    reclaimer_.add([this, competes] { return competes && home_.checkpoints.give_up_one(true); });
}

std::unique_ptr<Sequence> Engine::make_sequence() {
    return std::make_unique<Sequence>(home_, drafting_.make_drafter());
}

OpenSequence Engine::open_sequence() {
    OpenSequence sequence(nullptr, CloseSequence{shared_from_this()});
    scheduler_.call([&] { sequence.reset(make_sequence().release()); });
    return sequence;
}

uint64_t Engine::state_bytes() {
    uint64_t bytes = 0;
    scheduler_.call([&] {
        bytes = models_.target->state_bytes() +
                (models_.companion ? models_.companion->state_bytes() : 0);
    });
    return bytes;
}

void Engine::share_state(Sequence& sequence, Sequence& source) {
    scheduler_.call([&] { sequence.share(source); });
}

WarmState Engine::export_state(Sequence& sequence) {
    WarmState state;
    // Zeroing the pages here keeps their faults off the scheduler's thread.
    state.image.resize(home_.model.image_bytes(exec::kWholeState, sequence.length()));
    scheduler_.call([&] { sequence.export_to(state); });
    return state;
}

void Engine::import_state(Sequence& sequence, WarmState state) {
    scheduler_.call([&] { sequence.import_from(state); });
}

void CloseSequence::operator()(Sequence* sequence) const noexcept {
    // They are freed on this thread, where that holds up no other chat.
    std::vector<StateCheckpoint> checkpoints;
    engine->scheduler_.call([&checkpoints, sequence] {
        checkpoints = sequence->release_checkpoints();
        delete sequence;
    });
}

std::vector<Stage> Engine::list_stages(uint32_t rows) {
    StageCollector collector;
    scheduler_.call(
        [&] { home_.model.list_stages(plan_for(rows), rows, &StageCollector::add, &collector); });
    return collector.take();
}

std::vector<Stage> Engine::profile(std::span<Sequence* const> sequences,
                                   std::span<const int32_t> tokens) {
    const auto run = static_cast<uint32_t>(tokens.size() / sequences.size());
    std::vector<exec::Row> rows;
    std::vector<exec::Output> outputs;
    for (const Sequence* sequence : sequences) {
        for (uint32_t i = 0; i < run; ++i) {
            rows.push_back({sequence->handle(), sequence->length() + i, tokens[rows.size()]});
        }
        outputs.push_back({static_cast<uint32_t>(rows.size() - 1), kGreedySampler});
    }
    std::vector<int32_t> sampled(sequences.size());
    const exec::Pass pass{plan_for(run), rows, outputs, sampled.data()};

    StageCollector collector;
    scheduler_.call_with_wide_plan([&] {
        for (Sequence* sequence : sequences) sequence->reserve(run);
        try {
            for (Sequence* sequence : sequences) sequence->drafter().resume_at(sequence->length());
            home_.model.profile(pass, &StageCollector::add, &collector);
            for (uint32_t first = 0; Sequence * sequence : sequences) {
                sequence->commit(tokens.subspan(first, run), {pass.plan, first});
                first += run;
            }
        } catch (...) {
            for (Sequence* sequence : sequences) sequence->discard();
            throw;
        }
    });
    for (const int32_t token : sampled) require_finite(token);
    return collector.take();
}

void require_tokens_below(std::span<const int32_t> tokens, uint32_t vocabulary_size) {
    for (size_t i = 0; i < tokens.size(); ++i) {
        if (tokens[i] < 0 || static_cast<uint32_t>(tokens[i]) >= vocabulary_size) {
            fail(SI_INVALID_ARGUMENT, "token ", tokens[i], " at index ", i,
                 " is outside the vocabulary of ", vocabulary_size);
        }
    }
}

}  // namespace sparkinfer
