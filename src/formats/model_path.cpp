#include "formats/model_path.h"

#include <algorithm>
#include <vector>

#include "formats/ollama_store.h"
#include "platform/error.h"
#include "platform/file.h"

namespace sparkinfer {
namespace {

// An image encoder, a later part of a split model, or a hidden file such as macOS's "._NAME".
bool is_never_a_model(std::string_view name) {
    constexpr size_t kEndBytes = std::string_view("-of-00003.gguf").size();
    const bool is_part =
        name.size() > kEndBytes && name.substr(name.size() - kEndBytes).starts_with("-of-");
    return name.starts_with('.') || name.find("mmproj") != std::string_view::npos ||
           (is_part && !name.substr(0, name.size() - kEndBytes).ends_with("-00001"));
}

// Publishers put drafters and calibration data beside a model.
bool is_companion(std::string_view name) {
    return name.starts_with("mtp-") || name.starts_with("dflash-") || name.starts_with("eagle3-") ||
           name.find("imatrix") != std::string_view::npos;
}

std::string locate_in_folder(const std::string& folder) {
    std::vector<std::string> models;
    for (std::string& name : list_directory(folder)) {
        if (name.ends_with(".safetensors")) return folder;
        if (name.ends_with(".gguf") && !is_never_a_model(name)) models.push_back(std::move(name));
    }
    if (!std::ranges::all_of(models, is_companion)) std::erase_if(models, is_companion);
    if (models.size() == 1) return join_path(folder, models.front());
    // A folder without weights still serves as a vocabulary.
    if (models.empty() || is_file(join_path(folder, "tokenizer.json"))) return folder;
    std::string choices;
    for (const std::string& name : models) choices += "\n  " + join_path(folder, name);
    fail(SI_INVALID_ARGUMENT, "the folder '", folder, "' has several models; name one:", choices);
}

}  // namespace

std::string locate_model(const std::string& name) {
    if (is_directory(name)) return locate_in_folder(name);
    try {
        const InputFile file(name);
    } catch (const Error& error) {
        fail(error.status(), error.what(), ollama_name_hint(name));
    }
    return name;
}

}  // namespace sparkinfer
