#include "split/rank.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "common/guard.h"

namespace sparkinfer::split {
namespace {

uint64_t digest_of(std::span<const std::byte> bytes) {
    return std::hash<std::string_view>{}(
        {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace

Reply Rank::execute(const Command& command, const Local& local,
                    std::span<std::byte> state) noexcept {
    Local own = leads_ ? local : Local{.weight = local.weight, .lasting = local.lasting};
    own.state = state;
    Reply reply;
    reply.status = guarded(&reply.error, [&] { attempt(command, own, reply); });
    return reply;
}

void Rank::attempt(const Command& command, Local local, Reply& reply) {
    const Head& head = command.head;
    Tokens tokens;
    if ((head.verb == Verb::kRun || head.verb == Verb::kProfile) && head.detached == 0) {
        if (local.tokens == nullptr) {
            tokens.own.resize(command.outputs.size());
            local.tokens = tokens.own.data();
        }
        tokens.place = {local.tokens, command.outputs.size()};
    }
    reply.result = member_.execute(command, local);
    if (head.verb == Verb::kRun && head.in_parts != 0) {
        in_parts_ = std::move(tokens);
    } else if (head.verb == Verb::kRun && head.detached == 0) {
        queued_.push_back(std::move(tokens));
    } else if (head.verb == Verb::kAdvance && reply.result != 0) {
        queued_.push_back(std::move(in_parts_.value()));
    } else if (head.verb == Verb::kWait) {
        reply.digest = digest_of(std::as_bytes(queued_.front().place));
        queued_.pop_front();
    }
}

uint32_t Team::submit(const Command& command, const Local& local, States states) {
    if (has_failed()) fail(SI_DEVICE, "the model cannot be used since ", failure_);
    std::vector<Reply> replies;
    try {
        replies = gather(command, local, states);
    } catch (const std::exception& lost) {
        failure_ = lost.what();
        throw;
    }
    const auto blame = [](const Reply& reply) {
        return reply.status == SI_OK ? 0 : reply.status == kAbandoned ? 1 : 2;
    };
    if (const auto worst = std::ranges::max_element(replies, {}, blame); worst->status != SI_OK) {
        const std::string message =
            concat("rank ", worst - replies.begin(), " failed: ", worst->error.message);
        if (is_joint(command.head.verb)) failure_ = message;
        fail(worst->status, message);
    }
    for (size_t rank = 1; rank < replies.size(); ++rank) {
        if (replies[rank].result == replies[0].result && replies[rank].digest == replies[0].digest)
            continue;
        failure_ = concat("rank ", rank, " has other weights or results than rank 0");
        fail(SI_DEVICE, failure_);
    }
    return replies[0].result;
}

void Team::list_stages(uint32_t plan, uint32_t rows, const Local& local) const {
    first_rank().member().model().list_stages(plan, rows, local.on_stage, local.user);
}

void add_in_order(std::span<const float* const> ranks, size_t first, size_t end, float* sums) {
    std::copy(ranks[0] + first, ranks[0] + end, sums + first);
    for (const float* partial : ranks.subspan(1)) {
        for (size_t i = first; i < end; ++i) sums[i] += partial[i];
    }
}

void set_side_by_side(std::span<const float* const> ranks, size_t rows, size_t width,
                      float* output) {
    for (size_t row = 0; row < rows; ++row) {
        for (const float* part : ranks) output = std::copy_n(part + row * width, width, output);
    }
}

}  // namespace sparkinfer::split
