#include "split/composite.h"

#include <algorithm>
#include <utility>

#include "common/guard.h"

namespace sparkinfer::split {
namespace {

class Composite final : public exec::Model {
public:
    Composite(std::shared_ptr<Group> group, uint32_t number, const si_model_desc& desc,
              DividedState state, bool is_asynchronous)
        : Model(desc, std::move(state.whole), is_asynchronous),
          group_(std::move(group)),
          number_(number),
          shares_(std::move(state.shares)) {}

    uint32_t submit(Command command, const Local& local = {}, States states = {}) const {
        command.head.model = number_;
        return group_->submit(command, local, states);
    }
    // Exports or imports a whole image, of which each holder has its own share.
    void move_state(Command command, std::span<std::byte> image) const;

    void load_weight(uint32_t index, const void* data, bool lasting) override {
        submit({{.verb = Verb::kLoad, .number = index}},
               {.weight = static_cast<const uint8_t*>(data), .lasting = lasting});
    }
    [[nodiscard]] const char* path_declined(uint64_t path) const override {
        return leader().path_declined(path);
    }
    [[nodiscard]] const char* kernel_notice() const override { return group_->kernel_notice(); }
    void list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback,
                     void* user) override {
        if (number_ == kCompanion) return leader().list_stages(plan, rows, callback, user);
        group_->list_stages(plan, rows, {.on_stage = callback, .user = user});
    }
    [[nodiscard]] uint64_t state_bytes() const override {
        return number_ == kTarget ? group_->state_bytes() : leader().state_bytes() * shares_.size();
    }
    std::unique_ptr<exec::Sequence> create_sequence() override;

    void run(const exec::Pass& pass) override { start(Verb::kRun, pass, {}); }
    bool advance(bool drain) override {
        return submit({{.verb = Verb::kAdvance, .number = drain ? 1U : 0U}}) != 0;
    }
    void steer(std::span<const uint32_t* const> masks) override;
    void wait() override { submit({{.verb = Verb::kWait}}); }
    // No later row names the token that this replaces, so the other ranks need not know of it.
    void resample(uint32_t output, const uint32_t* mask) override {
        leader().resample(output, mask);
    }
    void profile(const exec::Pass& pass, si_stage_callback callback, void* user) override {
        start(Verb::kProfile, pass, {.on_stage = callback, .user = user});
    }
    void copy_rows(const exec::Place& from, const exec::Place& to, uint32_t rows) override {
        submit({{.verb = Verb::kCopyRows,
                 .number = rows,
                 .from = place_of(from),
                 .to = place_of(to)}});
    }

private:
    static Place place_of(const exec::Place& place);
    [[nodiscard]] exec::Executor& leader() const { return group_->leader().model(number_); }
    void start(Verb verb, const exec::Pass& pass, Local local);

    std::shared_ptr<Group> group_;
    uint32_t number_;
    std::vector<exec::StateShare> shares_;
};

class CompositeSequence final : public exec::Sequence {
public:
    CompositeSequence(const Composite& owner, uint32_t number)
        : Sequence(owner), owner_(owner), number_(number) {}
    ~CompositeSequence() override {
        si_error ignored{};
        guarded(&ignored, [&] { submit(Verb::kClose); });
    }

    static uint32_t number_of(const Sequence& sequence) {
        return static_cast<const CompositeSequence&>(sequence).number_;
    }
    void submit(Verb verb, uint32_t argument = 0) const { owner_.submit(command(verb, argument)); }

    void set_bias(std::span<const float> bias) override {
        Command biased = command(Verb::kSetBias);
        biased.bias.assign(bias.begin(), bias.end());
        owner_.submit(std::move(biased));
    }
    void reserve(uint32_t rows) override { submit(Verb::kReserve, rows); }
    void rest() override { submit(Verb::kRest); }
    void export_state(exec::StateParts parts, std::span<std::byte> image) override {
        owner_.move_state(command(Verb::kExport, length(), parts), image);
    }

private:
    [[nodiscard]] Command command(Verb verb, uint32_t argument = 0, uint32_t bits = 0) const {
        return {{.verb = verb, .sequence = number_, .number = argument, .bits = bits}};
    }

    void keep_staged(uint32_t rows) override { submit(Verb::kCommit, rows); }
    void cut_to(uint32_t length) override { submit(Verb::kRewind, length); }
    void take_state_of(Sequence& source) override { submit(Verb::kShare, number_of(source)); }
    void take_image(exec::StateParts parts, uint32_t length,
                    std::span<const std::byte> image) override {
        const std::span only_read(const_cast<std::byte*>(image.data()), image.size());
        owner_.move_state(command(Verb::kImport, length, parts), only_read);
    }

    const Composite& owner_;
    uint32_t number_;
};

std::unique_ptr<exec::Sequence> Composite::create_sequence() {
    auto sequence = std::make_unique<CompositeSequence>(*this, group_->sequences_made++);
    sequence->submit(Verb::kOpen);
    return sequence;
}

void Composite::move_state(Command command, std::span<std::byte> image) const {
    if (shares_.size() == 1) return static_cast<void>(submit(std::move(command), {}, {&image, 1}));
    const Head head = command.head;
    const auto parts = static_cast<exec::StateParts>(head.bits);
    std::vector<std::vector<std::byte>> own;
    own.reserve(shares_.size());
    for (const exec::StateShare& share : shares_)
        own.emplace_back(exec::image_bytes(shape_of_share(shape(), share), parts, head.number));
    // Each holder has room for the tokens, but only the leader, which comes last here, knows them.
    const auto rearrange = [&] {
        for (size_t i = shares_.size(); i-- > 0;) {
            for_each_shared_stretch(
                shape(), shares_[i], parts, head.number,
                [&](uint64_t whole, uint64_t held, uint64_t bytes) {
                    std::byte *outer = image.data() + whole, *inner = own[i].data() + held;
                    head.verb == Verb::kExport ? std::copy_n(inner, bytes, outer)
                                               : std::copy_n(outer, bytes, inner);
                });
        }
    };
    if (head.verb == Verb::kImport) rearrange();
    submit(std::move(command), {}, std::vector<std::span<std::byte>>(own.begin(), own.end()));
    if (head.verb == Verb::kExport) rearrange();
}

void Composite::start(Verb verb, const exec::Pass& pass, Local local) {
    const exec::PassOptions& options = pass.options;
    Command command{{.verb = verb,
                     .number = pass.plan,
                     .in_parts = options.in_parts ? 1U : 0U,
                     .detached = options.detached ? 1U : 0U,
                     .first_register = options.first_register}};
    for (const exec::Row& row : pass.rows) {
        command.rows.push_back(
            {CompositeSequence::number_of(*row.sequence), row.position, row.token});
    }
    command.outputs.assign(pass.outputs.begin(), pass.outputs.end());
    local.tokens = pass.tokens;
    local.logits = pass.logits;
    local.top_count = options.top_count;
    local.logprobs = options.logprobs;
    local.row_tokens = options.row_tokens;
    submit(std::move(command), local);
}

void Composite::steer(std::span<const uint32_t* const> masks) {
    const uint32_t words = (vocabulary_size() + 31) / 32;
    Command command{{.verb = Verb::kSteer}};
    for (uint32_t i = 0; i < masks.size(); ++i) {
        if (masks[i] == nullptr) continue;
        command.masks.push_back(i);
        command.masks.insert(command.masks.end(), masks[i], masks[i] + words);
    }
    submit(std::move(command));
}

Place Composite::place_of(const exec::Place& place) {
    return {place.sequence != nullptr ? CompositeSequence::number_of(*place.sequence) : kNothing,
            place.model != nullptr ? static_cast<Composite*>(place.model)->number_ : kNothing,
            place.plan, place.value, place.row};
}

}  // namespace

std::unique_ptr<exec::Model> make_composite(std::shared_ptr<Group> group, uint32_t number,
                                            const si_model_desc& desc, DividedState state,
                                            bool is_asynchronous) {
    return std::make_unique<Composite>(std::move(group), number, desc, std::move(state),
                                       is_asynchronous);
}

}  // namespace sparkinfer::split
