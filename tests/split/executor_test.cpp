// The GPU backend over a driver that runs no kernel, and keeps count of what it is asked.
#include <doctest/doctest.h>

#include <atomic>
#include <cstdlib>

#include "common/guard.h"
#include "gpu/driver.h"
#include "runtime/context.h"
#include "runtime/tiny_engine.h"
#include "stand_in_nccl.h"

extern "C" const si_backend* sparkinfer_backend(uint32_t version);

namespace sparkinfer {
namespace {

constexpr uint64_t kDriverBytes = 5000;

constexpr uint32_t kDevices = 4;

struct Ledger {
    std::atomic<uint64_t> bytes = 0, peak = 0, allocations = 0;
    std::atomic<bool> is_broken = false;
    std::string calls;  // g: a graph, s: a signal, w: a wait
};

std::array<Ledger, kDevices>& ledgers() {
    static std::array<Ledger, kDevices> all;
    return all;
}

class CountingDriver final : public gpu::Driver {
public:
    explicit CountingDriver(Ledger& ledger) : ledger_(ledger) {
        ledger.peak = ledger.bytes.load();
        ledger.is_broken = false;
    }

    [[nodiscard]] gpu::Limits limits() const override {
        gpu::Limits limits{};
        limits.processors = 132;
        limits.block_shared_bytes = 227 << 10;
        limits.half_shared_bytes = 113 << 10;
        return limits;
    }
    [[nodiscard]] void* native_stream() const override { return &ledger_; }

    [[nodiscard]] uint64_t free_bytes() const override {
        return (uint64_t{1} << 30) - ledger_.bytes;
    }
    gpu::Resource allocate(size_t bytes) override {
        ledger_.peak = std::max<uint64_t>(ledger_.peak, ledger_.bytes += bytes);
        ++ledger_.allocations;
        return {std::calloc(bytes, 1), [&ledger = ledger_, bytes](void* memory) {
                    ledger.bytes -= bytes;
                    std::free(memory);
                }};
    }
    gpu::Resource allocate_pinned(size_t bytes) override {
        return {std::calloc(bytes, 1), std::free};
    }
    void upload(void*, const void*, size_t) override {}
    void download(void* host, const void*, size_t bytes) override { std::memset(host, 0, bytes); }
    void clear(void*, size_t) override {}
    void launch(const gpu::Launch&) override {
        if (ledger_.is_broken) fail(SI_DEVICE, "the device fell off the bus");
    }
    gpu::Resource record_graph(std::span<const gpu::Launch>) override {
        return std::make_shared<int>();
    }
    void launch_graph(const gpu::Resource&) override { ledger_.calls += 'g'; }
    gpu::Resource create_event() override { return nullptr; }
    void signal(const gpu::Resource&) override { ledger_.calls += 's'; }
    void wait(const gpu::Resource&) override { ledger_.calls += 'w'; }
    void finish() override {}

private:
    Ledger& ledger_;
};

std::shared_ptr<Engine> load(const std::string& name, const Settings& settings) {
    Device device = cpu_device();
    device.backend = BackendKind::kCuda;
    device.kind = SI_DEVICE_DISCRETE;
    device.name = "counting";
    device.driver_bytes = kDriverBytes;
    device.table = sparkinfer_backend(SI_BACKEND_VERSION);
    return std::make_shared<Engine>(ModelSource(TINY_MODELS + name + ".gguf").describe(), device,
                                    settings);
}

Settings on_devices(std::vector<uint32_t> devices, SplitKind split) {
    Settings settings = tiny_settings();
    settings.devices = std::move(devices);
    settings.split = split;
    return settings;
}

void feed(Context& context, size_t tokens) {
    std::vector<float> logits(kTinyVocabulary);
    context.eval(random_tokens(tokens, 1), 1, logits);
}

void check_plan_is_peak(const std::string& name, Settings settings) {
    settings.chats = 2;
    const auto engine = load(name, settings);
    Context first(engine), second(engine);
    feed(first, 1);
    feed(second, 1);
    const auto allocations = [] { return ledgers()[0].allocations + ledgers()[1].allocations; };
    const uint64_t before = allocations();
    for (const size_t tokens : {200, 30, 5, 1}) feed(tokens == 30 ? second : first, tokens);
    CHECK(allocations() == before);
    const Arrangement& arrangement = engine->placement().arrangement();
    for (size_t i = 0; i < arrangement.devices; ++i) {
        // The plan also has room for each context's bias, and for its list of tokens to double.
        CHECK(arrangement.bytes_on(i, 2) - (ledgers()[i].peak + kDriverBytes) <= 2 * 5000);
        if (settings.memory_budget != 0)
            CHECK(ledgers()[i].peak + kDriverBytes <= settings.memory_budget);
    }
}

}  // namespace

std::vector<si_device> gpu::find_devices() {
    si_device device{};
    device.total_bytes = device.free_bytes = uint64_t{1} << 30;
    device.driver_bytes = kDriverBytes;
    copy_text(device.name, "counting");
    std::vector<si_device> devices(kDevices, device);
    return devices;
}

std::unique_ptr<gpu::Driver> gpu::open_driver(uint32_t device, si_kernels) {
    return std::make_unique<CountingDriver>(ledgers().at(device));
}

TEST_CASE("the plan is the peak of what is allocated, and later passes allocate nothing") {
    for (const char* name : {"llama", "qwen35moe", "laguna", "kimi-k3"}) {
        INFO(std::string(name));
        Settings settings = tiny_settings();
        check_plan_is_peak(name, settings);
        const exec::Footprint whole = load(name, settings)->placement().memory();
        for (const uint64_t eighths : {6, 3}) {
            settings.memory_budget = kDriverBytes + whole.scratch_bytes + 2 * whole.sequence_bytes +
                                     whole.weight_bytes * eighths / 8;
            check_plan_is_peak(name, settings);
        }
        check_plan_is_peak(name, on_devices({0, 1}, SplitKind::kLayers));
    }
    check_plan_is_peak("llama-F16", on_devices({0, 1}, SplitKind::kTensor));
}

TEST_CASE("a step is one graph, and with offload the shared expert is queued before the wait") {
    Settings settings = tiny_settings();
    const auto calls_of_a_step = [&] {
        const auto engine = load("qwen35moe", settings);
        Context context(engine);
        ledgers()[0].calls.clear();
        feed(context, 1);
        return std::pair(ledgers()[0].calls,
                         engine->placement().arrangement().layout.hosted_count({0, 4}));
    };
    CHECK(calls_of_a_step().first == "gsw");
    settings.memory_budget = load("qwen35moe", settings)->placement().memory().weight_bytes;
    const auto [calls, hosted] = calls_of_a_step();
    REQUIRE(hosted > 0);
    std::string expected;
    for (uint32_t i = 0; i < hosted; ++i) expected += "gsgw";
    CHECK(calls == expected + "gsw");
}

TEST_CASE("ranks on devices of their own queue NCCL's calls, and never wait within a step") {
    constexpr size_t kWidth = 256, kLayers = 4;
    {
        Context context(load("llama-F16", on_devices({3, 1, 0, 2}, SplitKind::kTensor)));
        ledgers()[3].calls.clear();
        feed(context, 2);
        CHECK(ledgers()[3].calls == std::string(2 * kLayers + 2, 'g') + "sw");
        feed(context, 20);
    }
    std::vector<NcclCall> expected(2 * kLayers * 2, {false, kWidth});
    expected.push_back({true, kTinyVocabulary / 4});
    expected.insert(expected.end(), 2 * kLayers, {false, 20 * kWidth});
    expected.push_back({true, kTinyVocabulary / 4});
    REQUIRE(nccl_ranks().size() == 4);
    CHECK(nccl_ranks()[0].device == 3);
    for (const NcclRank& rank : nccl_ranks()) {
        CHECK(rank.calls == expected);
        CHECK(rank.stream == &ledgers()[rank.device]);
        CHECK(rank.is_destroyed);
    }
}

TEST_CASE("a rank whose device fails gives an error, and aborts the collectives") {
    Context context(load("llama-F16", on_devices({0, 1}, SplitKind::kTensor)));
    feed(context, 1);
    ledgers()[1].is_broken = true;
    CHECK_THROWS_WITH(feed(context, 1), "rank 1 failed: the device fell off the bus");
    CHECK_THROWS_WITH(feed(context, 1), doctest::Contains("cannot be used since rank 1 failed"));
    for (const NcclRank& rank : nccl_ranks()) CHECK(rank.is_aborted);
}

}  // namespace sparkinfer
