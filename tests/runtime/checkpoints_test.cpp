#include "runtime/checkpoints.h"

#include <doctest/doctest.h>

namespace sparkinfer {
namespace {

using Lengths = std::vector<uint32_t>;

Lengths lengths_of(const std::vector<StateCheckpoint>& checkpoints) {
    Lengths lengths;
    lengths.reserve(checkpoints.size());
    for (const StateCheckpoint& checkpoint : checkpoints) lengths.push_back(checkpoint.length);
    return lengths;
}

TEST_CASE("eight checkpoints keep an edit at any depth within three times its least work") {
    Checkpoints checkpoints(8);
    for (uint32_t turns = 1; turns <= 100; ++turns) {
        checkpoints.add(turns, true);
        const Lengths kept = lengths_of(checkpoints.share_all());
        REQUIRE(kept.size() == std::min(turns, 8U));
        for (uint32_t unchanged = 0; unchanged < turns; ++unchanged) {
            uint32_t reused = 0;
            for (const uint32_t length : kept) reused = length <= unchanged ? length : reused;
            CHECK(turns - reused <= (unchanged + 1 == turns ? 1 : 3) * (turns - unchanged));
        }
    }
}

TEST_CASE("vital checkpoints go in their order") {
    const std::vector<Lengths> by_capacity = {{}, {3}, {3, 6}, {2, 3, 6}, {1, 2, 3, 6}};
    for (size_t capacity = 0; capacity < by_capacity.size(); ++capacity) {
        Checkpoints checkpoints(capacity);
        for (uint32_t length = 1; length <= 6; ++length) checkpoints.add(length, length <= 3);
        CHECK(lengths_of(checkpoints.share_all()) == by_capacity[capacity]);
        CHECK(lengths_of(checkpoints.share_vital()) == by_capacity[std::min<size_t>(capacity, 3)]);
    }
}

TEST_CASE("a buffer is used again, unless it was shared") {
    Checkpoints checkpoints(1);
    checkpoints.add(1, true)->state = std::make_unique<std::byte[]>(1);
    CHECK(checkpoints.add(2, true)->state.get() != nullptr);
    const std::vector<StateCheckpoint> shared = checkpoints.share_all();
    CHECK(checkpoints.add(3, true)->state.get() == nullptr);
    CHECK(shared.at(0).state.get() != nullptr);
}

}  // namespace
}  // namespace sparkinfer
