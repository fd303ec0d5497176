// The adaptive width, on a clock that counts what each pass is said to cost.
#include "speculation/fixtures.h"

namespace sparkinfer {
namespace {

constexpr size_t kTokens = 400;
constexpr int64_t kStep = 1000, kDraftPass = 70;

class CountedDevice : public TestDevice {
public:
    CountedDevice(int64_t row_cost, bool is_asynchronous) : row_cost_(row_cost) {
        instance_ = this;
        table.traits.asynchronous = is_asynchronous ? 1 : 0;
        table.describe = [](si_model* model, const si_frame* frame, si_error* error) {
            const bool is_detached =
                frame->sampled - frame->registers <= sizeof(int32_t) * SI_REGISTERS;
            if (frame->tokens != nullptr)
                instance_->now_ += is_detached
                                       ? kDraftPass
                                       : kStep + instance_->row_cost_ * (frame->row_count - 1);
            return instance_->device.table->describe(model, frame, error);
        };
    }

    // Over plain decode. `right` is as for script_drafts.
    double speed_up(const Pairing& pairing, const std::function<size_t(size_t)>& right) {
        Settings settings = test_settings();
        settings.context_length = kTokens;
        const auto engine = load(pairing, 0, settings);
        engine->scheduler().set_clock([this] {
            return std::chrono::steady_clock::time_point(std::chrono::microseconds(now_));
        });
        Talker plain(load_plain(pairing, settings)), drafting(engine);
        Client expected = plain.client({1}, kTokens), client = drafting.client({1}, kTokens);
        script_drafts(client, plain.run(expected), right);
        now_ = 0;
        CHECK(drafting.run(client) == expected.generated);
        return static_cast<double>(kTokens * kStep) / static_cast<double>(now_);
    }

private:
    static inline CountedDevice* instance_ = nullptr;
    int64_t row_cost_, now_ = 0;
};

const Pairing& head() {
    static const Pairing pairing = {"least-mtp", "mtp"};
    return pairing;
}

}  // namespace

TEST_CASE("a drafter that is always wrong leaves 95% of plain speed") {
    for (const bool is_asynchronous : {false, true}) {
        for (const int64_t row_cost : {20, 400}) {
            CountedDevice device(row_cost, is_asynchronous);
            CHECK(device.speed_up(head(), [](size_t) { return 0; }) >= 0.95);
            CHECK(device.speed_up({"least-mtp", "least-mtp"}, [](size_t) { return 0; }) >= 0.95);
        }
    }
}

TEST_CASE("rounds widen as far as it pays") {
    // At best, 16 tokens take 1,000 + 15 * 90, and 3 tokens take 1,000 + 2 * 170.
    CHECK(CountedDevice(20, true).speed_up(head(), [](size_t) { return kMostDrafts; }) > 5);
    CHECK(CountedDevice(100, true).speed_up(head(), [](size_t) { return 2; }) > 2);
}

TEST_CASE("a drafter that is right rests if verifying saves nothing") {
    CHECK(CountedDevice(1200, false).speed_up(head(), [](size_t) { return kMostDrafts; }) >= 0.95);
}

TEST_CASE("a resting drafter is taken up again once it is right") {
    const auto later = [](size_t done) { return done < kTokens / 4 ? 0 : kMostDrafts; };
    CHECK(CountedDevice(200, true).speed_up(head(), later) > 1.5);
}

}  // namespace sparkinfer
