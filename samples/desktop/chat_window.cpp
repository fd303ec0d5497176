#include "chat_window.h"

#include <QBoxLayout>
#include <QDir>
#include <limits>

namespace {

QString describeEnd(int reason, uint32_t tokens) {
    switch (reason) {
        case SPARKINFER_END_CANCELLED: return QObject::tr("Stopped");
        case SPARKINFER_END_CONTEXT_FULL: return QObject::tr("Cut short: the context is full");
        default: return QObject::tr("Answered in %1 tokens").arg(tokens);
    }
}

}  // namespace

ChatWindow::ChatWindow(const QString& modelPath, float temperature) : assistant_(temperature) {
    setWindowTitle(QDir(modelPath).dirName());
    layOut();
    listen();
    enter(State::Loading, tr("Loading the model"));
    assistant_.load(modelPath);
}

void ChatWindow::layOut() {
    input_->setPlaceholderText(tr("Ask something"));
    input_->setMaxLength(std::numeric_limits<int>::max());
    send_->setObjectName("send");
    stop_->setObjectName("stop");
    stop_->setShortcut(Qt::Key_Escape);
    status_->setTextFormat(Qt::PlainText);
    status_->setWordWrap(true);

    auto* controls = new QHBoxLayout;
    controls->addWidget(input_);
    controls->addWidget(send_);
    controls->addWidget(stop_);
    auto* column = new QVBoxLayout(this);
    column->addWidget(transcript_);
    column->addLayout(controls);
    column->addWidget(progress_);
    column->addWidget(status_);
    resize(640, 400);
    input_->setFocus();
}

void ChatWindow::listen() {
    connect(input_, &QLineEdit::returnPressed, send_, &QPushButton::click);
    connect(send_, &QPushButton::clicked, this, &ChatWindow::send);
    connect(stop_, &QPushButton::clicked, &assistant_, &Assistant::stop);

    connect(&assistant_, &Assistant::loadProgress, progress_, &QProgressBar::setValue);
    connect(&assistant_, &Assistant::loaded, this,
            [this](const QString& device) { enter(State::Ready, tr("Ready on %1").arg(device)); });
    connect(&assistant_, &Assistant::loadFailed, this,
            [this](const QString& message) { enter(State::NoModel, message); });
    connect(&assistant_, &Assistant::reasoning, this, [this](const QString& piece) {
        transcript_->add(Transcript::Voice::Reasoning, piece);
    });
    connect(&assistant_, &Assistant::answer, this,
            [this](const QString& piece) { transcript_->add(Transcript::Voice::Model, piece); });
    connect(&assistant_, &Assistant::replyEnded, this, [this](int reason, uint32_t tokens) {
        enter(State::Ready, describeEnd(reason, tokens));
    });
    connect(&assistant_, &Assistant::replyFailed, this, [this](const QString& message) {
        if (input_->text().isEmpty()) input_->setText(question_);
        enter(State::Ready, message);
    });
}

void ChatWindow::send() {
    if (input_->text().trimmed().isEmpty()) return;
    question_ = input_->text();
    input_->clear();
    input_->setFocus();
    transcript_->endPassage();
    transcript_->add(Transcript::Voice::User, question_);
    enter(State::Replying, tr("Replying"));
    assistant_.ask(question_);
}

void ChatWindow::enter(State state, const QString& status) {
    send_->setEnabled(state == State::Ready);
    stop_->setEnabled(state == State::Loading || state == State::Replying);
    progress_->setVisible(state == State::Loading);
    status_->setText(status);
}
