#include "assistant.h"

#include <QJsonDocument>
#include <QJsonObject>

namespace {

// A GPU can write faster than a window draws, so reading pauses to let clicks through.
constexpr int kEventsPerRead = 64;

QString takeMessage(sparkinfer_error* error) {
    QString message = QString::fromUtf8(sparkinfer_error_message(error));
    sparkinfer_error_free(error);
    return message;
}

QString textOf(const sparkinfer_event& event) {
    return QString::fromUtf8(event.text, static_cast<qsizetype>(event.text_length));
}

}  // namespace

// Once both threads are done with this object, nothing can call back into it.
Assistant::~Assistant() {
    loader_ = {};
    chat_.reset();
}

// Qt queues the signals that the loader's thread emits.
void Assistant::load(const QString& path) {
    loader_ = std::jthread(
        [this, utf8 = path.toUtf8()](const std::stop_token& cancel) { openModel(utf8, cancel); });
}

void Assistant::openModel(const QByteArray& path, std::stop_token cancel) {
    auto report = [&](uint64_t done, uint64_t total) {
        if (total > 0) emit loadProgress(static_cast<int>(done * 100 / total));
        return cancel.stop_requested();
    };
    sparkinfer_config config;
    sparkinfer_config_init(&config, sizeof config);
    config.progress_user = &report;
    config.progress = [](void* user, uint64_t done, uint64_t total) -> int32_t {
        return (*static_cast<decltype(report)*>(user))(done, total);
    };
    const auto wake = [](void* user) { static_cast<Assistant*>(user)->scheduleRead(); };

    sparkinfer_model* model = nullptr;
    sparkinfer_chat* chat = nullptr;
    sparkinfer_model_info info{};
    info.size = sizeof info;
    sparkinfer_error* error = nullptr;
    const bool opened =
        sparkinfer_model_load(path.data(), path.size(), &config, &model, &error) == SPARKINFER_OK &&
        sparkinfer_model_get_info(model, &info, &error) == SPARKINFER_OK &&
        sparkinfer_chat_create(model, &chat, &error) == SPARKINFER_OK &&
        sparkinfer_chat_set_wake(chat, wake, this, &error) == SPARKINFER_OK;
    chat_.reset(chat);
    if (opened) {
        emit loaded(QString::fromUtf8(info.device));
    } else {
        emit loadFailed(takeMessage(error));
    }
    sparkinfer_model_free(model);  // the chat keeps the weights
}

void Assistant::ask(const QString& question) {
    QJsonArray messages = messages_;
    messages.append(QJsonObject{{"role", "user"}, {"content", question}});
    const QByteArray json = QJsonDocument(messages).toJson(QJsonDocument::Compact);

    sparkinfer_sampling sampling;
    sparkinfer_sampling_init(&sampling, sizeof sampling);
    sampling.temperature = temperature_;
    sparkinfer_request request;
    sparkinfer_request_init(&request, sizeof request);
    request.messages_json = json.data();
    request.sampling = &sampling;
    request.flags = SPARKINFER_REQUEST_DROP_OLDEST;
    sparkinfer_error* error = nullptr;
    replying_ = sparkinfer_chat_send(chat_.get(), &request, &error) == SPARKINFER_OK;
    if (!replying_) emit replyFailed(takeMessage(error));
}

void Assistant::stop() {
    if (replying_) {
        sparkinfer_chat_stop(chat_.get());
    } else {
        loader_.request_stop();
    }
}

// The wake callback: it runs on the library's thread, so it only posts to the window's.
void Assistant::scheduleRead() {
    if (!readScheduled_.exchange(true)) {
        QMetaObject::invokeMethod(this, &Assistant::readEvents, Qt::QueuedConnection);
    }
}

void Assistant::readEvents() {
    readScheduled_ = false;
    for (int count = 0; replying_; ++count) {
        if (count == kEventsPerRead) return scheduleRead();
        sparkinfer_event event{};
        event.size = sizeof event;
        sparkinfer_error* error = nullptr;
        if (sparkinfer_chat_next(chat_.get(), 0, &event, &error) != SPARKINFER_OK) {
            replying_ = false;
            emit replyFailed(takeMessage(error));
            return;
        }
        switch (event.kind) {
            case SPARKINFER_EVENT_NONE: return;
            case SPARKINFER_EVENT_REASONING: emit reasoning(textOf(event)); break;
            case SPARKINFER_EVENT_TEXT: emit answer(textOf(event)); break;
            case SPARKINFER_EVENT_END: return finishReply(event);
            default: break;
        }
    }
}

// The library's own record of the conversation is what it can reuse in the next turn.
void Assistant::finishReply(const sparkinfer_event& end) {
    replying_ = false;
    uint64_t length = 0;
    sparkinfer_chat_messages(chat_.get(), nullptr, 0, &length, nullptr);
    QByteArray json(static_cast<qsizetype>(length), '\0');
    sparkinfer_error* error = nullptr;
    if (sparkinfer_chat_messages(chat_.get(), json.data(), length, &length, &error) !=
        SPARKINFER_OK) {
        emit replyFailed(takeMessage(error));
        return;
    }
    messages_ = QJsonDocument::fromJson(json).array();
    emit replyEnded(end.end_reason, end.generated_tokens);
}
