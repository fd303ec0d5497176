// Wide passes that hold slices of several jobs. The test drives a batcher of its own.
#include <doctest/doctest.h>

#include "runtime/clients.h"

using namespace sparkinfer;

namespace {

using Passes = std::vector<std::pair<uint32_t, size_t>>;  // the rows and the sequences of each

struct PackingEngines : Engines {
    PackingEngines() {
        queued = tiny_engine("qwen35", plain_table, tiny_settings(),
                             [this](std::unique_ptr<exec::Model> inner, const si_model_desc& desc) {
                                 auto face = backend.wrap()(std::move(inner), desc);
                                 model = face.get();
                                 return face;
                             });
    }

    Client& add(size_t tokens) {
        return clients.emplace_back(*queued, random_tokens(tokens, clients.size()), 3);
    }

    // `in_pass` is called in the middle of the first wide pass.
    Passes wide_passes(const std::function<void()>& in_pass = [] {}) {
        backend.after_part = [&, parts = 0]() mutable {
            if (++parts == 5) in_pass();
        };
        PrefixCache prefixes(nullptr);
        backend.packs_prompts = true;
        Batcher batcher(*model, 1);
        Batcher::Jobs jobs;
        for (const Client& client : clients) jobs.emplace_back(client.job, *model, prefixes);
        batcher.admit(jobs);
        while (batcher.step()) {
        }
        CHECK(backend.is_idle());
        Passes passes;
        for (const auto& pass : backend.passes) {
            if (pass.plan == kWidePlan) passes.emplace_back(pass.rows, pass.sequences);
        }
        return passes;
    }

    exec::Model* model = nullptr;
    std::deque<Client> clients;
};

}  // namespace

TEST_CASE_FIXTURE(PackingEngines, "prompts share a wide pass while they fit uncut") {
    for (const size_t tokens : {18, 30, 22, 17, 3}) add(tokens);
    CHECK(wide_passes() == Passes{{40, 2}, {30, 1}, {17, 1}});
    for (Client& client : clients) CHECK(client.wait() == alone(client));
}

TEST_CASE_FIXTURE(PackingEngines, "background prompts share passes only with each other") {
    add(17).background = true;
    add(18);
    add(19).background = true;
    CHECK(wide_passes() == Passes{{18, 1}, {36, 2}});
    for (Client& client : clients) CHECK(client.wait() == alone(client));
}

TEST_CASE_FIXTURE(PackingEngines, "a job that leaves a shared pass has the others start again") {
    Client &leaving = add(17), &staying = add(19);
    SUBCASE("by a cancel") {
        CHECK(wide_passes([&] { leaving.cancel_after = 0; }) == Passes{{36, 2}, {19, 1}});
        CHECK_THROWS_WITH(leaving.wait(), "cancelled");
        CHECK(leaving.sequence->length() == 0);
    }
    SUBCASE("for the background") {
        CHECK(wide_passes([&] { leaving.background = true; }) == Passes{{36, 2}, {19, 1}, {17, 1}});
        CHECK(leaving.wait() == alone(leaving));
    }
    CHECK(staying.wait() == alone(staying));
}
