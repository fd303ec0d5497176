#include "measure.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <span>

#include "console.h"

namespace cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint32_t kProfiledSteps = 15;

double seconds_between(Clock::time_point start, Clock::time_point end) {
    return std::chrono::duration<double>(end - start).count();
}

sparkinfer_request raw_request(std::span<const int32_t> prompt, const sparkinfer_sampling& sampling,
                               uint32_t max_tokens, uint32_t flags) {
    sparkinfer_request request;
    sparkinfer_request_init(&request, sizeof request);
    request.flags = flags;
    request.raw_tokens = prompt.data();
    request.raw_token_count = prompt.size();
    request.sampling = &sampling;
    request.max_tokens = max_tokens;
    return request;
}

// Generates a whole reply. Text can lag the tokens or be absent, so this goes by the counts.
DecodeSpan time_reply(const Chat& chat, const sparkinfer_request& request) {
    const Clock::time_point sent = Clock::now();
    call(sparkinfer_chat_send, chat.get(), &request);

    DecodeSpan span;
    sparkinfer_event event{};
    const auto read = [&](int32_t timeout_ms) {
        event = next_event(chat, timeout_ms);
        span.text.append(event.text, event.text_length);
    };
    while (event.generated_tokens == 0 && event.kind != SPARKINFER_EVENT_END) read(1);
    // A queued event has the counts of its own time; only a timeout has those of now.
    while (event.kind != SPARKINFER_EVENT_NONE && event.kind != SPARKINFER_EVENT_END) read(0);
    span.start = Clock::now();
    const uint32_t tokens_at_start = event.generated_tokens;
    // Each round gives one token that was not drafted.
    const auto rounds = [&] { return event.generated_tokens - event.accepted_tokens; };
    const uint32_t rounds_at_start = rounds();
    while (event.kind != SPARKINFER_EVENT_END) read(SPARKINFER_WAIT_FOREVER);
    span.end = Clock::now();
    if (!(request.flags & SPARKINFER_REQUEST_NO_REUSE) &&
        event.reused_tokens + 1 != request.raw_token_count) {
        throw std::runtime_error("a chat lost the tokens of --depth, so decode cannot be timed");
    }
    if (event.generated_tokens == 0) throw std::runtime_error("a reply had no tokens to time");
    span.timed_tokens = span.generated_tokens = event.generated_tokens;
    span.timed_rounds = rounds();
    span.drafted_tokens = event.drafted_tokens;
    span.accepted_tokens = event.accepted_tokens;
    // A very short reply can be mostly over before its reader wakes. Its one new prompt token costs
    // what a decode step does, so the time since the request serves, and errs on the slow side.
    if (tokens_at_start > event.generated_tokens / 2) {
        span.start = sent;
    } else {
        span.timed_tokens -= tokens_at_start;
        span.timed_rounds -= rounds_at_start;
    }
    return span;
}

StageGroup& group_for(std::vector<StageGroup>& groups, const char* name, const char* kernel) {
    const auto found = std::ranges::find_if(groups, [&](const StageGroup& group) {
        return group.name == name && group.kernel == kernel;
    });
    return found != groups.end() ? *found : groups.emplace_back(StageGroup{name, kernel});
}

void add_stage(void* groups, const sparkinfer_stage* stage) {
    StageGroup& group =
        group_for(*static_cast<std::vector<StageGroup>*>(groups), stage->name, stage->kernel);
    ++group.count;
    group.bytes += stage->bytes;
    group.seconds += stage->seconds;
}

}  // namespace

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double DecodeRun::seconds() const {
    return seconds_between(std::ranges::min_element(spans, {}, &DecodeSpan::start)->start,
                           std::ranges::max_element(spans, {}, &DecodeSpan::end)->end);
}

double DecodeRun::round_seconds() const {
    uint32_t rounds = 0;
    for (const DecodeSpan& span : spans) rounds += span.timed_rounds;
    return seconds() * static_cast<double>(spans.size()) / std::max(rounds, 1U);
}

double DecodeRun::rate() const {
    uint32_t tokens = 0;
    for (const DecodeSpan& span : spans) tokens += span.timed_tokens;
    return tokens / seconds();
}

Benchmark::Benchmark(const Model& model, const BenchOptions& options, const Workload& work,
                     std::optional<std::string> schema, std::vector<int32_t> prompt)
    : model_(model),
      options_(options),
      work_(work),
      vocabulary_size_(model.info().vocabulary_size),
      sampling_(options.sampling),
      schema_(std::move(schema)),
      prompt_(std::move(prompt)) {
    if (sampling_.seed == SPARKINFER_RANDOM_SEED) sampling_.seed = 1;
}

uint64_t Benchmark::context_needed(const BenchOptions& options, const Workload& work) {
    const uint32_t steps = std::max(work.generate, options.stages ? kProfiledSteps : 0);
    return uint64_t{work.depth} + std::max(work.prompt, steps + 1) + 1;
}

std::vector<int32_t> Benchmark::random_tokens(size_t count) {
    std::vector<int32_t> tokens(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random_() % vocabulary_size_);
    return tokens;
}

// Samples one token, so the device has finished when this returns.
void Benchmark::append(const Context& context, const std::vector<int32_t>& tokens) {
    int32_t sampled = 0;
    call(sparkinfer_context_generate, context.get(), tokens.data(), tokens.size(), &sampling_,
         &sampled, 1);
}

void Benchmark::reset_to_depth(const Context& context) {
    call(sparkinfer_context_reset, context.get());
    if (work_.depth > 0) append(context, random_tokens(work_.depth));
}

std::vector<double> Benchmark::prefill_rates() {
    const Context context(model_);
    std::vector<double> rates;
    for (uint32_t run = 0; run <= options_.repeat; ++run) {
        reset_to_depth(context);
        const std::vector<int32_t> prompt = random_tokens(work_.prompt);
        const Clock::time_point start = Clock::now();
        append(context, prompt);
        if (run > 0) rates.push_back(work_.prompt / seconds_between(start, Clock::now()));
    }
    return rates;
}

void Benchmark::reach_depth(const Chat& chat, const std::vector<int32_t>& prompt) const {
    if (work_.depth == 0) return;
    time_reply(chat, raw_request(std::span(prompt).first(work_.depth), sampling_, 1,
                                 SPARKINFER_REQUEST_NO_REUSE));
}

// A reply that meets its schema ends, so others follow until the steps are made. The clock keeps
// running between them, which errs on the slow side.
DecodeSpan Benchmark::decode(const Chat& chat, std::vector<int32_t> prompt) const {
    // The first token comes from the prompt's pass and only starts the clock.
    const uint32_t wanted = work_.generate + 1;
    sparkinfer_request request =
        raw_request(prompt, sampling_, wanted, work_.depth > 0 ? 0 : SPARKINFER_REQUEST_NO_REUSE);
    if (schema_) {
        request.schema_json = schema_->data();
        request.schema_json_length = schema_->size();
    } else if (prompt_.empty()) {
        request.flags |= SPARKINFER_REQUEST_IGNORE_END;
    }
    DecodeSpan span = time_reply(chat, request);
    for (; schema_ && span.generated_tokens < wanted; ++span.replies) {
        prompt.back() = (prompt.back() + 1) % static_cast<int32_t>(vocabulary_size_);
        request.max_tokens = wanted - span.generated_tokens;
        const DecodeSpan next = time_reply(chat, request);
        span.end = next.end;
        span.timed_tokens += next.generated_tokens;
        span.generated_tokens += next.generated_tokens;
        span.timed_rounds += next.timed_rounds;
        span.drafted_tokens += next.drafted_tokens;
        span.accepted_tokens += next.accepted_tokens;
        span.text += next.text;
    }
    return span;
}

DecodeRun Benchmark::decode_together(const std::vector<Chat>& chats) {
    DecodeRun run;
    // Chats reach their depth beforehand, or one's prefill would fall in another's time.
    for (const Chat& chat : chats) {
        reach_depth(chat, run.prompts.emplace_back(prompt_.empty() ? random_tokens(work_.depth + 1)
                                                                   : prompt_));
    }
    std::vector<std::future<DecodeSpan>> spans;
    for (size_t i = 0; i < chats.size(); ++i) {
        spans.push_back(
            std::async(std::launch::async, [&, i] { return decode(chats[i], run.prompts[i]); }));
    }
    for (std::future<DecodeSpan>& span : spans) run.spans.push_back(span.get());
    return run;
}

std::vector<DecodeRun> Benchmark::decode_runs() {
    std::vector<Chat> chats;
    while (chats.size() < work_.chats) chats.emplace_back(model_);
    decode_together(chats);
    std::vector<DecodeRun> runs(options_.repeat);
    for (DecodeRun& run : runs) run = decode_together(chats);
    return runs;
}

void Benchmark::verify_alone(const std::vector<DecodeRun>& runs) {
    const Chat chat(model_);
    for (size_t run = 0; run < runs.size(); ++run) {
        for (size_t i = 0; i < work_.chats; ++i) {
            reach_depth(chat, runs[run].prompts[i]);
            const std::string alone = decode(chat, runs[run].prompts[i]).text;
            const std::string& together = runs[run].spans[i].text;
            if (alone == together) continue;
            throw std::runtime_error(
                format("in run %zu, chat %zu differs from byte %td on from what it gives alone",
                       run + 1, i + 1, std::ranges::mismatch(alone, together).in1 - alone.begin()));
        }
    }
}

std::vector<std::vector<StageGroup>> Benchmark::profile_prompts() {
    const Context context(model_);
    std::vector<std::vector<StageGroup>> passes(options_.repeat + 1);
    for (std::vector<StageGroup>& pass : passes) {
        reset_to_depth(context);
        const std::vector<int32_t> tokens = random_tokens(work_.prompt);
        call(sparkinfer_context_profile, context.get(), tokens.data(), tokens.size(), add_stage,
             &pass);
    }
    return passes;
}

std::vector<std::vector<StageGroup>> Benchmark::profile_steps() {
    std::vector<Context> contexts;
    std::vector<sparkinfer_context*> handles;
    while (contexts.size() < work_.chats) {
        const Context& context = contexts.emplace_back(model_);
        reset_to_depth(context);
        handles.push_back(context.get());
    }
    std::vector<std::vector<StageGroup>> passes(kProfiledSteps + 1);
    for (std::vector<StageGroup>& pass : passes) {
        const std::vector<int32_t> tokens = random_tokens(handles.size());
        call(sparkinfer_context_profile_step, handles.data(), tokens.data(), tokens.size(),
             add_stage, &pass);
    }
    return passes;
}

std::vector<StageGroup> Benchmark::stages() {
    auto passes = work_.generate > 0 ? profile_steps() : profile_prompts();
    passes.erase(passes.begin());  // the warm-up
    std::vector<StageGroup> groups = passes[passes.size() / 2];
    for (StageGroup& group : groups) {
        std::vector<double> seconds;
        for (std::vector<StageGroup>& pass : passes) {
            const StageGroup& same = group_for(pass, group.name.c_str(), group.kernel.c_str());
            if (same.count == group.count) seconds.push_back(same.seconds);
        }
        group.seconds = median(seconds);
    }
    return groups;
}

}  // namespace cli
