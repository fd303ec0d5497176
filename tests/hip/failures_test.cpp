// The real module over the stand-in, which fails on demand. The model's card is the second, so
// that every call has to change the current device.
#include <set>

#include "api/handles.h"
#include "hip/stand_in/stand_in.h"

namespace {

namespace hip = sparkinfer::hip;
namespace stand_in = sparkinfer::stand_in;

#define SI_NAME(name, Signature) #name,
const std::vector<std::string> kFunctions = {SI_HIP_CALLS(SI_NAME)};
// Nothing can be done if these fail. The last two also restore the device and precede a release.
const std::set<std::string> kUnreported = {
    "hipFree",         "hipHostFree",         "hipStreamDestroy", "hipEventDestroy",
    "hipModuleUnload", "hipGraphDestroy",     "hipGetDevice",     "hipGraphExecDestroy",
    "hipSetDevice",    "hipStreamSynchronize"};
constexpr uint64_t kMostTrials = 16;

sparkinfer_config hip_config() {
    sparkinfer_config config = tiny_config();
    config.backend = SPARKINFER_BACKEND_HIP;
    config.context_length = 16;
    return config;
}

struct Session {
    Outcome outcome{};
    Tokens tokens = Tokens(2, -1);
};

// Loads the model, samples two tokens and frees everything, up to the first failure.
Session run_session() {
    const sparkinfer_config config = hip_config();
    const sparkinfer_sampling sampling = seeded_sampling(1);
    const int32_t prompt = 7;
    sparkinfer_model* model = nullptr;
    sparkinfer_context* context = nullptr;
    Session session;
    Outcome& outcome = session.outcome;
    outcome = attempt(sparkinfer_model_load, tiny_path("one-layer").c_str(), kNul, &config, &model);
    if (outcome.status == SPARKINFER_OK) {
        outcome = attempt(sparkinfer_context_create, model, &context);
    }
    if (outcome.status == SPARKINFER_OK) {
        outcome = attempt(sparkinfer_context_generate, context, &prompt, 1, &sampling,
                          session.tokens.data(), session.tokens.size());
    }
    sparkinfer_context_free(context);
    sparkinfer_model_free(model);
    return session;
}

Tokens run_sound_session() {
    stand_in::fail_call("", 0);
    REQUIRE(hip::hipSetDevice(0) == hip::Status::kSuccess);
    const Session session = run_session();
    REQUIRE_MESSAGE(session.outcome.status == SPARKINFER_OK, session.outcome.message);
    return session.tokens;
}

void check_nothing_is_left() {
    CHECK(stand_in::live_objects() == 0);
    CHECK(stand_in::unclaimed_failures() == 0);
}

// Every call of a function that has few, and otherwise the first, the last and some between.
std::vector<uint64_t> calls_to_fail(uint64_t calls) {
    const uint64_t trials = std::min(calls, kMostTrials);
    std::vector<uint64_t> numbers = {1};
    for (uint64_t i = 1; i < trials; ++i) numbers.push_back(1 + i * (calls - 1) / (trials - 1));
    return numbers;
}

}  // namespace

TEST_CASE("a failure of any call is reported, leaks nothing and spoils no later load") {
    const Tokens expected = run_sound_session();
    for (const std::string& function : kFunctions) {
        if (function == "hipGetErrorString" || function == "hipGetLastError") continue;
        const uint64_t calls = stand_in::calls_of(function.c_str());
        REQUIRE_MESSAGE(calls != 0, function, " is never called");
        for (const uint64_t number : calls_to_fail(calls)) {
            INFO("failing call ", number, " of ", calls, " to ", function);
            stand_in::fail_call(function.c_str(), number);
            const Session session = run_session();
            check_nothing_is_left();
            if (session.outcome.status == SPARKINFER_OK) {
                // A card that cannot be described is passed over, as the first is anyway.
                const bool of_first_card = function == "hipGetDevicePropertiesR0600" && number == 1;
                CHECK((kUnreported.contains(function) || of_first_card));
                CHECK(session.tokens == expected);
            } else {
                check_failure(session.outcome, SPARKINFER_ERROR_DEVICE, "an injected failure");
            }
        }
        CHECK(run_sound_session() == expected);
    }
}

TEST_CASE("a device that is lost fails the next call, and the model can still be freed") {
    const Tokens expected = run_sound_session();
    {
        const Model model = load("one-layer", hip_config());
        const Context context = new_context(model);
        const sparkinfer_sampling sampling = seeded_sampling(1);
        Tokens tokens = generate(context, {7}, sampling, 2);
        stand_in::lose_device();
        check_failure(attempt(sparkinfer_context_generate, context.get(), &tokens.back(), 1,
                              &sampling, tokens.data(), 1),
                      SPARKINFER_ERROR_DEVICE, "an injected failure");
    }
    check_nothing_is_left();
    CHECK(run_sound_session() == expected);
}

TEST_CASE("the application's current device stays as it was") {
    run_sound_session();
    CHECK(stand_in::calls_of("hipSetDevice") > 1);
    int device = -1;
    REQUIRE(hip::hipGetDevice(&device) == hip::Status::kSuccess);
    CHECK(device == 0);
}

TEST_CASE("a card that fills up under a loaded model is out of memory, not broken") {
    const Tokens expected = run_sound_session();
    const Model model = load("one-layer", hip_config());
    size_t free_bytes = 0, total_bytes = 0;
    void* rest = nullptr;
    REQUIRE(hip::hipSetDevice(1) == hip::Status::kSuccess);
    REQUIRE(hip::hipMemGetInfo(&free_bytes, &total_bytes) == hip::Status::kSuccess);
    REQUIRE(hip::hipMalloc(&rest, free_bytes) == hip::Status::kSuccess);
    const Context context = new_context(model);
    const int32_t token = 7;
    const Outcome outcome =
        attempt(sparkinfer_context_eval, context.get(), &token, 1, 0, nullptr, 0);
    CHECK(outcome.status == SPARKINFER_ERROR_OUT_OF_MEMORY);
    REQUIRE(hip::hipFree(rest) == hip::Status::kSuccess);
    CHECK(generate(new_context(model), {7}, seeded_sampling(1), 2) == expected);
}
