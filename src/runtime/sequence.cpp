#include "runtime/sequence.h"

#include <algorithm>
#include <utility>

namespace sparkinfer {
namespace {

// Drafters read the anchor as the last of the tokens, which are too many to copy for it. So it is
// added to them for as long as the result lives.
auto add_anchor(std::vector<int32_t>& tokens, int32_t anchor) {
    tokens.push_back(anchor);
    const auto remove = [](std::vector<int32_t>* extended) { extended->pop_back(); };
    return std::unique_ptr<std::vector<int32_t>, decltype(remove)>(&tokens);
}

}  // namespace

Sequence::Sequence(SequenceHome& home, std::unique_ptr<Drafter> drafter)
    : state_(home), drafter_(std::move(drafter)) {}

template <class Work>
void Sequence::with_drafter(const Work& work) {
    if (finds_room(work)) return;
    drafter_->discard();
    drafter_->resume_at(length());
}

void Sequence::rest() {
    state_.rest();
    drafter_->rest();
}

void Sequence::clear() {
    go_back(0);
    rest();
}

void Sequence::begin_job(const Job& job) {
    state_.set_bias(job.bias);
    drafter_->resume_at(length());
    drafter_->begin_job(job, length());
}

void Sequence::commit(std::span<const int32_t> tokens, PassRows rows) {
    state_.commit(tokens.size());
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
    if (!tokens.empty()) with_drafter([&] { drafter_->follow(tokens_, rows); });
}

void Sequence::keep_prefix_of(std::span<const int32_t> prompt) {
    go_back(std::ranges::mismatch(tokens_, prompt.first(prompt.size() - 1)).in1 - tokens_.begin());
}

void Sequence::go_back(size_t length) {
    state_.go_back(length);
    tokens_.resize(state_.length());
    drafter_->resume_at(state_.length());
}

void Sequence::checkpoint(bool opens_turn, bool may_wait) {
    may_wait ? state_.begin_checkpoint(opens_turn) : state_.checkpoint(opens_turn);
    with_drafter([&] { drafter_->checkpoint(tokens_, opens_turn); });
}

Outlook Sequence::outlook(std::optional<int32_t> anchor) {
    return anchor ? drafter_->outlook(*add_anchor(tokens_, *anchor)) : drafter_->outlook(tokens_);
}

size_t Sequence::draft(int32_t anchor, uint32_t first_register, std::span<int32_t> drafts) {
    size_t count = 0;
    with_drafter(
        [&] { count = drafter_->draft(*add_anchor(tokens_, anchor), first_register, drafts); });
    return count;
}

void Sequence::export_to(WarmState& state) {
    state.tokens = tokens_;
    handle()->export_state(exec::kWholeState, state.image);
    state.checkpoints = state_.checkpoints().share_vital();
}

void Sequence::share(Sequence& source) {
    or_discard([&] {
        tokens_ = source.tokens_;
        state_.share(source.state_);
        drafter_->resume_at(0);
        drafter_->share(*source.drafter_, tokens_);
        drafter_->resume_at(length());
    });
}

void Sequence::import_from(WarmState& state) {
    or_discard([&] {
        tokens_ = std::move(state.tokens);
        state_.import_from(state.image, tokens_.size(), std::move(state.checkpoints));
        drafter_->resume_at(0);
        drafter_->resume_at(length());
    });
}

void Sequence::discard() noexcept {
    state_.discard();
    drafter_->discard();
    tokens_.clear();
}

}  // namespace sparkinfer
