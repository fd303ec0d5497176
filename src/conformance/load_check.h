// The check at load, which keeps a faulty driver or kernel from giving wrong tokens.
#pragma once

#include <memory>
#include <string>

#include "device.h"

namespace sparkinfer::conformance {

// Runs a few small cases for each weight type and kind of op in the model. A wrong result is
// SI_DEVICE. The device stays open, with its compiled kernels, for as long as the result is kept.
std::shared_ptr<void> check_at_load(const si_backend& backend, const si_model_desc& desc,
                                    const std::string& device_name);

}  // namespace sparkinfer::conformance
