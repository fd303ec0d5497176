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

size_t choose_checkpoints(const DeviceModel& model, uint32_t context_length,
                          const Settings& settings) {
    if (!model.is_recurrent()) return 0;
    const uint64_t bytes = model.state_bytes(SI_STATE_RECURRENT, 0);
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
               DraftWeights drafter, std::shared_ptr<split::Mpi> mpi)
    : model_(std::move(model)),
      draft_weights_(std::move(drafter)),
      placement_(model_, draft_weights_, std::move(devices), settings),
      feed_(placement_, settings, mpi ? std::optional<size_t>(0) : std::nullopt),
      device_model_(assemble(placement_, settings, feed_, std::move(mpi))),
      drafting_(settings.draft, draft_weights_, placement_, device_model_),
      memory_budget_(settings.memory_budget),
      quantised_on_load_(settings.quantise),
      most_checkpoints_(choose_checkpoints(device_model_, context_length(), settings)),
      scheduler_(device_model_, settings.draft != DraftKind::kNone ? settings.draft_width : 1) {
    if (const std::string notice = device_model_.kernel_notice(); !notice.empty()) {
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
        const DeviceModel* owner =
            step->model == split::kTarget ? &device_model_ : drafting_.model();
        feed_.give([&](const uint8_t* bytes, bool lasting) {
            call_backend(device_model_.table().load_weight, owner->handle(),
                         static_cast<uint32_t>(step->index), bytes, lasting ? 1U : 0U);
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
    const char* objection = nullptr;
    if (path == kPathEpilogueQ8) {
        if (placement_.effects().epilogue_q8 == 0) {
            objection = "the weights after gates, attention and the delta rule take float inputs";
        }
    } else if (path == kPathActivationMemo) {
        if (placement_.effects().activation_memo == 0) {
            objection = "no activation is quantised for more than one weight";
        }
    } else if (path == SI_PATH_MOE_PREPARED_A8W4) {
        std::string reason = placement_.prepared_objection();
        if (!reason.empty()) return {PathState::kDeclined, std::move(reason)};
    } else {
        objection = device_model_.table().path_declined(device_model_.handle(), path);
    }
    if (objection != nullptr) return {PathState::kDeclined, objection};
    return {PathState::kActive, ""};
}

void Engine::require_room_for_sequence() const {
    const uint64_t total = placement_.fullest_device_bytes(open_sequences_ + 1);
    if (memory_budget_ != 0 && total > memory_budget_) {
        fail(SI_OUT_OF_MEMORY, "too little memory: with ", open_sequences_ + 1,
             " contexts or chats the model needs ", describe_bytes(total), ", but the budget is ",
             describe_bytes(memory_budget_), "; the config's `chats` can reserve room for them");
    }
    // A GPU refuses an allocation that does not fit, and listing GPUs would open every one.
    const Arrangement& arrangement = placement_.arrangement();
    for (size_t i = 0; i < arrangement.holders; ++i) {
        const Device& device = arrangement.parts[i].device;
        if (!device.shares_host_memory()) continue;
        const uint64_t needed = arrangement.bytes_on(i, 1) - arrangement.bytes_on(i, 0);
        const uint64_t free_bytes = free_bytes_now(device);
        if (needed > free_bytes) {
            fail(SI_OUT_OF_MEMORY, "too little memory: a context or chat of ", context_length(),
                 " tokens needs ", describe_bytes(needed), ", but ", device.name, " has only ",
                 describe_bytes(free_bytes), " free");
        }
    }
}

OpenSequence Engine::open_sequence() {
    OpenSequence sequence(nullptr, CloseSequence{shared_from_this()});
    scheduler_.call([&] {
        require_room_for_sequence();
        sequence.reset(new Sequence(device_model_, most_checkpoints_, drafting_.make_drafter()));
        ++open_sequences_;
    });
    return sequence;
}

WarmState Engine::export_state(Sequence& sequence, WhichCheckpoints which) {
    WarmState state;
    // Zeroing the pages here keeps their faults off the scheduler's thread.
    state.exported.resize(state_bytes(kWholeState, sequence.length()));
    scheduler_.call([&] { sequence.export_to(state, which); });
    return state;
}

void Engine::import_state(Sequence& sequence, WarmState state) {
    scheduler_.call([&] { sequence.import_from(state); });
}

void CloseSequence::operator()(Sequence* sequence) const noexcept {
    engine->scheduler_.call([this, sequence] {
        delete sequence;
        --engine->open_sequences_;
    });
}

std::vector<Stage> Engine::list_stages(uint32_t rows) {
    StageCollector collector;
    scheduler_.call([&] {
        call_backend(device_model_.table().list_stages, device_model_.handle(), plan_for(rows),
                     rows, &StageCollector::add, &collector);
    });
    return collector.take();
}

std::vector<Stage> Engine::profile(Sequence& sequence, std::span<const int32_t> tokens) {
    std::vector<si_row> rows;
    uint32_t position = sequence.length();
    for (const int32_t token : tokens) rows.push_back({sequence.handle(), position++, token});
    const auto row_count = static_cast<uint32_t>(rows.size());
    const si_output output{row_count - 1, kGreedySampler};
    int32_t sampled = 0;
    const si_pass pass{
        plan_for(row_count), row_count, 1, rows.data(), &output, &sampled, nullptr, {}};

    StageCollector collector;
    scheduler_.call_with_wide_plan([&] {
        try {
            sequence.drafter().resume_at(sequence.length());
            call_backend(device_model_.table().profile, device_model_.handle(), &pass,
                         &StageCollector::add, &collector);
            sequence.commit(tokens, {pass.plan, 0});
        } catch (...) {
            sequence.discard();
            throw;
        }
    });
    require_finite(sampled);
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
