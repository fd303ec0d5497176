// libsparkinfer for C++17 and later: handles that free themselves, exceptions for failures, and a
// reply as a range of events. It only wraps sparkinfer.h, which states each call's contract. For a
// call that has no wrapper, pass `get()` to the C function. See docs/api.md for a guide.
#ifndef SPARKINFER_HPP
#define SPARKINFER_HPP

#include <cstddef>
#include <exception>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sparkinfer.h"

namespace sparkinfer {
// The library's own classes have some of these names, and must never be taken for them in linking.
// Calls name this namespace, so that a function of the program's with the same name is not chosen.
inline namespace cxx {

class Error : public std::runtime_error {
public:
    Error(sparkinfer_status status, const char* message)
        : std::runtime_error(message), status_(status) {}

    [[nodiscard]] sparkinfer_status status() const noexcept { return status_; }

private:
    sparkinfer_status status_;
};

// Calls a C function whose last parameter takes an error, and throws that error.
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
    sparkinfer_error* error = nullptr;
    const sparkinfer_status status = function(arguments..., &error);
    const std::unique_ptr<sparkinfer_error, void (*)(sparkinfer_error*)> owner(
        error, sparkinfer_error_free);
    if (status != SPARKINFER_OK) throw Error(status, sparkinfer_error_message(error));
}

// Calls a C function that fills a buffer, and gives that string or vector. A good guess at the
// length spares the function from doing its work twice.
template <class Buffer, class Function, class... Arguments>
Buffer fetch(size_t guess, Function function, Arguments... arguments) {
    Buffer buffer;
    for (uint64_t count = guess;;) {
        buffer.resize(count);
        try {
            cxx::call(function, arguments..., buffer.data(), uint64_t{buffer.size()}, &count);
            buffer.resize(count);
            return buffer;
        } catch (const Error& error) {
            if (error.status() != SPARKINFER_ERROR_BUFFER_TOO_SMALL) throw;
        }
    }
}

namespace detail {

template <auto Free>
struct Deleter {
    template <class Handle>
    void operator()(Handle* handle) const noexcept {
        Free(handle);
    }
};

template <class Handle, auto Free>
using Owner = std::unique_ptr<Handle, Deleter<Free>>;

template <class Handle, class Function, class... Arguments>
Handle* create(Function function, Arguments... arguments) {
    Handle* handle = nullptr;
    cxx::call(function, arguments..., &handle);
    return handle;
}

template <class Struct, class Function, class... Arguments>
Struct read(Function function, Arguments... arguments) {
    Struct result{};
    result.size = sizeof result;
    cxx::call(function, arguments..., &result);
    return result;
}

constexpr size_t kUsualLength = 16384;

struct ChatState {
    std::unique_ptr<std::function<void()>> wake;  // It outlives the handle, which may call it.
    Owner<sparkinfer_chat, sparkinfer_chat_free> handle;
};

}  // namespace detail

// The C structs, with their defaults filled in. Like those, they only point to their strings.

struct Config : sparkinfer_config {
    Config() : sparkinfer_config{} { sparkinfer_config_init(this, sizeof(sparkinfer_config)); }
};

struct Sampling : sparkinfer_sampling {
    Sampling() : sparkinfer_sampling{} {
        sparkinfer_sampling_init(this, sizeof(sparkinfer_sampling));
    }
};

struct Request : sparkinfer_request {
    Request() : sparkinfer_request{} { sparkinfer_request_init(this, sizeof(sparkinfer_request)); }
};

struct Message {
    std::string role;
    std::string content;
};

// Its strings and arrays are valid until the reply's next event.
struct Event : sparkinfer_event {
    [[nodiscard]] std::string_view text_view() const {
        return {text, static_cast<size_t>(text_length)};
    }
};

using Tokens = std::vector<int32_t>;

class Model {
public:
    // Returns true to cancel the load. An exception cancels it too, and reaches the caller.
    using Progress = std::function<bool(uint64_t done_bytes, uint64_t total_bytes)>;

    explicit Model(std::string_view path, Config config = {}, const Progress& progress = {}) {
        std::exception_ptr failure;
        auto report = [&](uint64_t done, uint64_t total) {
            try {
                return progress(done, total);
            } catch (...) {
                failure = std::current_exception();
                return true;
            }
        };
        if (progress) {
            config.progress_user = &report;
            config.progress = [](void* user, uint64_t done, uint64_t total) -> int32_t {
                return (*static_cast<decltype(report)*>(user))(done, total) ? 1 : 0;
            };
        }
        try {
            handle_.reset(detail::create<sparkinfer_model>(sparkinfer_model_load, path.data(),
                                                           path.size(), &config));
        } catch (const Error&) {
            if (!failure) throw;
        }
        if (failure) std::rethrow_exception(failure);
    }

    [[nodiscard]] sparkinfer_model* get() const noexcept { return handle_.get(); }

    [[nodiscard]] sparkinfer_model_info info() const {
        return detail::read<sparkinfer_model_info>(sparkinfer_model_get_info, get());
    }
    [[nodiscard]] sparkinfer_sampling sampling() const {
        return detail::read<sparkinfer_sampling>(sparkinfer_model_get_sampling, get());
    }
    [[nodiscard]] std::string describe(uint32_t width = 1) const {
        return cxx::fetch<std::string>(detail::kUsualLength, sparkinfer_model_describe, get(),
                                       width);
    }
    [[nodiscard]] Tokens tokenize(std::string_view text, uint32_t flags = 0) const {
        return cxx::fetch<Tokens>(text.size() + 2, sparkinfer_tokenize, get(), text.data(),
                                  text.size(), flags);
    }
    [[nodiscard]] std::string detokenize(const Tokens& tokens) const {
        return cxx::fetch<std::string>(8 * tokens.size(), sparkinfer_detokenize, get(),
                                       tokens.data(), tokens.size());
    }
    [[nodiscard]] std::string token_bytes(int32_t token) const {
        return cxx::fetch<std::string>(64, sparkinfer_token_bytes, get(), token);
    }
    [[nodiscard]] std::string prompt_text(const Request& request) const {
        return cxx::fetch<std::string>(detail::kUsualLength, sparkinfer_prompt_text, get(),
                                       &request);
    }

private:
    detail::Owner<sparkinfer_model, sparkinfer_model_free> handle_;
};

// An input range whose last event is the end. Destroying it before that cancels the reply.
class Reply {
public:
    struct Sentinel {};

    class Iterator {
    public:
        using iterator_category = std::input_iterator_tag;
        using value_type = Event;
        using difference_type = std::ptrdiff_t;

        explicit Iterator(Reply& reply) : reply_(&reply), event_(reply.next()) {}

        const Event& operator*() const { return *event_; }
        const Event* operator->() const { return &*event_; }
        Iterator& operator++() {
            event_ = reply_->next();
            return *this;
        }
        void operator++(int) { ++*this; }
        bool operator==(Sentinel /*end*/) const { return !event_; }
        bool operator!=(Sentinel /*end*/) const { return event_.has_value(); }
        friend bool operator==(Sentinel end, const Iterator& at) { return at == end; }
        friend bool operator!=(Sentinel end, const Iterator& at) { return at != end; }

    private:
        Reply* reply_;
        std::optional<Event> event_;
    };

    Reply() = default;
    Reply(Reply&& other) noexcept
        : chat_(std::move(other.chat_)), is_running_(std::exchange(other.is_running_, false)) {}
    Reply& operator=(Reply other) noexcept {
        std::swap(chat_, other.chat_);
        std::swap(is_running_, other.is_running_);
        return *this;
    }
    ~Reply() {
        if (!is_running_) return;
        // A cancelled reply has only its end left, which must be read to free the chat.
        sparkinfer_chat_cancel(chat_->handle.get());
        Event end{};
        end.size = sizeof(sparkinfer_event);
        sparkinfer_chat_next(chat_->handle.get(), SPARKINFER_WAIT_FOREVER, &end, nullptr);
    }

    // False once `next` has given the end, or thrown the reply's failure.
    [[nodiscard]] bool is_running() const noexcept { return is_running_; }

    // Gives nothing if the timeout passes, or if the reply is over.
    std::optional<Event> next(int32_t timeout_ms = SPARKINFER_WAIT_FOREVER) {
        if (!std::exchange(is_running_, false)) return std::nullopt;
        const Event event{
            detail::read<sparkinfer_event>(sparkinfer_chat_next, chat_->handle.get(), timeout_ms)};
        is_running_ = event.kind != SPARKINFER_EVENT_END;
        if (event.kind == SPARKINFER_EVENT_NONE) return std::nullopt;
        return event;
    }

    Iterator begin() { return Iterator(*this); }
    static Sentinel end() { return {}; }

    // Reads the reply to its end, and gives the answer's text that had not yet been read.
    std::string text() {
        std::string answer;
        for (const Event& event : *this) {
            if (event.kind == SPARKINFER_EVENT_TEXT) answer += event.text_view();
        }
        return answer;
    }

private:
    friend class Chat;
    explicit Reply(std::shared_ptr<detail::ChatState> chat)
        : chat_(std::move(chat)), is_running_(true) {}

    std::shared_ptr<detail::ChatState> chat_;
    bool is_running_ = false;
};

class Chat {
public:
    explicit Chat(const Model& model) : Chat(sparkinfer_chat_create, model.get()) {}
    Chat(Chat&&) = default;
    Chat& operator=(Chat&&) = default;

    [[nodiscard]] sparkinfer_chat* get() const noexcept {
        return state_ ? state_->handle.get() : nullptr;
    }

    [[nodiscard]] Reply send(const Request& request) {
        cxx::call(sparkinfer_chat_send, get(), &request);
        return Reply(state_);
    }
    // The messages are the whole conversation, and `request` has the other settings.
    [[nodiscard]] Reply send(const std::vector<Message>& messages, Request request = {}) {
        std::vector<sparkinfer_message> views;
        for (const auto& [role, content] : messages) {
            views.push_back({sizeof(sparkinfer_message), 0, role.data(), role.size(),
                             content.data(), content.size()});
        }
        request.messages = views.data();
        request.message_count = views.size();
        return send(request);
    }

    // These three work from any thread.
    void cancel() const noexcept { sparkinfer_chat_cancel(get()); }
    void stop() const noexcept { sparkinfer_chat_stop(get()); }
    void set_background(bool background) const noexcept {
        sparkinfer_chat_set_background(get(), background ? 1 : 0);
    }

    // `wake` runs on any thread when an event is ready. It must not throw or call the library.
    void set_wake(std::function<void()> wake) {
        auto kept = std::make_unique<std::function<void()>>(std::move(wake));
        const sparkinfer_wake_callback run = [](void* user) {
            (*static_cast<std::function<void()>*>(user))();
        };
        cxx::call(sparkinfer_chat_set_wake, get(), *kept ? run : nullptr, kept.get());
        state_->wake = std::move(kept);
    }

    [[nodiscard]] std::string messages_json() const {
        return cxx::fetch<std::string>(detail::kUsualLength, sparkinfer_chat_messages, get());
    }
    [[nodiscard]] Chat fork() { return {sparkinfer_chat_fork, get()}; }
    void save(std::string_view path) {
        cxx::call(sparkinfer_chat_save, get(), path.data(), path.size());
    }
    void load(std::string_view path) {
        cxx::call(sparkinfer_chat_load, get(), path.data(), path.size());
    }

private:
    template <class Function, class Source>
    Chat(Function function, Source* source) : state_(std::make_shared<detail::ChatState>()) {
        state_->handle.reset(detail::create<sparkinfer_chat>(function, source));
    }

    std::shared_ptr<detail::ChatState> state_;  // A reply shares it, and so may outlive its chat.
};

class Context {
public:
    explicit Context(const Model& model)
        : vocabulary_size_(model.info().vocabulary_size),
          handle_(detail::create<sparkinfer_context>(sparkinfer_context_create, model.get())) {}

    [[nodiscard]] sparkinfer_context* get() const noexcept { return handle_.get(); }

    // Appends the tokens, and gives the logits of the last `rows` of them, row after row.
    std::vector<float> eval(const Tokens& tokens, size_t rows = 1) {
        std::vector<float> logits(rows * vocabulary_size_);
        cxx::call(sparkinfer_context_eval, get(), tokens.data(), tokens.size(), rows, logits.data(),
                  logits.size());
        return logits;
    }
    Tokens generate(const Tokens& tokens, size_t count, const Sampling& sampling = {}) {
        Tokens generated(count);
        cxx::call(sparkinfer_context_generate, get(), tokens.data(), tokens.size(), &sampling,
                  generated.data(), count);
        return generated;
    }
    void reset() { call(sparkinfer_context_reset, get()); }
    void cancel() const noexcept { sparkinfer_context_cancel(get()); }

private:
    size_t vocabulary_size_;
    detail::Owner<sparkinfer_context, sparkinfer_context_free> handle_;
};

}  // namespace cxx
}  // namespace sparkinfer

#endif
