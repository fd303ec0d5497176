// What architectures are described from: settings and tensors, whichever container they came in.
#pragma once

#include <memory>
#include <string>

#include "formats/gguf.h"
#include "models/settings.h"

namespace sparkinfer {

struct Hfq;
struct Safetensors;

struct Checkpoint {
    std::string architecture;  // as the source spells it
    std::string name;
    ModelSettings settings;
    std::shared_ptr<const TensorMap> tensors = {};
    std::string tensor_prefix = {};    // of the language model's tensors, the head aside
    std::string supported_types = {};  // in its container, for error messages
    ModelFiles files = {};             // where the tensors are
    std::string head_prefix = {};
};

Checkpoint gguf_checkpoint(const std::shared_ptr<const Gguf>& gguf, const std::string& path);
Checkpoint hfq_checkpoint(const std::shared_ptr<const Hfq>& hfq);

// Reads config.json alone, so that a folder can be judged before its weights are opened.
Checkpoint read_folder_config(const std::string& directory);
void add_folder_tensors(Checkpoint& checkpoint, const std::shared_ptr<const Safetensors>& files);

}  // namespace sparkinfer
