#pragma once

#include <QLabel>
#include <QLineEdit>
#include <QProgressBar>
#include <QPushButton>

#include "assistant.h"
#include "transcript.h"

class ChatWindow : public QWidget {
public:
    explicit ChatWindow(const QString& modelPath, float temperature = SPARKINFER_UNSET);

private:
    enum class State { Loading, NoModel, Ready, Replying };

    void layOut();
    void listen();
    void send();
    void enter(State state, const QString& status);

    // Qt frees the widgets with the window.
    Transcript* transcript_ = new Transcript;
    QLineEdit* input_ = new QLineEdit;
    QPushButton* send_ = new QPushButton(tr("Send"));
    QPushButton* stop_ = new QPushButton(tr("Stop"));
    QProgressBar* progress_ = new QProgressBar;
    QLabel* status_ = new QLabel;
    QString question_;
    Assistant assistant_;
};
