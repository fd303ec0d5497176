#include "transcript.h"

#include <QScrollBar>

namespace {

constexpr int kMargin = 12;

QString headingOf(Transcript::Voice voice) {
    switch (voice) {
        case Transcript::Voice::User: return QObject::tr("You");
        case Transcript::Voice::Reasoning: return QObject::tr("Reasoning");
        case Transcript::Voice::Model: break;
    }
    return QObject::tr("Model");
}

}  // namespace

Transcript::Transcript() {
    setReadOnly(true);
    setUndoRedoEnabled(false);
    document()->setDocumentMargin(kMargin);
}

void Transcript::add(Voice voice, const QString& piece) {
    QScrollBar& scroll = *verticalScrollBar();
    const bool follow = voice == Voice::User || scroll.value() == scroll.maximum();

    QTextBlockFormat paragraph;
    QTextCharFormat body;
    if (voice == Voice::Reasoning) {
        paragraph.setLeftMargin(kMargin);
        body.setFontItalic(true);
        body.setForeground(palette().placeholderText());
    }
    QTextCursor cursor(document());
    cursor.movePosition(QTextCursor::End);
    if (voice != voice_) {
        QTextBlockFormat spaced = paragraph;
        spaced.setTopMargin(kMargin);
        QTextCharFormat heading = body;
        heading.setFontWeight(QFont::Bold);
        if (!document()->isEmpty()) cursor.insertBlock(spaced);
        cursor.insertText(headingOf(voice), heading);
        cursor.insertBlock(paragraph);
        voice_ = voice;
    }
    cursor.insertText(piece, body);
    if (follow) scroll.setValue(scroll.maximum());
}
