// Writers of GGUF differ in how they name and join a model's settings and tensors. These functions
// turn each other spelling into the one that the architectures read.
#pragma once

#include <memory>
#include <string_view>

#include "formats/tensor.h"
#include "models/settings.h"

namespace sparkinfer {

// Gives `tensors` itself if nothing changes. Otherwise the result keeps it alive.
std::shared_ptr<const TensorMap> respell_tensors(std::string_view architecture,
                                                 std::shared_ptr<const TensorMap> tensors);

// `stored` has the file's own names. Returns the file's name for each key that was renamed.
Spellings respell_settings(std::string_view architecture, const TensorMap& stored,
                           SettingMap& values);

}  // namespace sparkinfer
