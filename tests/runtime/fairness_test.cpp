// A prompt's wide passes pause for other jobs. The scheduler's clock counts work here: a part of a
// wide pass takes one tick, and a narrow pass takes kNarrowTicks.
#include <doctest/doctest.h>

#include <cmath>
#include <cstring>

#include "runtime/clients.h"
#include "runtime/context.h"

using namespace sparkinfer;

namespace {

constexpr int64_t kNarrowTicks = 3;

struct CountedEngines : Engines {
    CountedEngines() : Engines("qwen35moe") {
        queued->scheduler().set_clock([this] {
            const int64_t narrow = std::ranges::count(backend.work, 'n');
            const int64_t ticks = std::ssize(backend.work) + narrow * (kNarrowTicks - 1);
            return std::chrono::steady_clock::time_point(std::chrono::milliseconds(ticks));
        });
    }

    // Runs `action` on the scheduler's thread, in the middle of the first wide pass.
    void when_paused(std::function<void()> action) {
        backend.after_part = [action = std::move(action), parts = 0]() mutable {
            if (++parts == 10) action();
        };
    }
};

size_t longest_run(const std::string& work, char letter) {
    size_t length = 0;
    while (work.find(std::string(length + 1, letter)) != std::string::npos) ++length;
    return length;
}

}  // namespace

TEST_CASE_FIXTURE(CountedEngines, "a lone prompt never waits for the device between its parts") {
    Client client(*queued, random_tokens(2 * kWideRows, 1), 1);
    queued->scheduler().submit(client.job);
    client.wait();
    CHECK(backend.work.size() > 20);
    CHECK(backend.work == std::string(backend.work.size(), 'w'));
}

TEST_CASE_FIXTURE(CountedEngines,
                  "a prompt and decoding jobs share the time, and keep their bits") {
    const Tokens text = random_tokens(2 * kWideRows, 1);
    std::vector<float> expected(text.size() * kTinyVocabulary, NAN), logits = expected;
    Context(plain).eval(text, text.size(), expected);

    std::deque<Client> clients;
    Job& prompt = clients.emplace_back(*queued, text, 0).job;
    prompt.logit_rows = text.size();
    prompt.logits = logits.data();
    clients.emplace_back(*queued, random_tokens(1, 2), 90);
    clients.emplace_back(*queued, random_tokens(2, 3), 90);
    submit_together(*queued, clients);
    clients[0].wait();
    for (const size_t i : {1, 2}) CHECK(clients[i].wait() == alone(clients[i]));
    CHECK(std::memcmp(logits.data(), expected.data(), logits.size() * sizeof(float)) == 0);

    REQUIRE(backend.work.find('w') == std::string::npos);
    const std::string shared = backend.work.substr(0, backend.work.rfind('W') + 1);
    const int64_t parts = std::ranges::count(shared, 'W'), passes = std::ranges::count(shared, 'n');
    CHECK(parts > 20);
    CHECK(std::abs(parts - passes * kNarrowTicks) <= kNarrowTicks);
    CHECK(longest_run(shared, 'W') <= kNarrowTicks);
}

TEST_CASE_FIXTURE(CountedEngines, "a job that arrives in the middle of a pass is served in it") {
    Client prompt(*queued, random_tokens(kWideRows, 1), 5), late(*queued, random_tokens(2, 2), 2);
    when_paused([&] { queued->scheduler().submit(late.job); });
    queued->scheduler().submit(prompt.job);
    CHECK(prompt.wait() == alone(prompt));
    CHECK(late.wait() == alone(late));
    CHECK(backend.work.starts_with(std::string(10, 'w') + "nWWWnw"));
}

TEST_CASE_FIXTURE(CountedEngines, "prompts take turns, each with the passes that it has alone") {
    std::deque<Client> clients;
    clients.emplace_back(*queued, random_tokens(3 * kWideRows, 1), 1);
    clients.emplace_back(*queued, random_tokens(kWideRows + 17, 2), 1);
    submit_together(*queued, clients);
    for (Client& client : clients) CHECK(client.wait() == alone(client));
    std::vector<uint32_t> rows;
    for (const auto& pass : backend.passes) rows.push_back(pass.rows);
    CHECK(rows == std::vector<uint32_t>{kWideRows, kWideRows, kWideRows, 17, kWideRows});
}

TEST_CASE_FIXTURE(CountedEngines, "a prompt that ends while paused leaves the others alone") {
    Client decoder(*queued, random_tokens(2, 1), 30);
    Client prompt(*queued, random_tokens(kWideRows, 2), 1);
    const char* words = "cancelled";
    SUBCASE("by a cancel") {
        when_paused([&] { prompt.cancel_after = 0; });
    }
    SUBCASE("by a failure") {
        backend.parts_until_failure = 10;
        words = "the part failed";
    }
    queued->scheduler().call([&] {
        queued->scheduler().submit(decoder.job);
        queued->scheduler().submit(prompt.job);
    });
    CHECK_THROWS_WITH(prompt.wait(), words);
    CHECK(prompt.sequence->length() == 0);
    prompt.sequence.reset();
    CHECK(decoder.wait() == alone(decoder));
    CHECK(std::ranges::count(backend.work, 'W') == 10);
    CHECK(backend.is_idle());

    Client next(*queued, prompt.prompt, 3);
    queued->scheduler().submit(next.job);
    CHECK(next.wait() == alone(next));
}

TEST_CASE_FIXTURE(Engines, "contexts open, close and profile beside prompts on many threads") {
    constexpr uint32_t kThreads = 6;
    const auto reply = [](const std::shared_ptr<Engine>& engine, uint32_t index) {
        Tokens all, generated(6);
        for (const uint32_t length : {2 + index, kWideRows + 9 * index}) {
            Context context(engine);
            if (index % 3 == 0) context.profile(random_tokens(20, index));
            context.generate(random_tokens(length, index), kGreedySampler, generated);
            all.insert(all.end(), generated.begin(), generated.end());
        }
        return all;
    };
    std::vector<Tokens> expected(kThreads);
    for (uint32_t i = 0; i < kThreads; ++i) expected[i] = reply(plain, i);
    std::vector<std::future<Tokens>> together(kThreads);
    for (uint32_t i = 0; i < kThreads; ++i) {
        together[i] = std::async(std::launch::async, reply, plain, i);
    }
    for (uint32_t i = 0; i < kThreads; ++i) CHECK(together[i].get() == expected[i]);
}

TEST_CASE_FIXTURE(CountedEngines, "a background job takes only time that no other job wants") {
    size_t prompt = 0;
    SUBCASE("its wide pass waits for a short prompt") {
        prompt = 3;
    }
    SUBCASE("its wide pass starts again after a long prompt") {
        prompt = 30;
    }
    Client behind(*queued, random_tokens(kWideRows, 1), 4),
        urgent(*queued, random_tokens(prompt, 2), 6);
    behind.background = true;
    when_paused([&] { queued->scheduler().submit(urgent.job); });
    queued->scheduler().submit(behind.job);
    CHECK(urgent.wait() == alone(urgent));
    CHECK(behind.wait() == alone(behind));
    std::vector<size_t> rows, expected = {kWideRows, prompt, 1, 1, 1, 1, 1, 1, 1, 1};
    if (prompt > SI_RUN_ROWS) expected.insert(expected.end() - 3, kWideRows);
    for (const auto& pass : backend.passes) rows.push_back(pass.rows);
    CHECK(rows == expected);
    if (prompt <= SI_RUN_ROWS) CHECK(backend.work.starts_with(std::string(10, 'w') + "nnnnnnw"));
}
