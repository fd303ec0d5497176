// The predicate of moe_prepared_a8w4.
#pragma once

#include <string>

#include "device.h"
#include "models/model.h"

namespace sparkinfer {

// Why the path declines this model on this device, or empty if it serves every routed layer.
// The plans of `desc` are ignored.
std::string prepared_experts_objection(const ModelDescription& model, const si_backend& backend,
                                       si_model_desc desc);

}  // namespace sparkinfer
