// /v1/responses. The server stores nothing, so each request holds its whole conversation.
#include "serve/response_writer.h"

namespace cli::serve {
namespace {

std::string text_of(Fields& item, const char* key) {
    const Json* content = item.any(key);
    if (!content || !content->is_array()) return item.required_text(key);
    std::string text;
    for (Fields& part : item.objects(key)) {
        part.word("type", {"input_text", "output_text", "reasoning_text", "summary_text"});
        text += part.required_text("text");
    }
    return text;
}

// One turn of the model is several items, in this order, but one message in the chat shape.
enum class Part { kReasoning, kText, kCall };

Json& assistant_message(Json& messages, Part part) {
    const auto can_take_it = [&](const Json& last) {
        return last["role"] == "assistant" && part != Part::kReasoning &&
               (part == Part::kCall || last["content"].get_ref<const std::string&>().empty());
    };
    if (messages.empty() || !can_take_it(messages.back())) {
        messages.push_back({{"role", "assistant"}, {"content", ""}});
    }
    return messages.back();
}

// An item's other fields, such as its id and status, say nothing that a model reads.
void add_item(Fields& item, Json& messages) {
    const std::string type =
        item.word("type", {"message", "reasoning", "function_call", "function_call_output"})
            .value_or("message");
    if (const Json* calls = item.any("tool_calls"); calls && !calls->empty()) {
        item.refuse("tool_calls", "is not read here; give each call as a function_call item");
    }
    if (type == "reasoning") {
        const char* key = item.any("content") ? "content" : "summary";
        assistant_message(messages, Part::kReasoning)["reasoning_content"] =
            item.any(key) ? text_of(item, key) : "";
    } else if (type == "function_call") {
        Json call = {{"id", item.required_text("call_id")},
                     {"type", "function"},
                     {"function",
                      {{"name", item.required_text("name")},
                       {"arguments", item.required_text("arguments")}}}};
        assistant_message(messages, Part::kCall)["tool_calls"].push_back(std::move(call));
    } else if (type == "function_call_output") {
        messages.push_back({{"role", "tool"},
                            {"tool_call_id", item.required_text("call_id")},
                            {"content", text_of(item, "output")}});
    } else if (const std::string role = item.required_text("role"); role == "assistant") {
        assistant_message(messages, Part::kText)["content"] = text_of(item, "content");
    } else {
        messages.push_back({{"role", role}, {"content", text_of(item, "content")}});
    }
}

Json read_messages(Fields& body) {
    Json messages = Json::array();
    if (const auto instructions = body.text("instructions")) {
        messages.push_back({{"role", "system"}, {"content", *instructions}});
    }
    const Json* input = body.any("input");
    if (!input) body.refuse("input", "is missing");
    if (input->is_string()) {
        messages.push_back({{"role", "user"}, {"content", *input}});
    } else {
        for (Fields& item : body.objects("input")) add_item(item, messages);
    }
    return messages;
}

Json read_tools(Fields& body) {
    Json tools = Json::array();
    for (Fields& tool : body.objects("tools")) {
        tool.word("type", {"function"});
        Json function = {{"name", tool.required_text("name")}};
        for (const char* key : {"description", "parameters", "strict"}) {
            if (const Json* value = tool.any(key)) function[key] = *value;
        }
        tool.finish();
        tools.push_back({{"type", "function"}, {"function", std::move(function)}});
    }
    return tools;
}

void read_logprobs(Fields& body, ReplyOptions& reply) {
    reply.top_logprobs = body.integer("top_logprobs", 0, SPARKINFER_MAX_TOP_LOGPROBS);
    const Json* included = body.array("include");
    for (const Json& name : included ? *included : Json::array()) {
        if (name == "message.output_text.logprobs") {
            reply.top_logprobs = reply.top_logprobs.value_or(0);
        } else if (name != "reasoning.encrypted_content") {  // reasoning comes back as plain text
            body.refuse("include", "has " + dump(name) + ", which this server cannot give");
        }
    }
}

}  // namespace

std::unique_ptr<ReplyWriter> responses(Fields& body, Task& task, const std::string& model) {
    for (const char* key : {"previous_response_id", "conversation"}) {
        if (body.any(key))
            body.refuse(key, "is not supported: send the whole conversation as input");
    }
    const Json messages = read_messages(body);
    read_conversation(body, messages, read_tools(body), task);
    read_token_limit(body, "max_output_tokens", task);
    if (std::optional<Fields> text = body.object("text")) {
        if (const auto format = text->object("format")) read_response_format(*format, task);
        text->only("verbosity", "medium");
        text->finish();
    }
    if (std::optional<Fields> reasoning = body.object("reasoning")) {
        read_reasoning_effort(*reasoning, "effort", task);
        reasoning->ignore({"summary"});  // the reasoning comes whole
        reasoning->finish();
    }
    read_logprobs(body, task.options.reply);
    task.options.reply.drop_oldest = body.word("truncation", {"auto", "disabled"}) == "auto";
    body.only("background", false);
    read_stream_options(body);
    return make_response_writer(body.json(), task.stream, model);
}

}  // namespace cli::serve
