#pragma once

#include "conformance/network.h"

namespace sparkinfer::conformance {

// Router logits and biases that take few values, so that many experts tie.
void fill_ties(Random& random, std::span<float> row);
void fill_tied_bias(Random& random, std::span<float> row);

// Routed experts and a gated shared one, with inputs and an output of their own.
void add_small_experts(Sketch& plan);

}  // namespace sparkinfer::conformance
