#include "chat/event_queue.h"

#include <doctest/doctest.h>

#include "platform/error.h"

using namespace sparkinfer;
using namespace std::chrono_literals;

namespace {

struct OpenQueue {
    OpenQueue() { queue.open({.prompt = 9}); }
    void push_text(const char* text) { queue.push({{.kind = EventKind::kText, .text = text}}, {}); }

    int room_signals = 0;
    EventQueue queue{[this] { ++room_signals; }};
};

}  // namespace

TEST_CASE_FIXTURE(OpenQueue, "a timeout gives the counts so far") {
    const Event event = queue.next(0ms);
    CHECK(event.kind == EventKind::kNone);
    CHECK(event.counts.prompt == 9);
}

TEST_CASE_FIXTURE(OpenQueue, "a full queue signals once when it has room again") {
    for (size_t i = 0; i <= EventQueue::kCapacity; ++i) push_text("x");
    queue.next(0ms);
    CHECK_FALSE(queue.has_room());
    CHECK(room_signals == 0);
    queue.next(0ms);
    CHECK(queue.has_room());
    queue.next(0ms);
    CHECK(room_signals == 1);
}

TEST_CASE_FIXTURE(OpenQueue, "unread progress is replaced") {
    queue.push({{.kind = EventKind::kPromptProgress}}, {.processed = 1});
    queue.push({{.kind = EventKind::kPromptProgress}}, {.processed = 2});
    CHECK(queue.next(0ms).counts.processed == 2);
    CHECK(queue.next(0ms).kind == EventKind::kNone);
}

TEST_CASE_FIXTURE(OpenQueue, "a failure comes after the text before it, and frees the queue") {
    push_text("kept");
    queue.close(EndReason::kNone, false, std::make_exception_ptr(Error(SI_DEVICE, "lost")));
    CHECK_THROWS_AS(queue.open({}), Error);
    CHECK(queue.next(0ms).text == "kept");
    CHECK_THROWS_WITH(queue.next(0ms), "lost");
    CHECK_NOTHROW(queue.open({}));
}

TEST_CASE_FIXTURE(OpenQueue, "cancel drops unread text, and does not reach the next reply") {
    push_text("dropped");
    queue.close(EndReason::kEndOfTurn, false, nullptr);
    queue.cancel();
    CHECK(queue.next(0ms).end_reason == EndReason::kCancelled);
    queue.cancel();
    queue.open({});
    CHECK_FALSE(queue.is_cancelled());
}

TEST_CASE_FIXTURE(OpenQueue, "a wake callback hears of events that came before it") {
    int wakes = 0;
    push_text("early");
    queue.set_wake([&] { ++wakes; });
    CHECK(wakes == 1);
    queue.push({}, {});
    CHECK(wakes == 1);
    push_text("late");
    CHECK(wakes == 2);
    queue.set_wake(nullptr);
    push_text("unheard");
    CHECK(wakes == 2);
}
