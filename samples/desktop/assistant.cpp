#include "assistant.h"

#include <QJsonDocument>
#include <QJsonObject>

namespace {

// A GPU can write faster than a window draws, so reading pauses to let clicks through.
constexpr int kEventsPerRead = 64;

QString textOf(const sparkinfer::Event& event) {
    return QString::fromUtf8(event.text, static_cast<qsizetype>(event.text_length));
}

}  // namespace

// Once both threads are done with this object, nothing can call back into it.
Assistant::~Assistant() {
    loader_ = {};
    reply_ = {};
    chat_.reset();
}

// Qt queues the signals that the loader's thread emits.
void Assistant::load(const QString& path) {
    loader_ = std::jthread([this, utf8 = path.toStdString()](const std::stop_token& cancel) {
        openModel(utf8, cancel);
    });
}

void Assistant::openModel(const std::string& path, const std::stop_token& cancel) {
    const auto report = [&](uint64_t done, uint64_t total) {
        if (total > 0) emit loadProgress(static_cast<int>(done * 100 / total));
        return cancel.stop_requested();
    };
    try {
        const sparkinfer::Model model(path, {}, report);
        chat_.emplace(model);  // the chat keeps the weights
        chat_->set_wake([this] { scheduleRead(); });
        emit loaded(QString::fromUtf8(model.info().device));
    } catch (const sparkinfer::Error& error) {
        emit loadFailed(QString::fromUtf8(error.what()));
    }
}

void Assistant::ask(const QString& question) {
    QJsonArray messages = messages_;
    messages.append(QJsonObject{{"role", "user"}, {"content", question}});
    const QByteArray json = QJsonDocument(messages).toJson(QJsonDocument::Compact);

    sparkinfer::Sampling sampling;
    sampling.temperature = temperature_;
    sparkinfer::Request request;
    request.messages_json = json.data();
    request.sampling = &sampling;
    request.flags = SPARKINFER_REQUEST_DROP_OLDEST;
    try {
        reply_ = chat_.value().send(request);
    } catch (const sparkinfer::Error& error) {
        emit replyFailed(QString::fromUtf8(error.what()));
    }
}

void Assistant::stop() {
    if (reply_.is_running()) {
        chat_->stop();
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

void Assistant::readEvents() try {
    readScheduled_ = false;
    for (int count = 0; count < kEventsPerRead; ++count) {
        const std::optional<sparkinfer::Event> event = reply_.next(0);
        if (!event) return;
        switch (event->kind) {
            case SPARKINFER_EVENT_REASONING: emit reasoning(textOf(*event)); break;
            case SPARKINFER_EVENT_TEXT: emit answer(textOf(*event)); break;
            case SPARKINFER_EVENT_END: return finishReply(*event);
            default: break;
        }
    }
    scheduleRead();
} catch (const sparkinfer::Error& error) {
    emit replyFailed(QString::fromUtf8(error.what()));
}

// The library's own record of the conversation is what it can reuse in the next turn.
void Assistant::finishReply(const sparkinfer::Event& end) {
    messages_ = QJsonDocument::fromJson(QByteArray::fromStdString(chat_->messages_json())).array();
    emit replyEnded(end.end_reason, end.generated_tokens);
}
