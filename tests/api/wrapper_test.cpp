// sparkinfer.hpp, against the C calls that it wraps.
#include <algorithm>
#include <atomic>
#include <ranges>

#include "api/handles.h"
#include "platform/scratch.h"
#include "sparkinfer.hpp"

namespace si = sparkinfer::cxx;

static_assert(std::ranges::input_range<si::Reply>);
static_assert(!std::is_copy_constructible_v<si::Chat> && !std::is_copy_constructible_v<si::Model>);

namespace {

constexpr const char* kPath = TINY_MODELS "llama.gguf";
const std::vector<si::Message> kHello = {{"user", "Hello"}};

si::Config small_config() {
    si::Config config;
    static_cast<sparkinfer_config&>(config) = tiny_config();
    return config;
}

// Without a limit, the reply pauses at its full queue and so outlasts a test.
si::Request greedy_request(uint32_t max_tokens) {
    static const si::Sampling kGreedy = [] {
        si::Sampling sampling;
        sampling.temperature = 0;
        return sampling;
    }();
    si::Request request;
    request.sampling = &kGreedy;
    request.max_tokens = max_tokens;
    request.flags = SPARKINFER_REQUEST_IGNORE_END;
    return request;
}

template <class Action>
sparkinfer_status status_of(const Action& action) {
    try {
        action();
    } catch (const si::Error& error) {
        CHECK(std::string_view(error.what()).size() > 0);
        return error.status();
    }
    return SPARKINFER_OK;
}

}  // namespace

TEST_CASE("tokens that are parts of a character give its bytes") {
    const si::Model model(kPath, small_config());
    const std::string text = "é😀";
    const auto tokens = model.tokenize(text);
    CHECK(tokens.size() > 2);
    std::string joined;
    for (const int32_t token : tokens) joined += model.token_bytes(token);
    CHECK(joined == text);
}

TEST_CASE("a reply's range gives the text of the tokens that a context generates") {
    const si::Model model(kPath, small_config());
    si::Request request = greedy_request(20);
    request.prefix = "Once upon a time";
    si::Sampling greedy;
    greedy.temperature = 0;
    const Tokens prompt = model.tokenize(request.prefix, SPARKINFER_TOKENIZE_ADD_BOS);
    si::Context context(model);
    const Tokens tokens = context.generate(prompt, 20, greedy);

    std::string text;
    std::vector<int32_t> kinds;
    for (const si::Event& event : si::Chat(model).send(request)) {
        text += event.text_view();
        kinds.push_back(event.kind);
    }
    CHECK(text == model.detokenize(tokens));
    CHECK(kinds.back() == SPARKINFER_EVENT_END);
    CHECK(std::ranges::count(kinds, SPARKINFER_EVENT_END) == 1);

    context.reset();
    const std::vector<float> logits = context.eval(prompt);
    CHECK(logits.size() == kVocabulary);
    CHECK(std::ranges::max_element(logits) - logits.begin() == tokens.front());
}

TEST_CASE("leaving a reply early frees its chat, and a stop keeps what was read") {
    si::Chat chat(si::Model(kPath, small_config()));
    const auto is_text = [](const si::Event& event) { return event.kind == SPARKINFER_EVENT_TEXT; };
    for (const si::Event& event : chat.send(kHello, greedy_request(0))) {
        if (is_text(event)) break;
    }
    CHECK(chat.messages_json() == R"([{"role": "user", "content": "Hello"}])");

    si::Reply reply = chat.send(kHello, greedy_request(0));
    CHECK(status_of([&] { return chat.send(kHello); }) == SPARKINFER_ERROR_BUSY);
    CHECK(std::ranges::find_if(reply, is_text) != reply.end());
    chat.stop();
    CHECK(reply.next()->end_reason == SPARKINFER_END_CANCELLED);
    CHECK(!reply.is_running());
    CHECK(!reply.next());
    CHECK(chat.messages_json().find("assistant") != std::string::npos);
}

TEST_CASE("a chat wakes its reader, and forks and reopens") {
    const si::Model model(kPath, small_config());
    std::atomic<int> wakes = 0;
    si::Chat chat(model);
    chat.set_wake([&] { ++wakes; });
    const std::string text = chat.send(kHello, greedy_request(9)).text();
    chat.set_wake({});
    CHECK(wakes > 0);
    CHECK(chat.fork().send(kHello, greedy_request(9)).text() == text);

    const sparkinfer::testing::Scratch folder;
    chat.save(folder.path() + "/chat");
    si::Chat reopened(model);
    reopened.load(folder.path() + "/chat");
    CHECK(reopened.messages_json() == chat.messages_json());
}

TEST_CASE("results longer than the first buffer arrive whole") {
    const si::Model model(kPath, small_config());
    const std::string text(40000, 'q');
    si::Request request;
    request.prefix = text.c_str();
    CHECK(model.prompt_text(request) == text);
    CHECK(model.describe() == fetch<std::string>(sparkinfer_model_describe, model.get(), 1));
    CHECK(model.sampling().top_k == 40);
}

TEST_CASE("failures are exceptions, and one from the progress callback reaches the caller") {
    CHECK(status_of([] { return si::Model("missing.gguf"); }) == SPARKINFER_ERROR_IO);
    const auto cancel = [](uint64_t, uint64_t) { return true; };
    CHECK(status_of([&] { return si::Model(kPath, small_config(), cancel); }) ==
          SPARKINFER_ERROR_CANCELLED);
    const auto raise = [](uint64_t, uint64_t) -> bool { throw std::range_error("mine"); };
    CHECK_THROWS_AS(si::Model(kPath, small_config(), raise), std::range_error);
}
