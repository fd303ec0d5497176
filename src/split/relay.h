// Parts that take turns. The first runs the pass, and its exchange ops hand layers to the others.
#pragma once

#include "split/composite.h"

namespace sparkinfer::split {

// A plan that answers an exchange op, and its values for the op's inputs and outputs.
struct Answer {
    uint32_t plan;
    std::span<const int32_t> given, returned;
};

struct Link {
    uint32_t part;
    std::vector<Answer> answers;  // the narrow one first
};

// The first `holders` parts have state. Those after them have none, and take a pass in as many
// pieces as their plans need. The parts from `first_on_host` on share their threads.
std::unique_ptr<Group> make_relay(std::span<const Part> parts, size_t holders, size_t first_on_host,
                                  std::map<uint32_t, Link> links);

}  // namespace sparkinfer::split
