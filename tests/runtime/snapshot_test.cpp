// On an asynchronous device, a prompt's checkpoint reaches the host only after the reply.
#include <doctest/doctest.h>

#include <cstring>

#include "runtime/clients.h"

using namespace sparkinfer;

namespace {

constexpr size_t kHistory = 30, kPrompt = kHistory + 3;

Client& with_checkpoint(Client& client) {
    client.job.start = JobStart::kReuse;
    client.job.checkpoint_at = kHistory;
    return client;
}

// The client has finished on the queued engine. The plain one exports its checkpoints at once.
void check_against_plain(const Engines& engines, Client& client) {
    Client expected(*engines.plain, client.prompt, client.job.generate);
    engines.plain->scheduler().submit(with_checkpoint(expected).job);
    CHECK(client.generated == expected.wait());
    const WarmState state = engines.queued->export_state(*client.sequence),
                    plain = engines.plain->export_state(*expected.sequence);
    CHECK((state.image == plain.image));
    REQUIRE(state.checkpoints.size() == 1);
    CHECK(state.checkpoints[0].length == kHistory);
    CHECK(std::memcmp(state.checkpoints[0].state.get(), plain.checkpoints.at(0).state.get(),
                      engines.plain->device_model().image_bytes(exec::kCheckpointState, 0)) == 0);
}

}  // namespace

TEST_CASE("the reply comes before the checkpoint, which has the same bytes") {
    for (const char* model : {"qwen35", "laguna"}) {
        for (const size_t generate : {1, 5}) {
            Engines engines(model);
            Client client(*engines.queued, random_tokens(kPrompt, 1), generate);
            std::vector<size_t> tokens_before_export;
            engines.backend.before_export = [&] {
                tokens_before_export.push_back(client.generated.size());
            };
            engines.queued->scheduler().submit(with_checkpoint(client).job);
            client.wait();
            engines.queued->scheduler().call([&] { engines.backend.before_export = nullptr; });
            CHECK(tokens_before_export == std::vector<size_t>{generate});
            CHECK(engines.backend.passes.at(1).queued_ahead);
            check_against_plain(engines, client);
            client.sequence.reset();
            CHECK(engines.queued->state_bytes() == 0);
        }
    }
}

TEST_CASE_FIXTURE(Engines, "jobs that arrive together each get their own checkpoint") {
    SUBCASE("with snapshots") {}
    SUBCASE("with no room for a snapshot") {
        backend.refuses_to_share = true;
    }
    std::deque<Client> clients;
    for (uint32_t i = 0; i < 3; ++i)
        with_checkpoint(clients.emplace_back(*queued, random_tokens(kPrompt, i), 4));
    submit_together(*queued, clients);
    for (Client& client : clients) client.wait();
    for (Client& client : clients) check_against_plain(*this, client);
}

TEST_CASE_FIXTURE(Engines, "a checkpoint that cannot be copied is reported, and the reply stands") {
    std::string log;
    Settings settings = tiny_settings();
    settings.log = [&](LogLevel, const std::string& message) { log += message; };
    queued = tiny_engine("qwen35", plain_table, settings, backend.wrap());
    backend.before_export = [] { fail(SI_DEVICE, "the copy failed"); };
    Client client(*queued, random_tokens(kPrompt, 1), 4);
    queued->scheduler().submit(with_checkpoint(client).job);
    CHECK(client.wait().size() == 4);
    queued->scheduler().call([&] { backend.before_export = nullptr; });
    CHECK(queued->export_state(*client.sequence).checkpoints.empty());
    CHECK(log.ends_with("the copy failed"));
}

TEST_CASE_FIXTURE(Engines, "a job that fails after its snapshot leaves no checkpoint") {
    backend.waits_until_failure = 0;
    Client client(*queued, random_tokens(kPrompt, 1), 4);
    queued->scheduler().submit(with_checkpoint(client).job);
    CHECK_THROWS_WITH(client.wait(), "the pass failed");
    CHECK(queued->export_state(*client.sequence).checkpoints.empty());
    CHECK(queued->state_bytes() == 0);
}

// Each chat is guaranteed two copies of its recurrent state, and a snapshot would hold a fifth.
TEST_CASE_FIXTURE(Engines, "a snapshot gives way to the memory that chats are guaranteed") {
    Settings settings = tiny_settings();
    settings.chats = 2;
    settings.memory_budget = queued->placement().device_bytes(settings.chats);
    queued = tiny_engine("qwen35", plain_table, settings, backend.wrap());
    REQUIRE(queued->max_rows() == kWideRows);
    std::deque<Client> clients;
    clients.emplace_back(*queued, random_tokens(2, 1), 200);
    with_checkpoint(clients.emplace_back(*queued, random_tokens(kPrompt, 2), 4));
    submit_together(*queued, clients);
    CHECK(clients[0].wait() == alone(clients[0]));
    Client expected(*plain, clients[1].prompt, 4);
    plain->scheduler().submit(with_checkpoint(expected).job);
    CHECK(clients[1].wait() == expected.wait());
}
