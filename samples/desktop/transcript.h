#pragma once

#include <QTextEdit>
#include <optional>

// Shows the conversation. Whatever the user or the model writes stays plain text.
class Transcript : public QTextEdit {
public:
    enum class Voice { User, Reasoning, Model };

    Transcript();

    // Continues the last passage, or starts one under a heading if the voice has changed.
    void add(Voice voice, const QString& piece);
    void endPassage() { voice_.reset(); }

private:
    std::optional<Voice> voice_;
};
