#include <doctest/doctest.h>

#include <cmath>

#include "runtime/clients.h"
#include "runtime/context.h"

using namespace sparkinfer;

TEST_CASE("steps queued ahead give the tokens of feeding each one back by hand") {
    for (const char* model : {"llama", "qwen35moe"}) {
        Engines engines(model);
        const Tokens prompt = random_tokens(5, 1);
        Tokens generated(12);
        Context(engines.queued).generate(prompt, kGreedySampler, generated);

        Context by_hand(engines.plain);
        std::vector<float> logits(kTinyVocabulary, NAN);
        by_hand.eval(prompt, 1, logits);
        for (const int32_t& token : generated) {
            REQUIRE(std::ranges::max_element(logits) - logits.begin() == token);
            by_hand.eval({&token, 1}, 1, logits);
        }
        REQUIRE(engines.backend.passes.size() == generated.size());
        for (size_t i = 1; i < generated.size(); ++i) {
            CHECK(engines.backend.passes[i].queued_ahead);
            CHECK(engines.backend.passes[i].has_unseen_token);
        }
        CHECK(engines.backend.aborts == 0);
    }
}

TEST_CASE_FIXTURE(Engines, "the step queued past a stop is aborted and leaves no trace") {
    Client first(*queued, random_tokens(7, 2), 10);
    const Tokens expected = alone(first);
    first.stop_after = 4;
    queued->scheduler().submit(first.job);
    CHECK(first.wait() == Tokens(expected.begin(), expected.begin() + 4));
    CHECK(backend.aborts == 1);
    CHECK(backend.is_idle());
    CHECK(first.sequence->length() == 7 + 3);

    Client rest(*queued, {expected[3]}, 6);
    rest.job.sequence = first.sequence.get();
    rest.job.sampler = first.job.sampler;
    queued->scheduler().submit(rest.job);
    CHECK(rest.wait() == Tokens(expected.begin() + 4, expected.end()));
}

TEST_CASE_FIXTURE(Engines, "a prompt is chunked, and only wanted rows are outputs") {
    const Tokens prompt = random_tokens(2 * kWideRows + 5, 3);
    std::vector<float> all(prompt.size() * kTinyVocabulary, NAN);
    Context(plain).eval(prompt, prompt.size(), all);
    std::vector<float> last(8 * kTinyVocabulary, NAN);
    Context(queued).eval(prompt, 8, last);
    CHECK(std::equal(last.rbegin(), last.rend(), all.rbegin()));

    std::vector<std::array<uint32_t, 3>> passes;
    for (const auto& pass : backend.passes) passes.push_back({pass.plan, pass.rows, pass.outputs});
    CHECK(passes == decltype(passes){
                        {kWidePlan, kWideRows, 0}, {kWidePlan, kWideRows, 3}, {kNarrowPlan, 5, 5}});
}

TEST_CASE_FIXTURE(Engines, "more jobs than rows share passes, and each gives what it gives alone") {
    std::deque<Client> clients;
    for (uint32_t i = 0; i < 19; ++i) clients.emplace_back(*queued, random_tokens(1 + i, i), 24);
    submit_together(*queued, clients);
    std::vector<Tokens> together;
    for (Client& client : clients) together.push_back(client.wait());
    for (size_t i = 0; i < clients.size(); ++i) CHECK(together[i] == alone(clients[i]));
    CHECK(std::ranges::max(backend.passes, {}, &QueuedBackend::PassRecord::sequences).sequences ==
          SI_RUN_ROWS);
}

TEST_CASE("the largest batch has a row of 64 jobs, and each gives what it gives alone") {
    Engines engines("qwen35", SI_NARROW_ROWS);
    std::deque<Client> clients;
    for (uint32_t i = 0; i < SI_NARROW_ROWS + 3; ++i)
        clients.emplace_back(*engines.queued, random_tokens(1 + i % 2, i), 8);
    submit_together(*engines.queued, clients);
    std::vector<Tokens> together;
    for (Client& client : clients) together.push_back(client.wait());
    for (size_t i = 0; i < clients.size(); ++i) CHECK(together[i] == engines.alone(clients[i]));
    CHECK(std::ranges::max(engines.backend.passes, {}, &QueuedBackend::PassRecord::sequences)
              .sequences == SI_NARROW_ROWS);
}

TEST_CASE_FIXTURE(Engines, "jobs that share a pass get their own logits") {
    std::deque<Client> clients;
    std::array<std::vector<float>, 3> logits;
    for (uint32_t i = 0; i < logits.size(); ++i) {
        Job& job = clients.emplace_back(*queued, random_tokens(4, i), i == 0 ? 1 : 0).job;
        logits[i].assign(size_t{i} * kTinyVocabulary, NAN);
        job.logit_rows = i;
        job.logits = logits[i].data();
    }
    submit_together(*queued, clients);
    for (Client& client : clients) client.wait();
    CHECK(backend.passes.size() == 1);
    for (uint32_t i = 1; i < logits.size(); ++i) {
        std::vector<float> expected(logits[i].size(), NAN);
        Context(plain).eval(clients[i].prompt, i, expected);
        CHECK(logits[i] == expected);
    }
}

TEST_CASE_FIXTURE(Engines, "cancelling one job leaves its neighbour alone") {
    std::deque<Client> clients;
    clients.emplace_back(*queued, random_tokens(3, 7), 12).cancel_after = 3;
    clients.emplace_back(*queued, random_tokens(4, 8), 12);
    submit_together(*queued, clients);
    CHECK_THROWS_WITH(clients[0].wait(), "cancelled");
    CHECK(clients[0].generated.size() == 3);
    CHECK(clients[1].wait() == alone(clients[1]));
    CHECK(backend.is_idle());
}

TEST_CASE_FIXTURE(Engines, "a failed pass gives its words, and the next call works") {
    const char* words = "the launch failed";
    SUBCASE("at its launch") {
        backend.runs_until_failure = 3;
    }
    SUBCASE("at its wait") {
        backend.waits_until_failure = 3;
        words = "the pass failed";
    }
    const Tokens prompt = random_tokens(6, 9);
    Tokens expected(8), generated(8);
    Context(plain).generate(prompt, kGreedySampler, expected);

    Context context(queued);
    CHECK_THROWS_WITH(context.generate(prompt, kGreedySampler, generated), words);
    CHECK(context.length() == 0);
    CHECK(backend.is_idle());
    context.generate(prompt, kGreedySampler, generated);
    CHECK(generated == expected);
}
