#include "exec/budget.h"

#include <algorithm>

#include "platform/byte_count.h"
#include "platform/error.h"

namespace sparkinfer::exec {

Budget::Charge::~Charge() {
    if (budget_ == nullptr) return;
    budget_->used_ -= bytes_;
    budget_->untouched_ -= untouched_;
}

void Budget::Charge::swap(Charge& other) noexcept {
    std::swap(budget_, other.budget_);
    std::swap(bytes_, other.bytes_);
    std::swap(untouched_, other.untouched_);
}

void Budget::Charge::touch(uint64_t bytes) noexcept {
    bytes = std::min(bytes, untouched_);
    untouched_ -= bytes;
    if (bytes != 0) budget_->untouched_ -= bytes;
}

Budget::Charge Budget::take_guaranteed(uint64_t bytes) noexcept {
    Charge charge;
    charge.budget_ = this;
    used_ += charge.bytes_ = bytes;
    untouched_ += charge.untouched_ = terms_.is_lazy ? bytes : 0;
    return charge;
}

Budget::Charge Budget::take(uint64_t bytes, const std::function<uint64_t()>& free_bytes) {
    const auto refuse = [&](const auto&... reason) {
        fail(SI_OUT_OF_MEMORY, "too little memory: the model's chats and contexts hold ",
             describe_bytes(used_), " and need ", describe_bytes(bytes), " more, but ", reason...);
    };
    if (used_ + bytes > terms_.limit)
        refuse("the budget leaves ", describe_bytes(terms_.limit), " for them");
    const uint64_t reported = free_bytes(),
                   free = reported - std::min<uint64_t>(reported, untouched_);
    if (free < bytes + terms_.reserve) {
        refuse(terms_.memory, " has only ", describe_bytes(free), " free, of which ",
               describe_bytes(terms_.reserve), " are left to other programs");
    }
    return take_guaranteed(bytes);
}

}  // namespace sparkinfer::exec
