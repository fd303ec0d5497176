#include "measure.h"

#include <algorithm>
#include <chrono>
#include <future>

namespace cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint32_t kProfiledSteps = 15;

double seconds_between(Clock::time_point start, Clock::time_point end) {
    return std::chrono::duration<double>(end - start).count();
}

struct DecodeSpan {
    Clock::time_point start;
    Clock::time_point end;
    uint32_t tokens = 0;
};

// Generates a whole reply. Text can lag the tokens or be absent, so this goes by the counts.
DecodeSpan time_reply(const Chat& chat, const std::vector<int32_t>& prompt,
                      const sparkinfer_sampling& sampling, uint32_t generate, uint32_t flags) {
    sparkinfer_request request;
    sparkinfer_request_init(&request, sizeof request);
    request.flags = flags | SPARKINFER_REQUEST_IGNORE_END;
    request.raw_tokens = prompt.data();
    request.raw_token_count = prompt.size();
    request.sampling = &sampling;
    request.max_tokens = generate;
    const Clock::time_point sent = Clock::now();
    call(sparkinfer_chat_send, chat.get(), &request);

    sparkinfer_event event{};
    while (event.generated_tokens == 0 && event.kind != SPARKINFER_EVENT_END) {
        event = next_event(chat, 1);
    }
    // A queued event has the counts of its own time; only a timeout has those of now.
    while (event.kind != SPARKINFER_EVENT_NONE && event.kind != SPARKINFER_EVENT_END) {
        event = next_event(chat, 0);
    }
    const Clock::time_point start = Clock::now();
    const uint32_t tokens_at_start = event.generated_tokens;
    while (event.kind != SPARKINFER_EVENT_END) event = next_event(chat, SPARKINFER_WAIT_FOREVER);
    const Clock::time_point end = Clock::now();
    if (!(flags & SPARKINFER_REQUEST_NO_REUSE) && event.reused_tokens + 1 != prompt.size()) {
        throw std::runtime_error("a chat lost the tokens of --depth, so decode cannot be timed");
    }
    // A very short reply can be mostly over before its reader wakes. Its one new prompt token costs
    // what a decode step does, so the time since the request serves, and errs on the slow side.
    if (tokens_at_start > event.generated_tokens / 2) return {sent, end, event.generated_tokens};
    return {start, end, event.generated_tokens - tokens_at_start};
}

StageGroup& group_for(std::vector<StageGroup>& groups, const char* name, const char* kernel) {
    const auto found = std::ranges::find_if(groups, [&](const StageGroup& group) {
        return group.name == name && group.kernel == kernel;
    });
    return found != groups.end() ? *found : groups.emplace_back(StageGroup{name, kernel});
}

}  // namespace

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Benchmark::Benchmark(const Model& model, const BenchOptions& options)
    : model_(model), options_(options), vocabulary_size_(model_info(model).vocabulary_size) {}

uint64_t Benchmark::context_needed(const BenchOptions& options) {
    const uint32_t steps = std::max(options.generate, options.stages ? kProfiledSteps : 0);
    return uint64_t{options.depth} + std::max(options.prompt, steps + 1) + 1;
}

std::vector<int32_t> Benchmark::random_tokens(size_t count) {
    std::vector<int32_t> tokens(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random_() % vocabulary_size_);
    return tokens;
}

// Samples one token, so the device has finished when this returns.
void Benchmark::append(const Context& context, const std::vector<int32_t>& tokens) {
    int32_t sampled = 0;
    call(sparkinfer_context_generate, context.get(), tokens.data(), tokens.size(),
         &options_.sampling, &sampled, 1);
}

void Benchmark::reset_to_depth(const Context& context) {
    call(sparkinfer_context_reset, context.get());
    if (options_.depth > 0) append(context, random_tokens(options_.depth));
}

std::vector<double> Benchmark::prefill_rates() {
    const Context context = create_context(model_);
    std::vector<double> rates;
    for (uint32_t run = 0; run <= options_.repeat; ++run) {
        reset_to_depth(context);
        const std::vector<int32_t> prompt = random_tokens(options_.prompt);
        const Clock::time_point start = Clock::now();
        append(context, prompt);
        if (run > 0) rates.push_back(options_.prompt / seconds_between(start, Clock::now()));
    }
    return rates;
}

double Benchmark::decode_rate(const std::vector<Chat>& chats) {
    // Chats reach their depth beforehand, or one's prefill would fall in another's time.
    const bool at_depth = options_.depth > 0;
    std::vector<std::vector<int32_t>> prompts;
    for (const Chat& chat : chats) {
        std::vector<int32_t>& prompt = prompts.emplace_back(random_tokens(options_.depth));
        if (at_depth) time_reply(chat, prompt, options_.sampling, 1, SPARKINFER_REQUEST_NO_REUSE);
        prompt.push_back(random_tokens(1).front());
    }
    std::vector<std::future<DecodeSpan>> replies;
    for (size_t i = 0; i < chats.size(); ++i) {
        replies.push_back(std::async(std::launch::async, [&, i] {
            // The first token comes from the prompt's pass and only starts the clock.
            return time_reply(chats[i], prompts[i], options_.sampling, options_.generate + 1,
                              at_depth ? 0 : SPARKINFER_REQUEST_NO_REUSE);
        }));
    }
    DecodeSpan all{Clock::time_point::max(), Clock::time_point::min()};
    for (std::future<DecodeSpan>& reply : replies) {
        const DecodeSpan span = reply.get();
        all = {std::min(all.start, span.start), std::max(all.end, span.end),
               all.tokens + span.tokens};
    }
    return all.tokens / seconds_between(all.start, all.end);
}

std::vector<double> Benchmark::decode_rates() {
    std::vector<Chat> chats(options_.chats);
    for (Chat& chat : chats) chat = create_chat(model_);
    decode_rate(chats);
    std::vector<double> rates(options_.repeat);
    for (double& rate : rates) rate = decode_rate(chats);
    return rates;
}

std::vector<StageGroup> Benchmark::profile(const Context& context, size_t rows) {
    const sparkinfer_stage_callback collect = [](void* user, const sparkinfer_stage* stage) {
        StageGroup& group =
            group_for(*static_cast<std::vector<StageGroup>*>(user), stage->name, stage->kernel);
        ++group.count;
        group.bytes += stage->bytes;
        group.seconds += stage->seconds;
    };
    const std::vector<int32_t> tokens = random_tokens(rows);
    std::vector<StageGroup> groups;
    call(sparkinfer_context_profile, context.get(), tokens.data(), rows, collect, &groups);
    return groups;
}

std::vector<StageGroup> Benchmark::stages() {
    const bool decode = options_.generate > 0;
    const Context context = create_context(model_);
    std::vector<std::vector<StageGroup>> passes;
    for (uint32_t run = 0; run <= (decode ? kProfiledSteps : options_.repeat); ++run) {
        if (run == 0 || !decode) reset_to_depth(context);
        std::vector<StageGroup> pass = profile(context, decode ? 1 : options_.prompt);
        if (run > 0) passes.push_back(std::move(pass));
    }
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
