// What a chat does with its messages, and replies that are steered. The weights are random.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "api/replies.h"
#include "chat/forms.h"

using Json = nlohmann::json;

namespace {

constexpr const char* kQuestion = R"([{"role": "user", "content": "Hi"}])";

Json messages_of(const Chat& chat) {
    return Json::parse(fetch<std::string>(sparkinfer_chat_messages, chat.get()));
}

sparkinfer_request json_request(const char* messages, uint32_t max_tokens) {
    sparkinfer_request request = limited_request(max_tokens);
    request.messages_json = messages;
    return request;
}

Json said(const char* role, const std::string& content) {
    return {{"role", role}, {"content", content}};
}

}  // namespace

TEST_CASE("a chat's messages are the request's, as they were given, and then the reply") {
    const Model model = load("llama");
    const Chat chat = new_chat(model);
    CHECK(messages_of(chat) == Json::array());
    const std::string given =
        "[{\"role\": \"developer\", \"content\": \"Be brief\", \"pinned\": [1, null]},\r\n"
        R"({"role": "user", "content": [{"type": "text", "text": "Hé"}], "id": 7}])";
    const std::string saved = "\xEF\xBB\xBF" + given + "\r\n";
    const sparkinfer_request request = json_request(saved.c_str(), 9);
    must(sparkinfer_chat_send, chat.get(), &request);
    uint64_t length = 0;
    CHECK(attempt(sparkinfer_chat_messages, chat.get(), nullptr, 0, &length).status ==
          SPARKINFER_ERROR_BUSY);
    Json expected = Json::parse(given);
    expected.push_back(said("assistant", read_reply(chat).text));
    CHECK(messages_of(chat) == expected);

    const sparkinfer_request bad = json_request("[{\"role\": \"user\",\n \"content\": x}]", 9);
    check_failure(attempt(sparkinfer_chat_send, chat.get(), &bad),
                  SPARKINFER_ERROR_INVALID_ARGUMENT, "line 2, column 13");
    CHECK(messages_of(chat) == expected);
    ask(chat, token_request({1, 2}, 3));
    CHECK(messages_of(chat) == Json::array());
}

TEST_CASE("cancel discards a partial reply, and stop keeps what was read of it") {
    const Model model = load("qwen35");
    const Chat chat = new_chat(model);
    const sparkinfer_request request = json_request(kQuestion, 0);
    for (const bool keeps : {false, true}) {
        must(sparkinfer_chat_send, chat.get(), &request);
        std::string text;
        while (text.size() < 10) {
            const sparkinfer_event event = next_event(chat);
            text.append(event.text, event.text_length);
        }
        (keeps ? sparkinfer_chat_stop : sparkinfer_chat_cancel)(chat.get());
        (keeps ? sparkinfer_chat_cancel : sparkinfer_chat_stop)(chat.get());  // too late
        CHECK(next_event(chat).end_reason == SPARKINFER_END_CANCELLED);
        Json expected = Json::parse(kQuestion);
        if (keeps) expected.push_back(said("assistant", text));
        CHECK(messages_of(chat) == expected);
    }
    must(sparkinfer_chat_send, chat.get(), &request);
    sparkinfer_chat_stop(chat.get());
    read_reply(chat);
    CHECK(messages_of(chat) == Json::parse(kQuestion));
}

TEST_CASE("a required call fits its tool, after a budget of thinking") {
    sparkinfer_config config = tiny_config();
    config.context_length = 1000;
    const Model model = load("qwen35", config);
    for (const std::string form : kForms) {
        if (form == "nested_elements") continue;  // needs control tokens that this model lacks
        INFO(form);
        const Chat chat = new_chat(model);
        const std::string source = template_of(form);
        sparkinfer_request request = json_request(kQuestion, 0);
        request.flags = 0;
        request.chat_template = source.c_str();
        request.tools_json = kTools;
        request.think = SPARKINFER_THINK_ON;
        request.think_budget = 4;
        request.tool_choice = SPARKINFER_TOOL_CHOICE_REQUIRED;
        request.tool_name = "post";
        const Reply reply = ask(chat, request);
        CHECK(reply.text == "");
        CHECK(reply.end.end_reason == SPARKINFER_END_TOOL_CALLS);
        CHECK(reply.end.cut_short == 0);
        const bool model_decides =
            form == "json_in_tags" || form == "bare_keys" || form == "channels";
        if (!model_decides) CHECK(reply.reasoning.empty() == (form == "bare_json"));
        REQUIRE(reply.calls.size() == 1);
        const ToolCall& call = reply.calls.front();
        CHECK(call.name == "post");
        const Json arguments = Json::parse(call.arguments);
        CHECK(arguments.at("zip").is_string());
        CHECK((arguments.at("count") >= 1 && arguments.at("count") <= 99));

        const Json kept = messages_of(chat).at(1);
        CHECK(kept.value("reasoning_content", "") == reply.reasoning);
        CHECK(kept.at("tool_calls").at(0) ==
              Json{{"id", call.id},
                   {"type", "function"},
                   {"function", {{"name", "post"}, {"arguments", call.arguments}}}});
    }
}

TEST_CASE("a reply follows its schema, or says that it was cut short") {
    on_both_backends("llama", [](const Model& model) {
        const Chat chat = new_chat(model);
        sparkinfer_request request = json_request(kQuestion, 0);
        request.flags = 0;
        request.schema_json =
            "\xEF\xBB\xBF{\"type\": \"array\", \"minItems\": 3, \"maxItems\": 3,\r\n"
            " \"items\": {\"const\": \"abc\"}}\r\n";
        const Reply whole = ask(chat, request);
        CHECK(Json::parse(whole.text) == Json{"abc", "abc", "abc"});
        CHECK(whole.end.end_reason == SPARKINFER_END_OF_TURN);
        CHECK(whole.end.cut_short == 0);

        must(sparkinfer_chat_send, chat.get(), &request);
        sparkinfer_chat_stop(chat.get());
        CHECK(read_reply(chat).end.cut_short != 0);
        request.max_tokens = 4;
        CHECK(ask(chat, request).end.cut_short != 0);
    });
}

TEST_CASE("log-probabilities come before their text, and are the model's own despite a bias") {
    const Model model = load("llama");
    const Tokens prompt = random_tokens(5, 1);
    std::vector<float> logits(kVocabulary, NAN);
    must(sparkinfer_context_eval, new_context(model).get(), prompt.data(), prompt.size(), 1,
         logits.data(), logits.size());
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit);

    const int32_t token = 'q';
    const float bias = 1000;
    sparkinfer_sampling sampling = seeded_sampling(1);
    sampling.bias_tokens = &token;
    sampling.bias_values = &bias;
    sampling.bias_count = 1;
    sparkinfer_request request = token_request(prompt, 3);
    request.sampling = &sampling;
    request.flags |= SPARKINFER_REQUEST_LOGPROBS;
    request.top_logprobs = 2;
    const Chat chat = new_chat(model);
    must(sparkinfer_chat_send, chat.get(), &request);
    sparkinfer_event event = next_event(chat);
    while (event.kind == SPARKINFER_EVENT_PROMPT_PROGRESS) event = next_event(chat);

    REQUIRE(event.kind == SPARKINFER_EVENT_LOGPROBS);
    CHECK(event.token == token);
    CHECK(std::string(event.text) == "q");
    CHECK(event.logprob == doctest::Approx(logits[token] - std::log(sum)));
    REQUIRE(event.top_count == 2);
    CHECK(event.top_tokens[0] == std::ranges::max_element(logits) - logits.begin());
    CHECK(event.top_logprobs[1] == doctest::Approx(logits.at(event.top_tokens[1]) - std::log(sum)));
    CHECK(read_reply(chat).text == "qqq");
}

TEST_CASE("settings that cannot be met are refused, and the messages stay") {
    const Model model = load("llama");
    const Chat chat = new_chat(model);
    const std::string source = template_of("bare_json");
    sparkinfer_request request = json_request(kQuestion, 1);
    const auto refused = [&](const char* words,
                             sparkinfer_status status = SPARKINFER_ERROR_INVALID_ARGUMENT) {
        check_failure(attempt(sparkinfer_chat_send, chat.get(), &request), status, words);
    };
    request.schema_json = "{\n\n  nope";
    refused("line 3");
    request.schema_json = nullptr;
    request.tool_name = "mail";
    refused("tool_name needs");
    request.tool_choice = SPARKINFER_TOOL_CHOICE_REQUIRED;
    refused("has no tools");
    request.tools_json = kTools;
    refused("does not show the tool \"post\"", SPARKINFER_ERROR_UNSUPPORTED);
    request.chat_template = "{{ tools }}";
    request.tool_name = nullptr;
    for (const auto choice : {SPARKINFER_TOOL_CHOICE_AUTO, SPARKINFER_TOOL_CHOICE_REQUIRED}) {
        request.tool_choice = choice;
        refused("no known form", SPARKINFER_ERROR_UNSUPPORTED);
    }
    request.tool_name = "mail";
    request.chat_template = source.c_str();
    refused("\"mail\" is not among the tools");
    request.top_logprobs = 1;
    refused("SPARKINFER_REQUEST_LOGPROBS");
    request.top_logprobs = 21;
    refused("the limit is 20");
    CHECK(messages_of(chat) == Json::array());
}

TEST_CASE("the oldest turns are dropped whole, and in steps that keep the prefix") {
    sparkinfer_config config = tiny_config();
    config.context_length = 1000;
    const Model model = load("llama", config);
    const Chat chat = new_chat(model);
    Json messages = {said("system", "KEEP")};
    uint32_t dropped = 0;
    uint32_t last_prompt = 0;
    int cuts = 0;
    for (int turn = 0; turn < 40; ++turn) {
        // The second message from the user lies between a call and its result.
        for (const char* role : {"user", "assistant", "user", "tool"}) {
            messages.push_back(said(role, std::to_string(turn)));
        }
        const std::string json = messages.dump();
        sparkinfer_request request = json_request(json.c_str(), 5);
        if (turn == 39) {
            check_failure(attempt(sparkinfer_chat_send, chat.get(), &request),
                          SPARKINFER_ERROR_CONTEXT_FULL, "the context holds 1000");
        }
        request.flags |= SPARKINFER_REQUEST_DROP_OLDEST;
        const sparkinfer_event end = ask(chat, request).end;
        CHECK(end.generated_tokens == 5);
        CHECK(end.dropped_messages % 4 == 0);
        CHECK(fetch<std::string>(sparkinfer_prompt_text, model.get(), &request)
                  .starts_with("<|im_start|>system\nKEEP<|im_end|>\n<|im_start|>user\n" +
                               std::to_string(end.dropped_messages / 4) + "<|im_end|>"));
        if (end.dropped_messages == dropped) CHECK(end.reused_tokens + 20 > last_prompt);
        if (end.dropped_messages > 0) CHECK(end.prompt_tokens > 300);
        cuts += static_cast<int>(end.dropped_messages != dropped);
        dropped = end.dropped_messages;
        last_prompt = end.prompt_tokens;
        CHECK(messages_of(chat).size() == messages.size() + 1);
    }
    CHECK((cuts >= 1 && cuts <= 3));

    messages.push_back(said("user", std::string(1000, '#')));
    const std::string json = messages.dump();
    sparkinfer_request request = json_request(json.c_str(), 5);
    request.flags |= SPARKINFER_REQUEST_DROP_OLDEST;
    CHECK(attempt(sparkinfer_chat_send, chat.get(), &request).status ==
          SPARKINFER_ERROR_CONTEXT_FULL);
}
