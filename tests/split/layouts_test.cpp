// Split models under the scheduler. The CPU's table stands for a GPU, so that a layout which moves
// whole ops gives the very bits of the model in one piece.
#include <filesystem>

#include "blocks/blocks.h"
#include "runtime/context.h"
#include "speculation/fixtures.h"

namespace sparkinfer {
namespace {

constexpr uint32_t kLongPrompt = 200;

// Neither scratch nor streamed weights take memory.
TestDevice& as_gpu(TestDevice& gpu) {
    gpu.device.backend = BackendKind::kCuda;
    gpu.table.traits.max_rows = 256;
    gpu.table.measure = [](const si_model_desc* desc, si_memory* memory, si_error* error) {
        const si_status status = cpu_backend().measure(desc, memory, error);
        for (const si_weight& weight : std::span(desc->weights, desc->weight_count)) {
            if (weight.role == SI_WEIGHT_STREAMED) memory->weight_bytes -= weight_bytes(weight);
        }
        memory->scratch_bytes = 0;
        return status;
    };
    return gpu;
}

enum class Way : uint8_t { kHosted, kCpuLayers, kThreeDevices, kDevicesAndHost, kRanks };

std::shared_ptr<Engine> load(const TestDevice& gpu, const Pairing& pairing, Way way) {
    Settings settings = tiny_settings();
    settings.chats = 3;
    const uint32_t width = pairing.drafter == "none" ? 0 : 4;
    const auto planned = [&] { return gpu.load(pairing, width, settings); };
    if (way == Way::kRanks) settings.split = SplitKind::kTensor;
    if (way == Way::kThreeDevices) settings.devices = {0, 0, 0};
    if (way == Way::kRanks || way == Way::kDevicesAndHost) settings.devices = {0, 0};
    std::shared_ptr<Engine> engine = planned();
    const auto is_reached = [&](const Arrangement& now) {
        if (way == Way::kCpuLayers) return now.holders > 1 && now.layout.layer_counts[0] <= 2;
        if (way == Way::kDevicesAndHost)
            return now.layout.hosted_count(now.layout.layers_of(1)) > 0;
        return way != Way::kHosted || now.layout.hosted_count(now.layout.layers_of(0)) > 1;
    };
    while (!is_reached(engine->placement().arrangement())) {
        const Arrangement& now = engine->placement().arrangement();
        uint64_t fullest = 0;
        for (size_t i = 0; i < now.devices; ++i)
            fullest = std::max(fullest, now.bytes_on(i, settings.chats));
        settings.memory_budget = fullest - 1;
        engine = planned();
    }
    return engine;
}

struct Story {
    std::vector<Tokens> replies;
    std::vector<float> logprobs;
    std::vector<std::byte> state, drafter_state;
};

// Long, short and narrow prompts; masks and a bias; and a move to another sequence on the way.
Story tell(const std::shared_ptr<Engine>& engine) {
    std::vector<float> bias(kTinyVocabulary);
    bias[1] = bias[2] = 3;
    Story story;
    Talker first(engine), second(engine);
    for (const uint32_t length : {kLongPrompt, 20U, 3U}) {
        Talker& talker = length == 3 ? second : first;
        if (length == 3) second.share(first);
        if (length == 20) first.take(first.state());
        Client client = talker.client(random_tokens(length, length), 6);
        client.job.sampler = test_sampler(true);
        client.job.bias = bias;
        client.job.logprobs = true;
        client.job.steered = length == 20;
        client.mask_after = [](const Tokens& so_far) {
            return std::vector<uint32_t>(mask_words(kTinyVocabulary),
                                         0x11111111U << so_far.size() % 4);
        };
        story.replies.push_back(talker.run(client));
        story.logprobs.insert(story.logprobs.end(), client.logprobs.begin(), client.logprobs.end());
    }
    story.state = second.state().image;
    if (auto* drafter = dynamic_cast<CompanionDrafter*>(&second.sequence().drafter())) {
        exec::Sequence& held = *drafter->state().handle();
        story.drafter_state.resize(
            engine->drafting().model()->image_bytes(exec::kWholeState, held.length()));
        engine->scheduler().call(
            [&] { held.export_state(exec::kWholeState, story.drafter_state); });
    }
    return story;
}

}  // namespace

TEST_CASE("moving ops to other devices changes no bit, of the target or of its drafter") {
    TestDevice gpu;
    as_gpu(gpu);
    for (const Pairing& pairing : {Pairing{"qwen3moe", "ngram"},
                                   {"qwen35", "sidecar"},
                                   {"qwen35", "dspark"},
                                   {"llama", "qwen35"}}) {
        const Story whole = tell(gpu.load(pairing, 4, tiny_settings()));
        for (const Way way :
             {Way::kHosted, Way::kCpuLayers, Way::kThreeDevices, Way::kDevicesAndHost}) {
            // A drafter with weights fills the first device alone.
            if (way == Way::kDevicesAndHost && pairing.drafter != "ngram") continue;
            INFO(pairing.target, " with ", pairing.drafter, ", way ", static_cast<int>(way));
            const auto engine = load(gpu, pairing, way);
            if (way == Way::kHosted) CHECK(engine->placement().arrangement().layout.streams);
            const Story split = tell(engine);
            CHECK(split.replies == whole.replies);
            // Layers on the CPU shorten the passes, and the sums of a wide pass follow its rows.
            if (way == Way::kCpuLayers) continue;
            CHECK(split.logprobs == whole.logprobs);
            const bool same_states =
                split.state == whole.state && split.drafter_state == whole.drafter_state;
            CHECK(same_states);
        }
    }
}

TEST_CASE("in every layout, speculation gives the text of plain decode") {
    TestDevice gpu;
    as_gpu(gpu);
    for (const auto& [pairing, way] : {std::pair(Pairing{"qwen35moe-mtp", "mtp"}, Way::kHosted),
                                       {{"laguna", "laguna-dflash"}, Way::kThreeDevices},
                                       {{"kimi-k3", "ngram"}, Way::kThreeDevices},
                                       {{"kimi-k3", "ngram"}, Way::kRanks},
                                       {{"llama-F16", "qwen35"}, Way::kRanks}}) {
        INFO(pairing.target, " with ", pairing.drafter, ", way ", static_cast<int>(way));
        const auto drafting = load(gpu, pairing, way),
                   plain = load(gpu, {pairing.target, "none"}, way);
        const Story expected = tell(plain), actual = tell(drafting);
        CHECK(actual.replies == expected.replies);
        CHECK(actual.logprobs == expected.logprobs);
    }
}

TEST_CASE("chats that decode during another's prompt give what they give alone") {
    TestDevice gpu;
    as_gpu(gpu);
    for (const Way way : {Way::kHosted, Way::kCpuLayers, Way::kThreeDevices, Way::kRanks}) {
        INFO("way ", static_cast<int>(way));
        const auto engine = load(gpu, {"kimi-k3", "none"}, way);
        std::vector<Tokens> alone;
        std::deque<Client> together;
        for (const uint32_t length : {2U, 150U, 5U}) {
            together.emplace_back(*engine, random_tokens(length, 1), 12);
            Client client(*engine, random_tokens(length, 1), 12);
            engine->scheduler().submit(client.job);
            alone.push_back(client.wait());
        }
        submit_together(*engine, together);
        for (size_t i = 0; i < alone.size(); ++i) CHECK(together[i].wait() == alone[i]);
    }
}

TEST_CASE("a rank that fails in the middle of a pass frees the ranks that wait for it") {
    TestDevice gpu;
    as_gpu(gpu).table.launch = [](si_model* model, uint32_t plan, uint32_t begin, uint32_t end,
                                  si_stage_callback callback, void* user, si_error* error) {
        static std::atomic<int> calls = 0;
        if (++calls != 31)
            return cpu_backend().launch(model, plan, begin, end, callback, user, error);
        *error = {"the device fell off the bus"};
        return SI_DEVICE;
    };
    Context context(load(gpu, {"llama-F16", "none"}, Way::kRanks));
    std::vector<float> logits(kTinyVocabulary);
    CHECK_THROWS_WITH(context.eval(random_tokens(30, 1), 1, logits),
                      doctest::Contains("failed: the device fell off the bus"));
    CHECK_THROWS_WITH(context.eval(random_tokens(1, 1), 1, logits),
                      doctest::Contains("cannot be used since rank"));
}

TEST_CASE("a load narrows its passes to fit the host, and then advises mapping") {
    TestDevice cpu;
    Settings settings = tiny_settings();
    const auto needed = [&] {
        const auto engine = cpu.load({"llama-F16", "none"}, 0, settings);
        const Arrangement& arrangement = engine->placement().arrangement();
        return arrangement.bytes_on(0, 1) + arrangement.host_bytes(1) + arrangement.passing_bytes;
    };
    const uint64_t bytes = cpu.device.free_bytes = needed();
    CHECK(needed() == bytes);
    --cpu.device.free_bytes;
    CHECK(needed() < bytes);

    settings.context_length = SI_RUN_ROWS;
    cpu.device.free_bytes = needed() - 1;
    CHECK(cpu.load({"llama-F16", "none"}, 0, settings)->device_model().batch_rows() == SI_RUN_ROWS);
    cpu.device.free_bytes = needed() - 1;
    CHECK_THROWS_WITH(needed(), doctest::Contains("it would fit with its files mapped"));
    settings.file_access = FileAccess::kMap;
    CHECK(needed() > cpu.device.free_bytes);
}

TEST_CASE("what the device cannot hold must fit on the host") {
    TestDevice gpu;
    as_gpu(gpu);
    Settings settings = tiny_settings();
    settings.context_length = 1 << 27;
    settings.memory_budget = 1 << 30;
    CHECK_THROWS_WITH(static_cast<void>(gpu.load({"llama", "none"}, 0, settings)),
                      doctest::Contains("of host memory for what the device cannot hold"));
}

}  // namespace sparkinfer
