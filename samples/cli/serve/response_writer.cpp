#include "serve/response_writer.h"

#include <ctime>

namespace cli::serve {
namespace {

Json usage_json(const Ending& ending) {
    return {{"input_tokens", ending.prompt_tokens},
            {"input_tokens_details",
             {{"cached_tokens", ending.reused_tokens},
              {"cache_write_tokens", ending.prompt_tokens - ending.reused_tokens}}},
            {"output_tokens", ending.generated_tokens},
            {"output_tokens_details", {{"reasoning_tokens", ending.reasoning_tokens}}},
            {"total_tokens", ending.prompt_tokens + ending.generated_tokens}};
}

Json new_item(const Piece& piece) {
    if (piece.kind == SPARKINFER_EVENT_TOOL_CALL) {
        return {{"id", new_id("fc_")},
                {"type", "function_call"},
                {"call_id", piece.call_id},
                {"name", piece.tool_name},
                {"arguments", ""}};
    }
    if (piece.kind == SPARKINFER_EVENT_REASONING) {
        return {{"id", new_id("rs_")},
                {"type", "reasoning"},
                {"summary", Json::array()},
                {"content", Json::array()}};
    }
    return {{"id", new_id("msg_")},
            {"type", "message"},
            {"role", "assistant"},
            {"content", Json::array()}};
}

Json content_part(const Piece& piece) {
    if (piece.kind == SPARKINFER_EVENT_REASONING) {
        return {{"type", "reasoning_text"}, {"text", piece.text}};
    }
    return {{"type", "output_text"},
            {"text", piece.text},
            {"annotations", Json::array()},
            {"logprobs", logprobs_json(piece.logprobs)}};
}

class ResponseWriter : public ReplyWriter {
public:
    ResponseWriter(const Json& request, bool stream, const std::string& model) : stream_(stream) {
        response_ = {{"id", new_id("resp_")},
                     {"object", "response"},
                     {"created_at", std::time(nullptr)},
                     {"model", model},
                     {"status", "in_progress"},
                     {"error", nullptr},
                     {"incomplete_details", nullptr},
                     {"output", Json::array()},
                     {"usage", nullptr},
                     {"store", false},
                     {"parallel_tool_calls", true},
                     {"tool_choice", "auto"},
                     {"tools", Json::array()}};
        for (const char* key : {"parallel_tool_calls", "tool_choice", "tools", "instructions",
                                "text", "max_output_tokens", "temperature", "top_p", "metadata"}) {
            const auto given = request.find(key);
            if (given != request.end() && !given->is_null()) response_[key] = *given;
        }
    }

    std::string begin() override {
        emit("created", {{"response", response_}});
        emit("in_progress", {{"response", response_}});
        return std::exchange(events_, {});
    }

    std::string add(const Piece& piece) override {
        const bool is_call = piece.kind == SPARKINFER_EVENT_TOOL_CALL;
        if (open_ && open_->kind != piece.kind) close_item("completed");
        if (!open_) open_item(piece);
        open_->text += piece.text;
        open_->logprobs.insert(open_->logprobs.end(), piece.logprobs.begin(), piece.logprobs.end());
        if (stream_) emit_text("delta", "delta", piece);
        if (is_call) close_item("completed");
        return std::exchange(events_, {});
    }

    std::string finish(const Ending& ending) override {
        const bool is_cut = ran_out_of_tokens(ending);
        const char* status = is_cut ? "incomplete" : "completed";
        if (open_) close_item(status);
        if (is_cut) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
        response_["usage"] = usage_json(ending);
        return end_as(status);
    }

    std::string fail(const ApiError& error) override {
        response_["error"] = {{"code", "server_error"}, {"message", error.what()}};
        return end_as("failed");
    }

private:
    void emit(const std::string& name, Json fields) {
        if (!stream_) return;
        const std::string type = "response." + name;
        fields["type"] = type;
        fields["sequence_number"] = sequence_number_++;
        events_ += "event: " + type + "\ndata: " + dump(fields) + "\n\n";
    }

    void emit_item(const char* name) {
        emit(name, {{"output_index", response_["output"].size()}, {"item", item_}});
    }

    // An event about the contents of the open item.
    void emit_inside(const std::string& name, Json fields) {
        fields["item_id"] = item_["id"];
        fields["output_index"] = response_["output"].size();
        if (open_->kind != SPARKINFER_EVENT_TOOL_CALL) fields["content_index"] = 0;
        emit(name, std::move(fields));
    }

    void emit_text(const std::string& stage, const char* key, const Piece& piece) {
        Json fields = {{key, piece.text}};
        const char* name = "reasoning_text.";
        if (piece.kind == SPARKINFER_EVENT_TOOL_CALL) {
            name = "function_call_arguments.";
            fields["name"] = piece.tool_name;
        } else if (piece.kind == SPARKINFER_EVENT_TEXT) {
            name = "output_text.";
            fields["logprobs"] = logprobs_json(piece.logprobs);
        }
        emit_inside(name + stage, std::move(fields));
    }

    void open_item(const Piece& piece) {
        open_ = Piece{.kind = piece.kind, .tool_name = piece.tool_name};
        item_ = new_item(piece);
        item_["status"] = "in_progress";
        emit_item("output_item.added");
        if (piece.kind != SPARKINFER_EVENT_TOOL_CALL) {
            emit_inside("content_part.added", {{"part", content_part(*open_)}});
        }
    }

    void close_item(const char* status) {
        if (open_->kind == SPARKINFER_EVENT_TOOL_CALL) {
            item_["arguments"] = open_->text;
            emit_text("done", "arguments", *open_);
        } else {
            item_["content"].push_back(content_part(*open_));
            emit_text("done", "text", *open_);
            emit_inside("content_part.done", {{"part", item_["content"].back()}});
        }
        item_["status"] = status;
        emit_item("output_item.done");
        response_["output"].push_back(std::move(item_));
        open_.reset();
    }

    std::string end_as(const char* status) {
        response_["status"] = status;
        if (!stream_) return dump(response_);
        emit(status, {{"response", response_}});
        return std::exchange(events_, {});
    }

    bool stream_;
    Json response_;
    // The item that is being written, and all of its contents so far.
    Json item_;
    std::optional<Piece> open_;
    std::string events_;
    uint64_t sequence_number_ = 0;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_response_writer(const Json& request, bool stream,
                                                  const std::string& model) {
    return std::make_unique<ResponseWriter>(request, stream, model);
}

}  // namespace cli::serve
