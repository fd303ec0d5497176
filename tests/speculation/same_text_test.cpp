// Whatever is drafted, the tokens and the state are those of plain decode.
#include <cmath>

#include "speculation/fixtures.h"

namespace sparkinfer {
namespace {

std::vector<Pairing> pairings() {
    return {{"llama", "ngram"},         {"kimi-k3", "ngram"},  {"laguna", "ngram"},
            {"qwen35moe-mtp", "mtp"},   {"qwen35", "sidecar"}, {"qwen35", "llama"},
            {"llama", "qwen35"},        {"qwen35", "dflash"},  {"qwen35", "dspark"},
            {"laguna", "laguna-dflash"}};
}

// Among so few tokens lookup always finds a match, and random weights are sometimes right.
constexpr int32_t kFewTokens = 3;

std::vector<float> few_tokens_bias() {
    std::vector<float> bias(kTinyVocabulary, -INFINITY);
    std::fill_n(bias.begin(), kFewTokens, 0.0F);
    return bias;
}

Tokens few_tokens_prompt(size_t count) {
    Tokens tokens = {0, 0, 1, 0, 2, 1, 1, 2, 2, 0};  // has every pair
    for (const int32_t token : random_tokens(count - tokens.size(), 1)) {
        tokens.push_back(token % kFewTokens);
    }
    return tokens;
}

// The same jobs on a sequence with a drafter and on one without.
struct Twins {
    Twins(const TestDevice& device, const Pairing& pairing, uint32_t width,
          const Settings& settings = test_settings())
        : plain(device.load_plain(pairing, settings)),
          drafting(device.load(pairing, width, settings)) {}

    // `right` scripts how many drafts of each round are. Adds to the counts.
    Tokens run(const Tokens& prompt, size_t generate, const std::function<void(Client&)>& adjust,
               std::optional<size_t> right = {}) {
        Client expected = plain.client(prompt, generate),
               actual = drafting.client(prompt, generate);
        for (Client* client : {&expected, &actual}) {
            client->job.bias = bias;
            client->job.sampler = sampler;
            if (adjust) adjust(*client);
        }
        plain.run(expected);
        if (right) script_drafts(actual, expected.generated, [&](size_t) { return *right; });
        REQUIRE(drafting.run(actual) == expected.generated);
        CHECK(actual.logprobs == expected.logprobs);
        CHECK(actual.top_tokens == expected.top_tokens);
        CHECK(actual.top_logprobs == expected.top_logprobs);
        const bool same_state = drafting.state().image == plain.state().image;
        REQUIRE(same_state);
        drafted += actual.drafted;
        accepted += actual.accepted;
        return expected.generated;
    }

    // One round, whose first `right` drafts are.
    void round(size_t right) {
        const size_t before = accepted;
        run({1}, right + 2, {}, right);
        CHECK(accepted - before == right);
    }

    Talker plain, drafting;
    std::vector<float> bias = few_tokens_bias();
    si_sampler sampler = test_sampler(true);
    size_t drafted = 0, accepted = 0;
};

// Another two of the few tokens after each token, and no mask after every fifth.
std::vector<uint32_t> changing_mask(const Tokens& so_far) {
    if (so_far.size() % 5 == 4) return {};
    std::vector<uint32_t> mask(mask_words(kTinyVocabulary));
    mask[0] = ~(1U << (so_far.size() + (so_far.empty() ? 0 : so_far.back())) % kFewTokens);
    return mask;
}

void steer(Client& client) {
    client.job.steered = true;
    client.mask_after = changing_mask;
    client.job.logprobs = true;
    client.job.top_logprobs = 3;
}

void check_together(const Pairing& pairing, uint32_t width, size_t chats, size_t generate) {
    INFO(pairing.target, " with ", pairing.drafter, " at width ", width);
    const TestDevice device;
    const std::vector<float> bias = few_tokens_bias();
    const auto plain = device.load_plain(pairing), drafting = device.load(pairing, width);
    std::deque<Client> alone, together;
    for (size_t i = 0; i < chats; ++i) {
        for (const auto& [engine, clients] : {std::pair(plain, &alone), {drafting, &together}}) {
            Client& client = clients->emplace_back(
                *engine, few_tokens_prompt(10 + i % 5 * (i % 5) * 4), generate - i);
            client.job.bias = bias;
            if (i % 2 == 1) steer(client);
        }
        plain->scheduler().submit(alone.back().job);
        alone.back().wait();
    }
    submit_together(*drafting, together);
    for (size_t i = 0; i < chats; ++i) {
        CHECK(together[i].wait() == alone[i].generated);
        CHECK(together[i].logprobs == alone[i].logprobs);
        CHECK((width == 0 || together[i].drafted > 0));
    }
}

}  // namespace

TEST_CASE("every drafter gives plain decode's tokens, greedy, sampled and steered") {
    const TestDevice device;
    for (const Pairing& pairing : pairings()) {
        INFO(pairing.target, " with ", pairing.drafter);
        Twins twins(device, pairing, 4);
        twins.run(few_tokens_prompt(63), 30, {});
        twins.run({2, 1}, 30, steer);
        twins.sampler = test_sampler(false);
        twins.run({0}, 30, {});
        CHECK(twins.accepted > 0);
        CHECK(twins.accepted < twins.drafted);
        twins.bias.clear();
        twins.run({5}, 10, {});
    }
}

TEST_CASE("every accepted length leaves plain decode's state, across a window's edge") {
    const TestDevice device;
    for (const Pairing& pairing : pairings()) {
        INFO(pairing.target, " with ", pairing.drafter);
        const bool is_block =
            pairing.drafter.find("dflash") != std::string::npos || pairing.drafter == "dspark";
        const uint32_t width = is_block ? 8 : SI_RUN_ROWS;
        Twins twins(device, pairing, width);
        twins.run(few_tokens_prompt(12), 1, {});
        for (size_t right = 0; right < width; ++right) twins.round(right);
        CHECK(twins.drafted == width * (width - 1));
    }
}

TEST_CASE("rounds narrow at the context's end") {
    const TestDevice device;
    Settings settings = test_settings();
    settings.context_length = 48;
    for (const Pairing& pairing : pairings()) {
        Twins twins(device, pairing, 4, settings);
        for (size_t right = 0; right < 4; ++right) {
            INFO(pairing.target, " with ", pairing.drafter, ", accepting ", right);
            twins.run(
                few_tokens_prompt(41), 8,
                [](Client& client) { client.job.start = JobStart::kAfresh; }, right);
            CHECK(twins.drafting.sequence().length() == 48);
        }
    }
}

TEST_CASE("a reply that ends among accepted drafts keeps none of the rest") {
    const TestDevice device;
    Twins twins(device, {"qwen35", "qwen35"}, 6);
    twins.run(few_tokens_prompt(12), 1, {});
    for (size_t last = 1; last < 9; ++last) {
        twins.run({1}, 20, [&](Client& client) { client.stop_after = last; });
    }
    CHECK(twins.accepted > 20);

    Client cancelled = twins.drafting.client({1}, 40);
    cancelled.cancel_after = 3;
    CHECK_THROWS_WITH(twins.drafting.run(cancelled), "cancelled");
    Client as_many = twins.plain.client({1}, cancelled.generated.size());
    CHECK(twins.plain.run(as_many) == cancelled.generated);
    twins.run({2}, 8, {});
}

TEST_CASE("edits, forks and states from elsewhere change nothing") {
    const TestDevice device;
    for (const Pairing& pairing : pairings()) {
        INFO(pairing.target, " with ", pairing.drafter);
        Twins twins(device, pairing, 3);
        Tokens prompt = few_tokens_prompt(20);
        const auto turn = [&](size_t kept, size_t added) {
            prompt.resize(kept);
            prompt.resize(kept + added, static_cast<int32_t>(kept) % kFewTokens);
            const size_t before = twins.drafted;
            const Tokens reply = twins.run(prompt, 9, [&](Client& client) {
                client.job.start = JobStart::kReuse;
                client.job.checkpoint_at = prompt.size() - 2;
            });
            CHECK(twins.drafted > before);
            prompt.insert(prompt.end(), reply.begin(), reply.end());
        };
        turn(20, 5);
        turn(prompt.size(), 20);
        turn(53, 6);
        Talker fork(twins.drafting.engine());
        fork.share(twins.drafting);
        twins.drafting.share(fork);
        turn(58, 4);
        twins.drafting.take(twins.plain.state());
        // With other checkpoints it would cut later prompts into other passes, which round apart.
        twins.plain.take(twins.plain.state());
        turn(prompt.size(), 3);
        turn(24, 4);
        turn(11, 4);
    }
}

TEST_CASE("chats that draft together give the tokens that they give alone") {
    for (const Pairing& pairing : {Pairing{"qwen35moe-mtp", "mtp"},
                                   {"qwen35", "dspark"},
                                   {"llama", "qwen35"},
                                   {"laguna", "ngram"}}) {
        for (const uint32_t width : {0U, 5U}) check_together(pairing, width, 5, 24);
        // Their rounds fill the largest batch.
        check_together(pairing, 5, 14, 24);
    }
}

TEST_CASE("briefly: chats that draft together") {
    check_together({"least-mtp", "least-mtp"}, 3, 2, 5);
}

TEST_CASE("briefly: rounds of MTP") {
    const TestDevice device;
    Twins twins(device, {"least-mtp", "mtp"}, 3);
    twins.run(few_tokens_prompt(17), 4, steer);
    for (size_t right = 0; right < 3; ++right) twins.round(right);
}

}  // namespace sparkinfer
