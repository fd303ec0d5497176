#pragma once

#include <QJsonArray>
#include <QObject>
#include <QString>
#include <atomic>
#include <optional>
#include <sparkinfer.hpp>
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
    void openModel(const std::string& path, const std::stop_token& cancel);
    void scheduleRead();
    void readEvents();
    void finishReply(const sparkinfer::Event& end);

    float temperature_;
    std::optional<sparkinfer::Chat> chat_;  // the loader's until `loaded`
    sparkinfer::Reply reply_;
    QJsonArray messages_;
    std::atomic<bool> readScheduled_ = false;
    std::jthread loader_;
};
