// A faulty drafter only lowers acceptance, so these check the drafts themselves.
#include <map>

#include "common/backend_table.h"
#include "runtime/drafting/ngram_drafter.h"
#include "speculation/fixtures.h"

namespace sparkinfer {
namespace {

// Notes the drafts of each round, by their anchor's position.
class Witness : public TestDevice {
public:
    Witness() {
        instance_ = this;
        table.describe = [](si_model* model, const si_frame* frame, si_error* error) {
            if (frame->row_tokens != 0 && frame->tokens != nullptr) {
                instance_->tokens_ = pointer_to<int32_t>(frame->row_tokens);
                instance_->runs_.assign(frame->runs, frame->runs + frame->run_count);
            }
            return instance_->device.table->describe(model, frame, error);
        };
        table.wait = [](si_model* model, uint64_t ticket, si_error* error) {
            const si_status status = instance_->device.table->wait(model, ticket, error);
            instance_->note_drafts();
            return status;
        };
    }

    std::map<uint32_t, Tokens> drafts;

private:
    void note_drafts() {
        for (const si_run& run : std::exchange(runs_, {})) {
            for (uint32_t i = 1; i < run.rows; ++i)
                drafts[run.position].push_back(tokens_[run.first_row + i]);
        }
    }

    static inline Witness* instance_ = nullptr;
    std::vector<si_run> runs_;
    const int32_t* tokens_ = nullptr;
};

exec::Executor& executor_of(const exec::Model& model) {
    return const_cast<exec::Executor&>(dynamic_cast<const exec::Executor&>(model));
}

// Feeds a drafter as docs/models.md says, with every hidden state passing through the host.
class HandFed {
public:
    HandFed(const std::shared_ptr<Engine>& engine, const si_sampler& sampler)
        : engine_(*engine),
          drafter_(executor_of(*engine->drafting().model())),
          description_(*engine->drafting().tapping()),
          sampler_(sampler),
          target_(engine),
          state_(drafter_.create_sequence()),
          fed_(is_mtp() ? description_.tap_width() : 0) {}

    void append(std::span<const int32_t> tokens) {
        const uint32_t plan = plan_for(tokens.size());
        engine_.profile(std::array{&target_.sequence()}, tokens);
        const std::vector<float> taps = read(executor_of(engine_.device_model()), plan,
                                             engine_.placement().plan(plan).tap, tokens.size());
        fed_.insert(fed_.end(), taps.begin(), taps.end());
        run(kFirstContextPlan + plan, tokens, 0, fed_);
        state_->commit(tokens.size());
        fed_.erase(fed_.begin(), fed_.begin() + std::ssize(taps));
    }

    Tokens draft(int32_t anchor, uint32_t count) {
        Tokens drafts;
        if (!is_mtp()) {
            Tokens block(description_.block_rows(count), description_.mask_token);
            block[0] = anchor;
            drafts = run(kDraftPlan, block, block.size(), {});
            state_->commit(0);
            drafts.resize(count);
            return drafts;
        }
        const uint32_t length = state_->length();
        for (std::vector<float> hidden = fed_; drafts.size() < count;) {
            anchor = drafts.emplace_back(run(kDraftPlan, {&anchor, 1}, 1, hidden)[0]);
            state_->commit(1);
            hidden = read(drafter_, kDraftPlan, plans()[kDraftPlan].tap, 1);
        }
        state_->rewind(length);
        return drafts;
    }

private:
    [[nodiscard]] bool is_mtp() const { return description_.kind == DrafterKind::kMtp; }
    [[nodiscard]] const std::vector<Plan>& plans() const {
        return engine_.placement().drafter().plans;
    }

    [[nodiscard]] std::vector<float> read(exec::Executor& model, uint32_t plan, int32_t value,
                                          size_t rows) const {
        std::vector<float> values(rows * description_.tap_width());
        model.read_value(plan, value, rows, values.data());
        return values;
    }

    Tokens run(uint32_t plan, std::span<const int32_t> tokens, size_t outputs,
               const std::vector<float>& input) {
        const auto count = static_cast<uint32_t>(tokens.size());
        if (!input.empty()) {
            drafter_.write_value(plan, plans()[plan].input, count, input.data());
        }
        std::vector<exec::Row> rows;
        std::vector<exec::Output> wanted;
        for (uint32_t i = 0; i < count; ++i) {
            rows.push_back({state_.get(), state_->length() + i, tokens[i]});
            if (i < outputs) wanted.push_back({i, sampler_});
        }
        Tokens sampled(outputs, -1);
        drafter_.run({plan, rows, wanted, sampled.data()});
        drafter_.wait();
        return sampled;
    }

    Engine& engine_;
    exec::Executor& drafter_;
    const DrafterDescription& description_;
    si_sampler sampler_;
    Talker target_;
    std::unique_ptr<exec::Sequence> state_;
    std::vector<float> fed_;  // what the next rows are
};

void check_against_hand_fed(const Pairing& pairing, size_t prompt_length, size_t generate) {
    INFO(pairing.target, " with ", pairing.drafter);
    constexpr uint32_t kDrafts = 3;
    Witness device;
    const auto engine = device.load(pairing, kDrafts + 1);
    const Tokens prompt = random_tokens(prompt_length, 3);
    Talker talker(engine), plain(device.load_plain(pairing));
    Client expected = plain.client(prompt, generate), client = talker.client(prompt, generate);
    expected.job.sampler = client.job.sampler = test_sampler(true);
    const Tokens& text = plain.run(expected);
    // Every other round keeps the drafter's own drafts, and the rest are accepted in part.
    script_drafts(client, text, [](size_t done) { return done % (kDrafts + 1); });
    std::vector<uint32_t> own;
    client.revise = [&, scripted = client.revise, turn = 0](std::span<int32_t> drafts) mutable {
        if (turn++ % 2 == 1) return scripted(drafts);
        own.push_back(prompt.size() + client.generated.size() - 1);
    };
    talker.run(client);
    REQUIRE(own.size() > 1);

    client.job.sampler.reply_start = prompt.size();
    HandFed fed(engine, client.job.sampler);
    for (size_t first = 0; first < prompt.size(); first += kWideRows) {
        fed.append(
            std::span(prompt).subspan(first, std::min<size_t>(kWideRows, prompt.size() - first)));
    }
    for (size_t i = 0; i < text.size(); ++i) {
        const auto position = static_cast<uint32_t>(prompt.size() + i);
        if (std::ranges::count(own, position) != 0) {
            CHECK(device.drafts.at(position) == fed.draft(text[i], kDrafts));
        }
        fed.append({&text[i], 1});
    }
}

Tokens look_up(const Tokens& tokens, size_t count) {
    Tokens drafts(count);
    drafts.resize(NgramDrafter().draft(tokens, 0, drafts));
    return drafts;
}

}  // namespace

TEST_CASE("a model that drafts for itself is always accepted") {
    const TestDevice device;
    for (const char* model : {"llama", "qwen35moe", "laguna"}) {
        Talker talker(device.load({model, model}, 5));
        Tokens prompt = random_tokens(20, 1);
        for (const bool draws : {false, true, true}) {
            INFO(model, " after ", prompt.size(), " tokens");
            Client client = talker.client(prompt, 1 + 4 * 5);
            client.job.sampler = test_sampler(draws);
            client.job.start = JobStart::kReuse;
            client.job.checkpoint_at = prompt.size() - 3;
            talker.run(client);
            CHECK(client.drafted == 4 * 4);
            CHECK(client.accepted == client.drafted);
            prompt.resize(prompt.size() + 30, 9);
        }
    }
}

TEST_CASE("a drafter gets the hidden states of the right positions") {
    for (const Pairing& pairing : {Pairing{"qwen35moe-mtp", "mtp"},
                                   {"qwen35", "dflash"},
                                   {"qwen35", "dspark"},
                                   {"laguna", "laguna-dflash"}}) {
        check_against_hand_fed(pairing, 2 * kWideRows + 16, 50);
        check_against_hand_fed(pairing, 7, 8);
    }
}

TEST_CASE("briefly: a drafter's hidden states") {
    check_against_hand_fed({"least-mtp", "mtp"}, 17, 7);
    check_against_hand_fed({"least-mtp", "least-dspark"}, 17, 7);
}

TEST_CASE("a chat's drafts do not depend on another chat in its rounds") {
    Witness device;
    const auto engine = device.load({"qwen35moe-mtp", "mtp"}, 4);
    const auto drafts_beside = [&](bool other) {
        device.drafts.clear();
        std::deque<Client> clients;
        if (other) clients.emplace_back(*engine, random_tokens(3, 1), 8);
        clients.emplace_back(*engine, random_tokens(13, 2), 6);
        submit_together(*engine, clients);
        for (Client& client : clients) client.wait();
        std::erase_if(device.drafts, [](const auto& round) { return round.first < 13; });
        return device.drafts;
    };
    const auto alone = drafts_beside(false);
    CHECK(alone.size() > 1);
    CHECK(drafts_beside(true) == alone);
}

TEST_CASE("a drafter that starts after a saved state has the target's noise") {
    Witness device;
    Talker talker(device.load({"qwen35moe-mtp", "mtp"}, 4));
    Client first = talker.client(random_tokens(30, 1), 1);
    talker.run(first);
    talker.take(talker.state());
    // At such a temperature the noise alone decides, for the drafter as for the target.
    Client client = talker.client({1}, 1 + 3 * 4);
    client.job.sampler.temperature = 1e6;
    talker.run(client);
    CHECK(client.accepted == 3 * 3);
}

TEST_CASE("a fork drafts as the original does") {
    for (const Pairing& pairing : {Pairing{"qwen35", "dflash"}, {"llama", "qwen35"}}) {
        Witness device;
        const auto engine = device.load(pairing, 4);
        Talker original(engine), fork(engine);
        Tokens prompt = random_tokens(30, 1);
        const auto turn = [&](Talker& talker) {
            device.drafts.clear();
            Client client = talker.client(prompt, 8);
            client.job.start = JobStart::kReuse;
            client.job.checkpoint_at = prompt.size() - 2;
            talker.run(client);
            return device.drafts;
        };
        turn(original);
        fork.share(original);
        prompt.resize(35, 4);
        const auto drafts = turn(original);
        CHECK(drafts.size() > 1);
        CHECK(turn(fork) == drafts);
    }
}

TEST_CASE("lookup follows the longest match, and the latest of equals") {
    CHECK(look_up({1, 2, 3, 4}, 3).empty());
    CHECK(look_up({1, 2, 3, 2}, 3).empty());
    CHECK(look_up({7, 1, 2, 3, 4, 8, 1, 2, 5, 7, 1, 2}, 2) == Tokens{3, 4});
    CHECK(look_up({1, 2, 3, 1, 2, 4, 9, 1, 2}, 2) == Tokens{4, 9});
    CHECK(look_up({5, 6, 7, 5, 6}, 7) == Tokens{7, 5, 6, 7, 5, 6, 7});
}

TEST_CASE("lookup forgets the tokens that a sequence has lost") {
    NgramDrafter drafter;
    CHECK(drafter.outlook(Tokens{1, 2, 3, 1, 2}).count == kMostDrafts);
    drafter.resume_at(1);
    CHECK(drafter.outlook(Tokens{1, 5, 3, 1, 2, 3}).count == 0);
}

TEST_CASE("the memory plan counts the drafter, but not the weights that it borrows") {
    TestDevice device;
    device.table.traits.batch_rows = SI_RUN_ROWS;  // as a drafter has
    const auto plain = device.load_plain({"llama", ""}), twice = device.load({"llama", "llama"}, 0);
    CHECK(twice->placement().device_bytes(3) ==
          2 * plain->placement().device_bytes(3) - device.device.driver_bytes);
    Settings tight = test_settings();
    tight.offload = false;
    tight.memory_budget = plain->placement().device_bytes(1);
    CHECK_THROWS_WITH(static_cast<void>(device.load({"llama", "llama"}, 0, tight)),
                      doctest::Contains("with its drafter needs"));

    const auto engine = device.load({"qwen35moe-mtp", "mtp"}, 0);
    si_model_desc copying = engine->placement().drafter().desc;
    copying.companion.lenders = nullptr;
    si_memory memory{};
    call_backend(device.table.measure, &copying, &memory);
    CHECK(engine->placement().drafter().memory.weight_bytes < memory.weight_bytes);
}

}  // namespace sparkinfer
