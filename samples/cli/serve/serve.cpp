// `sparkinfer serve`: OpenAI's API for one model. docs/server.md describes it.
#include <ctime>
#include <filesystem>

#include "commands.h"
#include "console.h"
#include "interrupt.h"
#include "serve/access.h"
#include "serve/endpoints.h"

namespace cli::serve {
namespace {

// Besides one for each request that is running or queued.
constexpr size_t kSpareConnections = 256;
constexpr std::string_view kModelsPath = "/v1/models";

Endpoint* endpoint_at(const std::string& path) {
    if (path == "/v1/chat/completions") return chat_completions;
    if (path == "/v1/completions") return completions;
    return path == "/v1/responses" ? responses : nullptr;
}

// Clients are not told where the model's files are.
std::string public_name(std::string name) {
    if (std::error_code absent; !std::filesystem::exists(name, absent)) return name;
    while (name.ends_with('/')) name.pop_back();
    return std::filesystem::path(name).filename();
}

void stream_reply(Generation& generation, ReplyWriter& writer, const HttpResponse::Send& send) {
    try {
        if (!send(writer.begin())) return;
        while (const std::optional<Piece> piece = generation.next()) {
            if (!send(writer.add(*piece))) return;
        }
        send(writer.finish(generation.ending()));
    } catch (const std::exception&) {
        send(writer.fail(current_api_error()));
    }
}

class OpenAiService : public Service {
public:
    OpenAiService(const Options& options, Access access)
        : access_(std::move(access)),
          defaults_{options, read_request_texts(options)},
          name_(public_name(options.model.name)),
          model_(load_model(options.model)),
          pool_(model_, options.model.config.chats, options.serve.queue) {
        const std::string chat_template =
            defaults_.texts.chat_template.value_or(model_.info().chat_template);
        defaults_.has_efforts = chat_template.find("reasoning_effort") != std::string::npos;
        // A flag that the library refuses would make every request fail.
        Request trial(options, defaults_.texts);
        trial.check_settings(model_);
    }

    Headers headers_for(const HttpRequest& request) const override {
        return access_.cors_headers(request);
    }

    void admit(const HttpRequest& request) const override {
        access_.check(request);
        const std::string& path = request.path;
        const bool lists = path == kModelsPath || path.starts_with(std::string(kModelsPath) + "/");
        if (!lists && !endpoint_at(path)) {
            throw ApiError(404,
                           "there is nothing at " + path +
                               "; the server has /v1/models, /v1/chat/completions, /v1/responses "
                               "and /v1/completions",
                           "", "unknown_url");
        }
        const char* method = lists ? "GET" : "POST";
        if (request.method != method && request.method != "OPTIONS") {
            throw ApiError(405, path + " takes only " + method);
        }
    }

    HttpResponse answer(const HttpRequest& request) override {
        if (request.method == "OPTIONS") return {"{}"};
        if (request.method == "POST") return generate(request);
        const Json model = {{"id", name_},
                            {"object", "model"},
                            {"created", started_},
                            {"owned_by", "sparkinfer"},
                            {"context_length", model_.info().context_length}};
        if (request.path != kModelsPath) return {dump(model)};
        return {dump({{"object", "list"}, {"data", Json::array({model})}})};
    }

private:
    std::shared_ptr<ReplyWriter> read_task(const HttpRequest& request, Task& task) const {
        const Json json = parse_body(request.body);
        Fields body(json, "");
        read_common_fields(body, task);
        std::shared_ptr<ReplyWriter> writer = endpoint_at(request.path)(body, task, name_);
        body.finish();
        return writer;
    }

    HttpResponse generate(const HttpRequest& request) {
        Task task = defaults_;
        const std::shared_ptr<ReplyWriter> writer = read_task(request, task);
        const auto generation =
            std::make_shared<Generation>(model_, pool_, task, request.is_abandoned);
        if (task.stream) {
            return {"", [=](const auto& send) { stream_reply(*generation, *writer, send); }};
        }
        while (const std::optional<Piece> piece = generation->next()) writer->add(*piece);
        return {writer->finish(generation->ending())};
    }

    Access access_;
    Task defaults_;
    std::string name_;
    Model model_;
    ChatPool pool_;
    std::time_t started_ = std::time(nullptr);
};

}  // namespace
}  // namespace cli::serve

int cli::serve_command(const Options& options) {
    using namespace serve;
    const ServeOptions& where = options.serve;
    Access access(where);
    std::optional<HttpServer> server;
    const auto bind = [&] {
        server.emplace(where.host, where.port, kSpareConnections + where.chats + where.queue,
                       std::chrono::seconds(where.timeout_s));
    };
    // A port in use is found before the model is downloaded and loaded. But of MPI's processes only
    // the first may bind, and only it gets past the load.
    if (options.model.config.split != SPARKINFER_SPLIT_MPI) bind();
    OpenAiService service(options, std::move(access));
    if (!server) bind();

    InterruptCatcher interrupts(SIGINT);
    const InterruptCatcher terminations(SIGTERM);
    const bool is_ipv6 = where.host.find(':') != std::string::npos;
    notice(format(is_ipv6 ? "serving at http://[%s]:%d/v1" : "serving at http://%s:%d/v1",
                  where.host.c_str(), server->port()));
    server->run(service, [&] { return interrupts.take(); });
    return 0;
}
