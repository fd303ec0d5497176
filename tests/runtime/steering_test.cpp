// Bias, masks and log-probabilities on their way through the scheduler.
#include <doctest/doctest.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "runtime/clients.h"
#include "runtime/context.h"
#include "runtime/sampler.h"

using namespace sparkinfer;
using doctest::Contains;

namespace {

template <class Predicate>
std::vector<uint32_t> mask_where(const Predicate& allowed) {
    std::vector<uint32_t> mask(mask_words(kTinyVocabulary));
    for (uint32_t token = 0; token < kTinyVocabulary; ++token) {
        if (allowed(static_cast<int32_t>(token))) mask[token / 32] |= 1U << token % 32;
    }
    return mask;
}

// Each token's remainder by 5 must be the last one's remainder by 3. Every fourth is free.
void steer_by_last_token(Client& client) {
    client.job.steered = true;
    client.mask_after = [](const Tokens& before) {
        if (before.size() % 4 == 3) return std::vector<uint32_t>{};
        const int32_t last = before.empty() ? 0 : before.back();
        return mask_where([&](int32_t token) { return token % 5 == last % 3; });
    };
}

void check_steered(const Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
        if (i % 4 != 3) CHECK(tokens[i] % 5 == (i == 0 ? 0 : tokens[i - 1] % 3));
    }
}

}  // namespace

TEST_CASE_FIXTURE(Engines, "a mask follows every earlier token, with a pass still queued ahead") {
    Client client(*queued, random_tokens(kWideRows, 1), 14);
    steer_by_last_token(client);
    queued->scheduler().submit(client.job);
    check_steered(client.wait());
    REQUIRE(backend.passes.size() == 14);
    for (size_t i = 2; i < backend.passes.size(); ++i) {
        CHECK(backend.passes[i].queued_ahead);
        CHECK(backend.passes[i].has_unseen_token);
    }
}

TEST_CASE_FIXTURE(Engines, "steered, biased and plain jobs share passes and keep their tokens") {
    const std::vector<float> bias =
        checked_bias(Tokens{3, 4}, std::vector{5.F, 4.F}, kTinyVocabulary);
    std::deque<Client> clients;
    for (uint32_t i = 0; i < 6; ++i) {
        Client& client = clients.emplace_back(*queued, random_tokens(1 + 4 * i, i), 9 + i);
        if (i % 2 == 1) steer_by_last_token(client);
        if (i % 3 == 0) client.job.bias = bias;
        client.job.logprobs = i == 2;
    }
    submit_together(*queued, clients);
    for (Client& client : clients) {
        CHECK(client.wait() == alone(client));
        if (client.job.steered) check_steered(client.generated);
    }
    CHECK(std::ranges::any_of(backend.passes, [](const auto& pass) {
        return pass.steered != 0 && pass.steered < pass.outputs;
    }));
}

TEST_CASE_FIXTURE(Engines, "a forced token is fed back like any other") {
    Client forced(*queued, random_tokens(3, 1), 6);
    forced.job.steered = true;
    forced.mask_after = [](const Tokens& before) {
        if (!before.empty()) return std::vector<uint32_t>{};
        return mask_where([](int32_t token) { return token == 77; });
    };
    queued->scheduler().submit(forced.job);
    Tokens prompt = forced.prompt, expected(6, 77);
    prompt.push_back(77);
    Context(plain).generate(prompt, forced.job.sampler, std::span(expected).subspan(1));
    CHECK(forced.wait() == expected);
}

TEST_CASE_FIXTURE(Engines, "a job that cannot be steered fails alone") {
    std::deque<Client> clients;
    Client& failing = clients.emplace_back(*queued, random_tokens(3, 1), 8);
    Client& neighbour = clients.emplace_back(*queued, random_tokens(4, 2), 8);
    steer_by_last_token(neighbour);
    std::function<std::vector<uint32_t>()> third_mask;
    const char* words = "";
    SUBCASE("no token is allowed") {
        third_mask = [] { return mask_where([](int32_t) { return false; }); };
        words = "no token is allowed";
    }
    SUBCASE("the mask is too short") {
        third_mask = [] { return std::vector<uint32_t>{1}; };
        words = "does not fit a vocabulary of 512";
    }
    SUBCASE("the observer throws") {
        third_mask = []() -> std::vector<uint32_t> { fail(SI_INTERNAL, "no mask today"); };
        words = "no mask today";
    }
    failing.job.steered = true;
    failing.mask_after = [&](const Tokens& before) {
        return before.size() == 2 ? third_mask() : std::vector<uint32_t>{};
    };
    submit_together(*queued, clients);
    CHECK_THROWS_WITH(failing.wait(), Contains(words));
    CHECK(failing.generated.size() == 2);
    CHECK(neighbour.wait() == alone(neighbour));
    CHECK(backend.is_idle());
}

TEST_CASE_FIXTURE(Engines, "a device that fails around a mask takes the next job") {
    SUBCASE("at the sampling") {
        backend.steers_until_failure = 2;
    }
    SUBCASE("at the wait before it") {
        backend.waits_until_failure = 2;
    }
    Client first(*queued, random_tokens(3, 1), 8), second(*queued, random_tokens(3, 1), 8);
    steer_by_last_token(first);
    steer_by_last_token(second);
    queued->scheduler().submit(first.job);
    CHECK_THROWS_WITH(first.wait(), Contains("failed"));
    CHECK(backend.is_idle());
    queued->scheduler().submit(second.job);
    CHECK(second.wait() == alone(second));
}

TEST_CASE_FIXTURE(Engines, "log-probabilities are the raw logits', and each job gets its count") {
    std::deque<Client> clients;
    for (const uint32_t top : {0U, 3U, kMostTopLogprobs}) {
        Client& client = clients.emplace_back(*queued, random_tokens(2, top), 4);
        steer_by_last_token(client);
        client.job.logprobs = true;
        client.job.top_logprobs = top;
    }
    submit_together(*queued, clients);
    for (Client& client : clients) {
        const size_t steps = client.wait().size(), top = client.job.top_logprobs;
        REQUIRE(client.top_tokens.size() == steps * top);
        Tokens text = client.prompt;
        text.insert(text.end(), client.generated.begin(), client.generated.end() - 1);
        std::vector<float> all(steps * kTinyVocabulary, NAN);
        Context(plain).eval(text, steps, all);
        for (size_t step = 0; step < steps; ++step) {
            const auto logits = std::span(all).subspan(step * kTinyVocabulary, kTinyVocabulary);
            double sum = 0;
            for (const double logit : logits) sum += std::exp(logit);
            const auto logprob = [&](int32_t token) {
                return doctest::Approx(logits[token] - std::log(sum));
            };
            CHECK(client.logprobs[step] == logprob(client.generated[step]));
            Tokens ranked(kTinyVocabulary);
            std::iota(ranked.begin(), ranked.end(), 0);
            std::ranges::stable_sort(ranked, {}, [&](int32_t token) { return -logits[token]; });
            for (size_t rank = 0; rank < top; ++rank) {
                CHECK(client.top_tokens[step * top + rank] == ranked[rank]);
                CHECK(client.top_logprobs[step * top + rank] == logprob(ranked[rank]));
            }
        }
    }
}

TEST_CASE_FIXTURE(Engines, "a bias lasts for its own job") {
    const Tokens prompt = random_tokens(5, 1);
    Tokens unbiased(6), biased(6), again(6);
    Context context(queued);
    context.generate(prompt, kGreedySampler, unbiased);
    context.reset();
    context.generate(prompt, kGreedySampler, biased,
                     checked_bias(Tokens{9}, std::vector{1000.F}, kTinyVocabulary));
    context.reset();
    context.generate(prompt, kGreedySampler, again);
    CHECK(biased == Tokens(6, 9));
    CHECK(unbiased != biased);
    CHECK(again == unbiased);
}
