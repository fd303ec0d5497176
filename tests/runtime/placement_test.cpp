#include <doctest/doctest.h>

#include "cpu_backend.h"
#include "runtime/tiny_engine.h"

using namespace sparkinfer;

namespace {

// Sizes that are easy to add up: 1,000 of weights, 1 of scratch a row, 100 a sequence.
si_backend round_sized_backend() {
    si_backend table = cpu_backend();
    table.traits.max_rows = 1024;
    table.measure = [](const si_model_desc* desc, si_memory* memory, si_error*) {
        *memory = {1000, desc->plans[desc->plan_count - 1].max_rows, 100, 0, 0};
        return SI_OK;
    };
    return table;
}

Settings with_budget(uint64_t budget) {
    Settings settings = tiny_settings();
    settings.memory_budget = budget;
    return settings;
}

}  // namespace

TEST_CASE("the wide plan is halved until the model fits, and the log says so") {
    const si_backend table = round_sized_backend();
    for (const auto& [budget, rows] :
         {std::pair(1356U, 256U), {1355U, 128U}, {1132U, 32U}, {1116U, 16U}}) {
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
    CHECK_THROWS_WITH(tiny_engine("llama", table, with_budget(1115)),
                      doctest::Contains("needs 1116 bytes, but the budget is 1115 bytes"));

    Device device = choose_device(tiny_settings());
    device.table = &table;
    device.free_bytes = 900;
    CHECK_THROWS_WITH(
        Engine(ModelSource(TINY_MODELS "llama.gguf").describe(), device, with_budget(5000)),
        doctest::Contains("has only 900 bytes free"));
}

TEST_CASE("further sequences count against the budget until they close") {
    const si_backend table = round_sized_backend();
    const auto engine = tiny_engine("llama", table, with_budget(1500));
    const OpenSequence first = engine->open_sequence();
    OpenSequence second = engine->open_sequence();
    CHECK_THROWS_WITH(engine->open_sequence(),
                      doctest::Contains("needs 1556 bytes, but the budget is 1500 bytes"));
    second.reset();
    CHECK_NOTHROW(engine->open_sequence());
}

TEST_CASE("a sequence needs free memory on the device") {
    si_backend table = round_sized_backend();
    table.list_devices = [](si_device* devices, uint32_t, uint32_t* count, si_error*) {
        devices[0] = {"full", "", 2000, 99, SI_DEVICE_INTEGRATED, 0, 0, 0};
        *count = 1;
        return SI_OK;
    };
    const auto engine = tiny_engine("llama", table);
    CHECK_THROWS_WITH(engine->open_sequence(), doctest::Contains("has only 99 bytes free"));
}
