#include <doctest/doctest.h>

#include "cpu_backend.h"
#include "runtime/context.h"
#include "runtime/tiny_engine.h"

using namespace sparkinfer;

namespace {

// Sizes that are easy to add up: 1,000 of weights and 1 of scratch a row.
si_backend round_sized_backend() {
    si_backend table = cpu_backend();
    table.traits.max_rows = 1024;
    table.measure = [](const si_model_desc* desc, si_memory* memory, si_error*) {
        *memory = {1000, desc->plans[desc->plan_count - 1].max_rows, 0};
        return SI_OK;
    };
    return table;
}

uint64_t sequence_bytes() {
    return tiny_engine("llama", cpu_backend())->placement().memory().sequence_bytes;
}

// Beside one sequence.
Settings with_budget(uint64_t budget) {
    Settings settings = tiny_settings();
    settings.memory_budget = budget + sequence_bytes();
    return settings;
}

}  // namespace

TEST_CASE("the wide plan is halved until the model fits, and the log says so") {
    const si_backend table = round_sized_backend();
    for (const auto& [budget, rows] :
         {std::pair(1256U, 256U), {1255U, 128U}, {1032U, 32U}, {1016U, 16U}}) {
        Settings settings = with_budget(budget);
        std::string log;
        settings.log = [&](LogLevel, const std::string& text) { log += text; };
        const auto engine = tiny_engine("llama", table, settings);
        CHECK(engine->max_rows() == rows);
        CHECK(engine->placement().desc().plan_count == (rows > 16 ? 2 : 1));
        CHECK((log.find(concat(rows, " tokens at a time")) != std::string::npos) == (rows < 256));
    }
}

TEST_CASE("a model that cannot fit is refused before the backend makes it") {
    si_backend table = round_sized_backend();
    table.create_model = nullptr;
    CHECK_THROWS_WITH(tiny_engine("llama", table, with_budget(1015)),
                      doctest::Contains("but the budget is"));

    Device device = choose_device(tiny_settings());
    device.table = &table;
    device.free_bytes = 900;
    CHECK_THROWS_WITH(
        Engine(ModelSource(TINY_MODELS "llama.gguf").describe(), device, with_budget(5000)),
        doctest::Contains("has only 900 bytes free"));
}

TEST_CASE("contexts share the planned memory, and one that finds none keeps its tokens") {
    const si_backend table = round_sized_backend();
    // There is room for a second list of tokens, but not for another page.
    const auto engine = tiny_engine("llama", table, with_budget(1256 + 8192));
    std::optional<Context> first(engine);
    Context second(engine);
    first->eval(random_tokens(200, 1), 0, {});
    second.eval(random_tokens(20, 2), 0, {});
    CHECK_THROWS_WITH(second.eval(random_tokens(100, 3), 0, {}),
                      doctest::Contains("the budget leaves"));
    CHECK(second.length() == 20);
    first.reset();
    CHECK_NOTHROW(second.eval(random_tokens(100, 3), 0, {}));
}

TEST_CASE("growth beyond the plan leaves a reserve of the device's free memory") {
    si_backend table = round_sized_backend();
    table.free_bytes = [](si_model*, uint64_t* bytes, si_error*) {
        *bytes = host_reserve_bytes();
        return SI_OK;
    };
    const auto engine = tiny_engine("llama", table);
    Context planned(engine), extra(engine);
    CHECK_NOTHROW(planned.eval(random_tokens(256, 1), 0, {}));
    CHECK_THROWS_WITH(extra.eval(random_tokens(1, 2), 0, {}),
                      doctest::Contains("left to other programs"));
}

TEST_CASE("the default context is the model's own, as far as one chat could fit it") {
    ModelDescription model = ModelSource(TINY_MODELS "llama.gguf").describe();
    model.trained_context = 100'000;
    Settings settings = tiny_settings();
    const auto plan = [&](uint32_t context, uint64_t budget) {
        settings.context_length = context;
        settings.memory_budget = budget;
        const DraftWeights none;
        const Placement placement(model, none, {choose_device(settings)}, settings);
        return std::tuple(placement.desc().capacity, placement.arrangement().layout.tokens,
                          placement.device_bytes(1));
    };
    const uint64_t planned = std::get<2>(plan(8192, 0)), longer = std::get<2>(plan(20'480, 0));
    CHECK(plan(0, 0) == std::tuple(100'000U, 8192U, planned));
    CHECK(plan(0, longer) == std::tuple(20'480U, 8192U, planned));
    CHECK(plan(0, longer - 1) == std::tuple(19'456U, 8192U, planned));
    CHECK(plan(0, planned) == std::tuple(8192U, 8192U, planned));
}
