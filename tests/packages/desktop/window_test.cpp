#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <QApplication>
#include <QTest>
#include <QTextBlock>

#include "chat_window.h"

namespace {

constexpr int kPatienceMs = 60'000;
constexpr float kGreedy = 0;
const QString kLongTask = "Write a very long story about a lighthouse, in ten chapters.";

// The window as its user meets it: through its widgets, the keyboard and the mouse.
struct Window {
    explicit Window(const QString& model = qEnvironmentVariable("TEST_MODEL"))
        : window(model, kGreedy) {
        window.show();
    }

    void waitUntilReady() const {
        REQUIRE(QTest::qWaitFor([&] { return !stop->isEnabled(); }, kPatienceMs));
    }

    void ask(const QString& question) const {
        waitUntilReady();
        QTest::keyClicks(input, question);
        QTest::keyClick(input, Qt::Key_Return);
    }

    void waitForHeading(const QString& heading) const {
        const auto shown = [&] { return text().split('\n').contains(heading); };
        REQUIRE(QTest::qWaitFor([&] { return shown() || !stop->isEnabled(); }, kPatienceMs));
        REQUIRE_MESSAGE(shown(), text().toStdString(), " ", status->text().toStdString());
    }

    void pressStop() const {
        QTest::mouseClick(stop, Qt::LeftButton);
        waitUntilReady();
    }

    QString text() const { return transcript->toPlainText(); }

    ChatWindow window;
    QTextEdit* transcript = window.findChild<QTextEdit*>();
    QLineEdit* input = window.findChild<QLineEdit*>();
    QPushButton* send = window.findChild<QPushButton*>("send");
    QPushButton* stop = window.findChild<QPushButton*>("stop");
    QProgressBar* progress = window.findChild<QProgressBar*>();
    QLabel* status = window.findChild<QLabel*>();
};

}  // namespace

TEST_CASE_FIXTURE(Window, "loading shows its progress, and then takes questions") {
    CHECK(progress->isVisible());
    CHECK_FALSE(send->isEnabled());
    waitUntilReady();
    CHECK(progress->value() == 100);
    CHECK_FALSE(progress->isVisible());
    CHECK(send->isEnabled());
}

TEST_CASE_FIXTURE(Window, "a reply streams, stops on request, and the chat remembers it") {
    ask("My dog is called Biscuit. " + kLongTask);
    waitForHeading("Model");
    const QString partial = text();
    pressStop();
    CHECK(status->text().toStdString() == "Stopped");

    const QString question = "What is my dog called?";
    ask(question);
    const auto remembered = [&] { return text().section(question, 1).contains("Biscuit"); };
    CHECK_MESSAGE(QTest::qWaitFor(remembered, kPatienceMs), text().toStdString());
    CHECK(text().startsWith(partial));
}

TEST_CASE_FIXTURE(Window, "a reply that runs to its end frees the send button") {
    ask("Say hello.");
    waitUntilReady();
    CHECK(status->text().startsWith("Answered in"));
    CHECK(text().startsWith("You\nSay hello.\nModel\n"));
    CHECK(send->isEnabled());
}

TEST_CASE("reasoning stands under its own heading") {
    const Window thinking(qEnvironmentVariable("TEST_THINKING_MODEL"));
    thinking.ask(kLongTask);
    thinking.waitForHeading("Reasoning");
    CHECK(thinking.text().startsWith("You\n" + kLongTask + "\nReasoning\n"));
}

TEST_CASE("markup stays text, and only reasoning is in italics") {
    Transcript transcript;
    transcript.add(Transcript::Voice::Reasoning, "**hm**");
    transcript.add(Transcript::Voice::Model, "<i>a &amp; ");
    transcript.add(Transcript::Voice::Model, "b</i><img src=x>");
    CHECK(transcript.toPlainText().toStdString() ==
          "Reasoning\n**hm**\nModel\n<i>a &amp; b</i><img src=x>");
    CHECK(transcript.document()->find("hm").charFormat().fontItalic());
    CHECK_FALSE(transcript.document()->find("amp").charFormat().fontItalic());
}

TEST_CASE("a model that does not load is named") {
    const Window missing("/no/<b>such</b>.gguf");
    missing.waitUntilReady();
    CHECK(missing.status->text().contains("<b>such</b>.gguf"));
    CHECK(missing.status->textFormat() == Qt::PlainText);
    CHECK_FALSE(missing.send->isEnabled());
}

TEST_CASE("a load stops at its next report of progress") {
    Assistant assistant(kGreedy);
    QString failure;
    const QObject listener;
    // The loader waits in this connection, so it cannot finish first.
    QObject::connect(&assistant, &Assistant::loadProgress, &assistant, &Assistant::stop,
                     Qt::BlockingQueuedConnection);
    QObject::connect(&assistant, &Assistant::loadFailed, &listener,
                     [&](const QString& message) { failure = message; });
    assistant.load(qEnvironmentVariable("TEST_MODEL"));
    REQUIRE(QTest::qWaitFor([&] { return !failure.isEmpty(); }, kPatienceMs));
    CHECK(failure.contains("cancel"));
}

int main(int argc, char** argv) {
    const QApplication application(argc, argv);
    return doctest::Context(argc, argv).run();
}
