#pragma once

#include <sparkinfer.h>

#include <QJsonArray>
#include <QObject>
#include <QString>
#include <atomic>
#include <memory>
#include <thread>

// One model and one conversation, as Qt signals. No call waits for the model.
class Assistant : public QObject {
    Q_OBJECT

public:
    explicit Assistant(float temperature) : temperature_(temperature) {}
    ~Assistant() override;

    void load(const QString& path);
    void ask(const QString& question);
    // Cancels the load, or ends the reply and keeps what has been shown of it.
    void stop();

signals:
    void loadProgress(int percent);
    void loaded(const QString& device);
    void loadFailed(const QString& message);
    void reasoning(const QString& piece);
    void answer(const QString& piece);
    void replyEnded(int reason, uint32_t tokens);
    void replyFailed(const QString& message);

private:
    using Chat = std::unique_ptr<sparkinfer_chat, decltype(&sparkinfer_chat_free)>;

    void openModel(const QByteArray& path, std::stop_token cancel);
    void scheduleRead();
    void readEvents();
    void finishReply(const sparkinfer_event& end);

    float temperature_;
    Chat chat_{nullptr, sparkinfer_chat_free};  // the loader's until `loaded`
    QJsonArray messages_;
    bool replying_ = false;
    std::atomic<bool> readScheduled_ = false;
    std::jthread loader_;
};
