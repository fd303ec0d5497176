#include "exec/paged_sequence.h"

#include <algorithm>

#include "exec/pass_queue.h"
#include "exec/state_transfer.h"

namespace sparkinfer::exec {

PagedSequence::PagedSequence(const Model& model, StateStore& store, PassQueue& passes)
    : Sequence(model),
      store_(store),
      passes_(passes),
      capacity_(model.capacity()),
      pages_(store.spec.groups.size()) {}

PagedSequence::~PagedSequence() {
    passes_.forget(*this);
    pages_.clear();
    state_ = next_state_ = log_ = nullptr;
    store_.trim();
}

void PagedSequence::require_nothing_staged() const {
    if (staged_rows_ != 0)
        fail(SI_INVALID_ARGUMENT, "the sequence has rows that are neither committed nor aborted");
}

void PagedSequence::set_bias(std::span<const float> bias) {
    is_biased_ = false;
    if (bias.empty()) return;
    const uint64_t bytes = sizeof(float) * passes_.vocabulary_size();
    if (bias.size_bytes() < bytes)
        fail(SI_INVALID_ARGUMENT, "a bias is shorter than the vocabulary");
    if (!bias_) bias_ = store_.take_small(bytes);
    store_.queue.call(&si_backend::upload, *bias_, bias.data(), bytes);
    is_biased_ = true;
}

si_address PagedSequence::stash() {
    if (!stash_) stash_ = store_.take_small(store_.stash.bytes());
    return *stash_;
}

si_address PagedSequence::first_token() const {
    return *index_ + index_layout_.tokens_offset + sizeof(int32_t);
}

si_run PagedSequence::next_rows(uint32_t first_row, uint32_t rows) const {
    return {*index_ + index_layout_.tokens_offset,
            *index_,
            address_of(state_),
            address_of(next_state_),
            address_of(log_),
            first_row,
            rows,
            length(),
            logged_rows_};
}

// The token last sampled moves too, since a queued pass may have yet to write it.
void PagedSequence::grow_index(uint32_t tokens, uint32_t kept_tokens) {
    if (index_ && tokens <= index_layout_.room) return;
    const IndexLayout layout(store_.spec, tokens);
    Block index = store_.take_index(layout);
    store_.queue.copy(*index + layout.tokens_offset,
                      index_ ? *index_ + index_layout_.tokens_offset : 0,
                      sizeof(int32_t) * (uint64_t{kept_tokens} + 1));
    index_ = std::move(index);
    index_layout_ = layout;
    first_unsent_page_ = 0;
}

void PagedSequence::own_page(uint32_t group, uint32_t index) {
    std::vector<Block>& pages = pages_[group];
    if (pages.size() <= index) pages.resize(index + 1);
    if (pages[index].use_count() == 1) return;
    Block own = store_.take_page(group, index);
    if (pages[index]) store_.queue.copy(*own, *pages[index], store_.spec.groups[group].page_bytes);
    pages[index] = std::move(own);
    first_unsent_page_ = std::min(first_unsent_page_, index);
}

void PagedSequence::own_state() {
    if (state_.use_count() == 1) return;
    Block own = next_state_ ? std::move(next_state_) : store_.take_state();
    store_.queue.copy(*own, address_of(state_), store_.spec.state_bytes);
    state_ = std::move(own);
}

void PagedSequence::send_table() {
    size_t end = 0;
    for (const std::vector<Block>& pages : pages_) end = std::max(end, pages.size());
    if (first_unsent_page_ >= end) return;
    std::vector<si_address> entries;
    for (size_t index = first_unsent_page_; index < end; ++index) {
        for (const std::vector<Block>& pages : pages_)
            entries.push_back(index < pages.size() ? address_of(pages[index]) : 0);
    }
    store_.queue.call(&si_backend::upload,
                      *index_ + sizeof(si_address) * first_unsent_page_ * pages_.size(),
                      entries.data(), sizeof(si_address) * entries.size());
    first_unsent_page_ = static_cast<uint32_t>(end);
}

void PagedSequence::reserve(uint32_t rows, bool is_wide) {
    require_nothing_staged();
    if (rows > capacity_ - length())
        fail(SI_CONTEXT_FULL, length() + rows, " tokens exceed the context of ", capacity_);
    drop_old_pages();
    grow_index(length() + rows, length());
    for (uint32_t index = length() / SI_PAGE_TOKENS; index < pages_for(length() + rows); ++index) {
        for (uint32_t group = 0; group < pages_.size(); ++group) own_page(group, index);
    }
    send_table();
    if (store_.spec.state_bytes == 0) return;
    own_state();
    if (!is_wide && defers_state()) {
        next_state_ = nullptr;
    } else if (!next_state_) {
        next_state_ = store_.take_state();
    }
    if (!log_ && !is_wide) log_ = store_.take_log();
    // All layers catch up at once, since a wide pass may be dropped between two of them.
    if (is_wide) apply_log();
}

si_run PagedSequence::stage(uint32_t first_row, uint32_t rows, bool is_wide) noexcept {
    const si_run run = next_rows(first_row, rows);
    if (defers_state()) logged_rows_ = 0;
    staged_rows_ = rows;
    is_staged_wide_ = is_wide;
    is_launched_ = false;
    return run;
}

void PagedSequence::keep_staged(uint32_t rows) {
    if (rows > staged_rows_ || (is_staged_wide_ && rows != 0 && rows != staged_rows_))
        fail(SI_INVALID_ARGUMENT, "cannot keep ", rows, " of ", staged_rows_, " staged rows");
    if (rows != 0 && !is_launched_) fail(SI_INVALID_ARGUMENT, "an unfinished pass cannot be kept");
    passes_.forget(*this);
    if (rows != 0 && state_) {
        const bool wrote_next_state = is_staged_wide_ || !defers_state();
        if (wrote_next_state && rows != staged_rows_) passes_.replay(next_rows(0, rows));
        if (wrote_next_state) std::swap(state_, next_state_);
        logged_rows_ = is_staged_wide_ ? 0 : rows;
    }
    staged_rows_ = 0;
}

void PagedSequence::apply_log() {
    if (!defers_state() || logged_rows_ == 0) return;
    passes_.replay(next_rows(0, 0));
    logged_rows_ = 0;
}

void PagedSequence::drop_pages_from(uint32_t length) noexcept {
    for (std::vector<Block>& pages : pages_) {
        while (pages.size() > pages_for(length)) pages.pop_back();
    }
}

void PagedSequence::drop_old_pages() noexcept {
    for (size_t group = 0; group < pages_.size(); ++group) {
        const uint32_t window = store_.spec.groups[group].window;
        if (window == 0 || window_floor() <= window) continue;
        std::vector<Block>& pages = pages_[group];
        // The pages before the first null one are null already.
        for (uint32_t end = (window_floor() - window) / SI_PAGE_TOKENS; end > 0 && pages[end - 1];
             --end)
            pages[end - 1] = nullptr;
    }
}

void PagedSequence::rest() {
    require_nothing_staged();
    apply_log();
    next_state_ = log_ = nullptr;
    drop_pages_from(length());
    drop_old_pages();
    if (length() != 0) return;
    index_ = bias_ = state_ = nullptr;
    is_biased_ = has_sampled_ = false;
}

void PagedSequence::cut_to(uint32_t length) {
    require_nothing_staged();
    drop_pages_from(length);
    if (length != 0) return;
    state_ = nullptr;
    logged_rows_ = 0;
}

void PagedSequence::take_state_of(Sequence& source) {
    auto& other = static_cast<PagedSequence&>(source);
    other.rest();
    if (other.length() == 0) return;
    std::vector<std::vector<Block>> pages = other.pages_;
    grow_index(other.length(), 0);
    store_.queue.copy(first_token(), other.first_token(), sizeof(int32_t) * other.length());
    pages_ = std::move(pages);
    first_unsent_page_ = 0;
    state_ = other.state_;
    logged_rows_ = other.logged_rows_;
}

void PagedSequence::export_state(StateParts parts, std::span<std::byte> image) {
    require_nothing_staged();
    apply_log();
    const StateTransfer transfer(store_, parts, length());
    transfer.read({pages_, address_of(state_), index_ ? first_token() : 0}, logged_rows_, image);
}

void PagedSequence::take_image(StateParts parts, uint32_t length,
                               std::span<const std::byte> image) {
    require_nothing_staged();
    if (parts == kWholeState) grow_index(length, 0);
    // What the image replaces goes first, so that its memory can serve again.
    logged_rows_ = 0;
    if (state_.use_count() > 1) state_ = nullptr;
    drop_pages_from(length);
    const StateTransfer transfer(store_, parts, length);
    for (uint32_t group = 0; group < pages_.size(); ++group) {
        if (!transfer.has_group(group)) continue;
        pages_[group].clear();
        for (uint32_t index = transfer.first_page(group); index < pages_for(length); ++index)
            own_page(group, index);
    }
    if (!state_ && store_.spec.state_bytes != 0) state_ = store_.take_state();
    transfer.write({pages_, address_of(state_), index_ ? first_token() : 0}, image);
}

}  // namespace sparkinfer::exec
