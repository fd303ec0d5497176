// The check at load, which keeps a faulty driver or kernel from giving wrong tokens.
#pragma once

#include "device.h"
#include "vulkan/device.h"

namespace sparkinfer::vulkan {

// Runs a few small cases of the conformance suite for each weight type and kind of op in the model,
// through a table that does not check. A wrong result is SI_DEVICE. A case that has passed on this
// open device is not run again.
void require_known_answers(const si_backend& unchecked, Device& device, const si_model_desc& desc);

}  // namespace sparkinfer::vulkan
