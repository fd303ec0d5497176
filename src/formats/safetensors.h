// The safetensors container, as Hugging Face folders use it.
#pragma once

#include <string>

#include "formats/tensor.h"

namespace sparkinfer {

struct Safetensors {
    ModelFiles files;
    TensorMap tensors;  // dimensions past the fourth are folded into it
};

// Opens a folder's model.safetensors, or else the shards in its model.safetensors.index.json.
Safetensors open_safetensors(const std::string& directory);

}  // namespace sparkinfer
