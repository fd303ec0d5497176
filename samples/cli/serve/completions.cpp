// /v1/chat/completions and /v1/completions, whose replies differ only in their one choice.
#include <algorithm>
#include <ctime>
#include <span>

#include "serve/endpoints.h"

namespace cli::serve {
namespace {

constexpr uint32_t kDefaultCompletionTokens = 16;  // OpenAI's, for a plain completion
constexpr size_t kOutlinePieceBytes = 64;

Json usage_json(const Ending& ending) {
    return {{"prompt_tokens", ending.prompt_tokens},
            {"completion_tokens", ending.generated_tokens},
            {"total_tokens", ending.prompt_tokens + ending.generated_tokens},
            {"prompt_tokens_details", {{"cached_tokens", ending.reused_tokens}}},
            {"completion_tokens_details", {{"reasoning_tokens", ending.reasoning_tokens}}}};
}

class ChoiceWriter : public ReplyWriter {
public:
    ChoiceWriter(Fields& body, const Task& task, const char* id_prefix, const char* object,
                 const std::string& model)
        : stream_(task.stream),
          has_logprobs_(task.options.reply.top_logprobs.has_value()),
          ends_with_usage_(read_stream_options(body)),
          opening_(dump({{"id", new_id(id_prefix)},
                         {"object", object},
                         {"created", std::time(nullptr)},
                         {"model", model}})) {
        opening_.back() = ',';
    }

    std::string begin() override { return ""; }

    std::string add(const Piece& piece) override {
        if (stream_) return chunk(choice_of({&piece, 1}), nullptr);
        pieces_.push_back(piece);
        return "";
    }

    std::string finish(const Ending& ending) override {
        const char* reason = ran_out_of_tokens(ending)                        ? "length"
                             : ending.end_reason == SPARKINFER_END_TOOL_CALLS ? "tool_calls"
                                                                              : "stop";
        const std::string usage = ",\"usage\":" + dump(usage_json(ending));
        if (!stream_) return object_with(choice_text(choice_of(pieces_), reason), usage);
        return chunk(choice_of({}), reason) +
               (ends_with_usage_ ? event(object_with("", usage)) : "") + event("[DONE]");
    }

    std::string fail(const ApiError& error) override { return event(error.body()); }

protected:
    // The fields of a choice that holds these pieces.
    virtual Json choice_of(std::span<const Piece> pieces) = 0;

    std::string chunk(Json choice, const Json& finish_reason) const {
        return event(object_with(choice_text(std::move(choice), finish_reason), ""));
    }

    const bool stream_;
    const bool has_logprobs_;

private:
    static std::string event(const std::string& data) { return "data: " + data + "\n\n"; }

    static std::string choice_text(Json choice, const Json& finish_reason) {
        choice["index"] = 0;
        choice["finish_reason"] = finish_reason;
        return dump(choice);
    }

    std::string object_with(const std::string& choice, const std::string& more) const {
        return opening_ + "\"choices\":[" + choice + "]" + more + "}";
    }

    const bool ends_with_usage_;
    std::string opening_;  // the fields that every chunk repeats, written once
    std::vector<Piece> pieces_;
};

class ChatWriter : public ChoiceWriter {
public:
    using ChoiceWriter::ChoiceWriter;

    std::string begin() override {
        return stream_ ? chunk({{"delta", {{"role", "assistant"}, {"content", ""}}}}, nullptr) : "";
    }

private:
    Json choice_of(std::span<const Piece> pieces) override {
        Json message = stream_ ? Json::object() : Json{{"role", "assistant"}, {"content", nullptr}};
        std::vector<TokenLogprob> logprobs;
        for (const Piece& piece : pieces) {
            if (piece.kind == SPARKINFER_EVENT_TOOL_CALL) {
                message["tool_calls"].push_back(call_json(piece));
                continue;
            }
            Json& text =
                message[piece.kind == SPARKINFER_EVENT_TEXT ? "content" : "reasoning_content"];
            if (text.is_null()) text = "";
            text.get_ref<std::string&>() += piece.text;
            logprobs.insert(logprobs.end(), piece.logprobs.begin(), piece.logprobs.end());
        }
        if (!stream_ && calls_ == 0 && message["content"].is_null()) message["content"] = "";
        Json choice;
        choice[stream_ ? "delta" : "message"] = std::move(message);
        choice["logprobs"] = has_logprobs_ ? Json{{"content", logprobs_json(logprobs)}} : Json();
        return choice;
    }

    Json call_json(const Piece& piece) {
        Json call = {{"id", piece.call_id},
                     {"type", "function"},
                     {"function", {{"name", piece.tool_name}, {"arguments", piece.text}}}};
        if (stream_) call["index"] = calls_;
        ++calls_;
        return call;
    }

    size_t calls_ = 0;
};

class TextWriter : public ChoiceWriter {
public:
    using ChoiceWriter::ChoiceWriter;

private:
    Json choice_of(std::span<const Piece> pieces) override {
        std::string text;
        Json logprobs;
        for (const Piece& piece : pieces) {
            text += piece.text;
            for (const TokenLogprob& entry : piece.logprobs) add_logprob(entry, logprobs);
        }
        return {{"text", text}, {"logprobs", std::move(logprobs)}};
    }

    void add_logprob(const TokenLogprob& entry, Json& columns) {
        Json top = Json::object();
        for (const TokenLogprob& other : entry.alternatives)
            top.emplace(other.token, other.logprob);
        top[entry.token] = entry.logprob;
        columns["tokens"].push_back(entry.token);
        columns["token_logprobs"].push_back(entry.logprob);
        columns["top_logprobs"].push_back(std::move(top));
        columns["text_offset"].push_back(characters_);
        characters_ +=
            std::ranges::count_if(entry.token, [](char byte) { return (byte & 0xC0) != 0x80; });
    }

    int64_t characters_ = 0;
};

void read_plain_prompt(Fields& body, Task& task) {
    const Json* prompt = body.any("prompt");
    if (!prompt) body.refuse("prompt", "is missing");
    // Clients that can send several prompts send one in a list too.
    if (prompt->is_array() && prompt->size() == 1 && !prompt->front().is_number()) {
        prompt = &prompt->front();
    }
    const auto is_token = [](const Json& id) {
        return id.is_number_unsigned() && id.get<uint64_t>() <= INT32_MAX;
    };
    PromptOptions& options = task.options.prompt;
    if (prompt->is_string()) {
        // Editors that send no suffix spell out the model's own markers, which only a raw text
        // reads.
        options.suffix = body.text("suffix");
        if (options.suffix == "") options.suffix.reset();
        options.raw = !options.suffix;
        (options.raw ? options.text : options.prefix) = prompt->get<std::string>();
    } else if (prompt->is_array() && !prompt->empty() && std::ranges::all_of(*prompt, is_token)) {
        task.texts.raw_tokens = prompt->get<std::vector<int32_t>>();
    } else {
        body.refuse("prompt", "must be one string, or one list of token ids");
    }
    const std::string spelled = dump(*prompt);
    for (size_t at = 0; at + kOutlinePieceBytes < spelled.size(); at += kOutlinePieceBytes) {
        task.outline.add(std::string_view(spelled).substr(at, kOutlinePieceBytes));
    }
    // The server's settings for its chat template have no meaning here.
    task.texts.chat_template.reset();
    options.variables.clear();
    options.think = SPARKINFER_THINK_DEFAULT;
    task.options.reply.think_budget = 0;
}

}  // namespace

std::unique_ptr<ReplyWriter> chat_completions(Fields& body, Task& task, const std::string& model) {
    const Json* messages = body.array("messages");
    if (!messages) body.refuse("messages", "is missing");
    Json tools = Json::array();
    for (Fields& tool : body.objects("tools")) {
        tool.word("type", {"function"});
        tools.push_back(tool.json());
    }
    read_conversation(body, *messages, tools, task);
    read_token_limit(body, "max_tokens", task);
    read_token_limit(body, "max_completion_tokens", task);
    read_reasoning_effort(body, "reasoning_effort", task);
    if (const auto format = body.object("response_format")) read_response_format(*format, task);
    if (body.flag("logprobs") == true) {
        task.options.reply.top_logprobs =
            body.integer("top_logprobs", 0, SPARKINFER_MAX_TOP_LOGPROBS).value_or(0);
    } else if (body.integer("top_logprobs", 0, SPARKINFER_MAX_TOP_LOGPROBS) > 0) {
        body.refuse("top_logprobs", "needs logprobs to be true");
    }
    body.only("modalities", Json::array({"text"}));
    body.only("verbosity", "medium");
    body.ignore({"prediction"});  // it is a hint for speed, and never changes a reply
    const char* object = task.stream ? "chat.completion.chunk" : "chat.completion";
    return std::make_unique<ChatWriter>(body, task, "chatcmpl-", object, model);
}

std::unique_ptr<ReplyWriter> completions(Fields& body, Task& task, const std::string& model) {
    read_plain_prompt(body, task);
    ReplyOptions& reply = task.options.reply;
    if (reply.max_tokens == 0) reply.max_tokens = kDefaultCompletionTokens;
    read_token_limit(body, "max_tokens", task);
    reply.top_logprobs = body.integer("logprobs", 0, SPARKINFER_MAX_TOP_LOGPROBS);
    body.only("echo", false);
    body.only("best_of", 1);
    return std::make_unique<TextWriter>(body, task, "cmpl-", "text_completion", model);
}

}  // namespace cli::serve
