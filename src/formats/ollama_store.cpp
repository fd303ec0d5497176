#include "formats/ollama_store.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "formats/diagnose.h"
#include "formats/json_file.h"
#include "formats/json_tree.h"
#include "platform/error.h"
#include "platform/file.h"

namespace sparkinfer {
namespace {

using Names = std::vector<std::string>;

std::string variable(const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets one
    return value != nullptr ? value : "";
}

Names stores() {
    if (std::string chosen = variable("OLLAMA_MODELS"); !chosen.empty()) return {std::move(chosen)};
    return {variable("HOME") + "/.ollama/models", "/usr/share/ollama/.ollama/models"};
}

// The host, the namespace, the model and the tag.
Names parts_of(const std::string& name) {
    Names parts(1);
    for (const char letter : name) {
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
        fail(SI_INVALID_ARGUMENT, quote_name("ollama:" + name),
             " is not of the form ollama:name[:tag]");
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

std::string locate_ollama_model(const std::string& name) {
    const Names parts = parts_of(name);
    std::string searched;
    for (const std::string& store : stores()) {
        const std::string manifest = find_manifest(store, parts);
        if (!manifest.empty()) return join_path(store, model_blob(manifest));
        searched += concat(searched.empty() ? "'" : " or '", store, "'");
    }
    fail(SI_IO, "Ollama has no model ", quote_name(name), " in ", searched,
         "; get it with 'ollama pull', or set OLLAMA_MODELS to the folder that has it");
}

}  // namespace sparkinfer
