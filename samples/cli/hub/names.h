// The ways to name a model on the Hugging Face hub, and which GGUF file a name means.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace cli::hub {

struct Reference {
    std::string repository;  // as "owner/repo"
    std::string revision;    // a branch, a tag or a commit
    std::string path;        // a model's file, or a folder with a final slash, or empty
    std::string quantisation;
};

struct NotFound : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// A path that exists is no URL, whatever it looks like.
bool is_reference(const std::string& model);
Reference parse_reference(const std::string& text);

bool is_model_file(const std::string& path);
// All the parts of NAME-00002-of-00003.gguf, or the file alone if it is not split.
std::vector<std::string> gguf_parts(const std::string& name);
// The first part of the one GGUF model in the reference's folder that has its quantisation.
std::string choose_gguf(const Reference& reference, const std::vector<std::string>& files);

}  // namespace cli::hub
