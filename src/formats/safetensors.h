// The safetensors container, as Hugging Face folders use it.
#pragma once

#include <string>
#include <vector>

#include "formats/tensor.h"
#include "platform/file.h"

namespace sparkinfer {

struct Safetensors {
    std::vector<MappedFile> files;
    TensorMap tensors;  // dimensions past the fourth are folded into it
};

// Opens a folder's model.safetensors, or else the shards in its model.safetensors.index.json.
Safetensors open_safetensors(const std::string& directory, FileAccess access = FileAccess::kMap);

}  // namespace sparkinfer
