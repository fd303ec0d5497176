// Times speculative rounds whose verdicts are known. The drafter does all its work, and its drafts
// are then replaced by plain decode's own tokens, or by others.
//
//     bench_rounds MODEL mtp|DRAFTER WIDTH [CUDA MODULE FOLDER]
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <future>
#include <random>
#include <set>

#include "runtime/loaded_model.h"

namespace sparkinfer {
namespace {

using Clock = std::chrono::steady_clock;
using Tokens = std::vector<int32_t>;

constexpr size_t kPrompt = 8, kRuns = 3;
constexpr size_t kTokens = 241;  // the first, and whole rounds of most widths

class TimedReply final : public JobObserver {
public:
    // An empty `text` leaves the drafts alone.
    TimedReply(const Tokens& text, bool right) : text_(text), right_(right) {}

    // From the first token to the last.
    double run(Engine& engine, Job job) {
        job.observer = this;
        engine.scheduler().submit(job);
        const std::exception_ptr failure = finished_.get_future().get();
        engine.scheduler().call([] {});  // waits for on_finish to return
        if (failure) std::rethrow_exception(failure);
        if (!text_.empty() && tokens != text_) fail(SI_INTERNAL, "the text is not plain decode's");
        return std::chrono::duration<double>(last_ - first_).count();
    }

    Tokens tokens;
    size_t drafted = 0, accepted = 0;

private:
    [[nodiscard]] bool is_cancelled() const noexcept override { return false; }
    void revise_drafts(std::span<int32_t> drafts) override {
        for (size_t i = 0; i < drafts.size() && tokens.size() + i < text_.size(); ++i) {
            drafts[i] = text_[tokens.size() + i] ^ (right_ ? 0 : 1);
        }
    }
    bool on_token(const SampledToken& token) override {
        (tokens.empty() ? first_ : last_) = Clock::now();
        tokens.push_back(token.id);
        drafted += token.drafted;
        accepted += token.was_drafted ? 1 : 0;
        return true;
    }
    void on_finish(std::exception_ptr failure) noexcept override {
        finished_.set_value(std::move(failure));
    }

    const Tokens& text_;
    bool right_;
    Clock::time_point first_, last_;
    std::promise<std::exception_ptr> finished_;
};

// The replies at one temperature, each to another random prompt. The first is not timed.
struct Series {
    float temperature;
    std::array<Tokens, kRuns + 1> texts = {};
    double plain_seconds = 0;

    void measure(const char* label, Engine& engine, bool right) {
        const OpenSequence sequence = engine.open_sequence();
        std::vector<std::array<double, 2>> times;
        size_t drafted = 0, accepted = 0, distinct = 0;
        std::mt19937 random(1);
        for (Tokens& text : texts) {
            Tokens prompt(kPrompt);
            for (int32_t& token : prompt) {
                token = static_cast<int32_t>(random() % engine.model().vocabulary_size);
            }
            Job job{.sequence = sequence.get(),
                    .tokens = prompt,
                    .start = JobStart::kAfresh,
                    .generate = kTokens};
            job.sampler.temperature = temperature;
            TimedReply reply(text, right);
            const double seconds = reply.run(engine, job);
            text = reply.tokens;
            if (&text == texts.data()) continue;
            times.push_back({seconds, seconds / static_cast<double>(kTokens - 1 - reply.accepted)});
            drafted += reply.drafted;
            accepted += reply.accepted;
            distinct += std::set(text.begin(), text.end()).size();
        }
        std::ranges::sort(times);
        const auto [seconds, round] = times[kRuns / 2];
        if (plain_seconds == 0) plain_seconds = seconds;
        std::printf("%-22s %4.1f %9.3f %9.1f %8.3f %8zu %8zu %8zu\n", label, temperature,
                    1000 * round, (kTokens - 1) / seconds, plain_seconds / seconds, drafted,
                    accepted, distinct / kRuns);
        std::fflush(stdout);
    }
};

void measure_all(std::span<char*> arguments) {
    Settings settings;
    settings.context_length = kPrompt + kTokens + SI_RUN_ROWS;
    settings.backend = arguments.size() > 3 ? BackendKind::kCuda : BackendKind::kCpu;
    if (arguments.size() > 3) settings.module_directory = arguments[3];
    std::array series = {Series{0}, Series{1}};
    const auto measure = [&](std::initializer_list<std::pair<const char*, bool>> cases) {
        const LoadedModel model = load_model(arguments[0], settings);
        for (const auto& [label, right] : cases) {
            for (Series& each : series) each.measure(label, *model.engine, right);
        }
    };
    std::printf("%-22s %4s %9s %9s %8s %8s %8s %8s\n", "drafts", "temp", "round ms", "tok/s",
                "x plain", "drafted", "accepted", "distinct");
    measure({{"none", false}});
    settings.draft_path = arguments[1];
    settings.draft = settings.draft_path == "mtp" ? DraftKind::kMtp : DraftKind::kModel;
    settings.draft_width = std::clamp(std::stoi(arguments[2]), 1, SI_RUN_ROWS);
    measure({{"fixed width, all right", true}, {"fixed width, all wrong", false}});
    settings.draft_width = 0;
    measure({{"adaptive, all wrong", false}, {"adaptive, all right", true}});
}

}  // namespace
}  // namespace sparkinfer

int main(int count, char** arguments) try {
    if (count != 4 && count != 5) {
        std::fputs("usage: bench_rounds MODEL mtp|DRAFTER WIDTH [CUDA MODULE FOLDER]\n", stderr);
        return 2;
    }
    sparkinfer::measure_all(std::span(arguments, count).subspan(1));
    return 0;
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
}
