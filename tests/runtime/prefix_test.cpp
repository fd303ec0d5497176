// Jobs that start alike, on a hybrid model behind the queued backend.
#include <doctest/doctest.h>

#include "runtime/clients.h"

using namespace sparkinfer;

namespace {

constexpr size_t kPrefix = 70, kOwn = 5;

struct SharingEngines : Engines {
    Client& add(uint32_t prefix_seed = 1) {
        Tokens prompt = random_tokens(kPrefix, prefix_seed);
        const Tokens own = random_tokens(kOwn, 100 + clients.size());
        prompt.insert(prompt.end(), own.begin(), own.end());
        Client& client = clients.emplace_back(*queued, prompt, 1);
        client.job.start = JobStart::kReuse;
        client.job.prefix_tokens = kPrefix;
        return client;
    }
    size_t reused_by(Client& client) {
        queued->scheduler().submit(client.job);
        CHECK(client.wait() == alone(client));
        return client.reused;
    }

    std::deque<Client> clients;
};

}  // namespace

TEST_CASE_FIXTURE(SharingEngines, "jobs that arrive together compute their prefix once") {
    for (int i = 0; i < 5; ++i) add();
    submit_together(*queued, clients);
    for (Client& client : clients) CHECK(client.wait() == alone(client));
    size_t rows = 0;
    for (const auto& pass : backend.passes) rows += pass.rows;
    CHECK(rows == kPrefix + clients.size() * kOwn);
}

TEST_CASE_FIXTURE(SharingEngines, "a job takes over a prefix whose maker has failed") {
    add();
    add();
    backend.parts_until_failure = 5;
    submit_together(*queued, clients);
    CHECK_THROWS_WITH(clients[0].wait(), "the part failed");
    CHECK(clients[1].wait() == alone(clients[1]));
    CHECK(reused_by(add()) == kPrefix);
}

TEST_CASE_FIXTURE(SharingEngines, "a job that starts afresh neither takes nor leaves a prefix") {
    const auto afresh = [&]() -> Client& {
        Client& client = add();
        client.job.start = JobStart::kAfresh;
        return client;
    };
    CHECK(reused_by(afresh()) == 0);
    CHECK(reused_by(add()) == 0);
    CHECK(reused_by(afresh()) == 0);
    CHECK(reused_by(add()) == kPrefix);
}

TEST_CASE_FIXTURE(SharingEngines, "the prefix that was used longest ago gives way to a ninth") {
    for (uint32_t seed = 1; seed <= 8; ++seed) CHECK(reused_by(add(seed)) == 0);
    CHECK(reused_by(add(1)) == kPrefix);
    CHECK(reused_by(add(9)) == 0);
    CHECK(reused_by(add(1)) == kPrefix);
    CHECK(reused_by(add(2)) == 0);
}
