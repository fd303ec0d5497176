#include "formats/ollama_store.h"

#include <algorithm>
#include <vector>

#include "formats/diagnose.h"
#include "formats/json_file.h"
#include "formats/json_tree.h"
#include "platform/error.h"
#include "platform/file.h"

namespace sparkinfer {
namespace {

using Names = std::vector<std::string>;

constexpr std::string_view kPrefix = "ollama:";

Names stores_to_search(std::string_view store, std::string_view home) {
    if (!store.empty()) return {std::string(store)};
    Names stores = {"/usr/share/ollama/.ollama/models"};
    if (!home.empty()) stores.insert(stores.begin(), join_path(home, ".ollama/models"));
    return stores;
}

// The host, the namespace, the model and the tag.
Names parts_of(const std::string& name) {
    Names parts(1);
    for (const char letter : name.substr(kPrefix.size())) {
        if (letter == '/') {
            parts.emplace_back();
        } else {
            parts.back() += letter;
        }
    }
    const size_t colon = parts.back().rfind(':');
    std::string tag = colon == std::string::npos ? "latest" : parts.back().substr(colon + 1);
    parts.back() = parts.back().substr(0, colon);
    parts.push_back(std::move(tag));
    if (parts.size() == 2) parts.insert(parts.begin(), "library");
    if (parts.size() == 3) parts.insert(parts.begin(), "registry.ollama.ai");
    if (parts.size() != 4 || std::ranges::any_of(parts, &std::string::empty)) {
        fail(SI_INVALID_ARGUMENT, quote_name(name), " is not of the form ollama:name[:tag]");
    }
    return parts;
}

// Ollama's names ignore case. The result is empty if the store lacks the model.
std::string find_manifest(const std::string& store, const Names& parts) {
    const auto lower = [](char letter) {
        return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
    };
    std::string path = join_path(store, "manifests");
    for (const std::string& part : parts) {
        const Names names = is_directory(path) ? list_directory(path) : Names();
        const auto found = std::ranges::find_if(names, [&](const std::string& name) {
            return std::ranges::equal(name, part, {}, lower, lower);
        });
        if (found == names.end()) return "";
        path = join_path(path, *found);
    }
    return path;
}

std::string text_in(const nlohmann::json& layer, const char* key) {
    const auto found = layer.find(key);
    return found != layer.end() && found->is_string() ? found->get<std::string>() : "";
}

std::string model_blob(const std::string& manifest_path) {
    const JsonTree manifest = read_json_object(manifest_path);
    std::string digest;
    if (const auto layers = manifest->find("layers"); layers != manifest->end()) {
        for (const nlohmann::json& layer : *layers) {
            const std::string type = text_in(layer, "mediaType");
            if (type == "application/vnd.ollama.image.model") digest = text_in(layer, "digest");
            if (type == "application/vnd.ollama.image.adapter") {
                fail(SI_UNSUPPORTED, "'", manifest_path,
                     "' adds a LoRA adapter to its model, and an ollama: name does not apply one");
            }
        }
    }
    constexpr std::string_view kKind = "sha256:";
    if (!digest.starts_with(kKind) ||
        digest.find_first_not_of("0123456789abcdef", kKind.size()) != std::string::npos) {
        fail(SI_BAD_MODEL, "'", manifest_path,
             "' names no GGUF file; a model that runs in Ollama's cloud has none");
    }
    return "blobs/sha256-" + digest.substr(kKind.size());
}

}  // namespace

std::string resolve_ollama_name(const std::string& name, std::string_view store,
                                std::string_view home) {
    if (!name.starts_with(kPrefix) || is_file(name) || is_directory(name)) return name;
    const Names parts = parts_of(name);
    std::string searched;
    for (const std::string& folder : stores_to_search(store, home)) {
        const std::string manifest = find_manifest(folder, parts);
        if (!manifest.empty()) return join_path(folder, model_blob(manifest));
        searched += concat(searched.empty() ? "'" : " or '", folder, "'");
    }
    fail(SI_IO, "Ollama has no model ", quote_name(name.substr(kPrefix.size())), " in ", searched,
         "; get it with 'ollama pull', or set OLLAMA_MODELS to the folder that has it");
}

std::string ollama_name_hint(const std::string& name) {
    if (name.starts_with(kPrefix)) return "; sparkinfer_resolve_ollama_name gives its path";
    const std::string last = file_name(name);
    const bool is_path = name.empty() || name.starts_with('/') || name.starts_with('.') ||
                         name.ends_with(".gguf") || name.ends_with(".hfq") ||
                         name.ends_with(".safetensors");
    const bool is_remote = name.starts_with("hf:") || name.find("://") != std::string::npos;
    // With a slash and no tag, it is more likely a folder or a repository.
    if (is_path || is_remote || (last != name && last.find(':') == std::string::npos)) return "";
    return concat("; for a model that Ollama has, write ", quote_name(concat(kPrefix, name)));
}

}  // namespace sparkinfer
