#include "hub/model_files.h"

#include <nlohmann/json.hpp>
#include <set>

#include "console.h"
#include "files.h"
#include "hub/repository.h"
#include "hub/settings.h"

namespace cli::hub {
namespace {

namespace fs = std::filesystem;

struct Reference {
    std::string repository;
    std::string path;  // a model's file, or a folder with a final slash, or empty
};

bool is_model_file(const std::string& path) {
    const std::string extension = fs::path(path).extension();
    return extension == ".gguf" || extension == ".hfq" || extension.starts_with(".mq");
}

Reference parse_reference(const std::string& text) {
    constexpr const char* kNameLetters =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    const std::string rest = text.substr(text.find(':') + 1) + "/";
    size_t start = 0;
    for (int part = 0; part < 2; ++part) {
        const size_t end = rest.find_first_not_of(kNameLetters, start);
        if (end == start || end == std::string::npos || rest[end] != '/' || rest[start] == '.') {
            throw std::runtime_error("'" + text + "' is not of the form hf:owner/repo[/file]");
        }
        start = end + 1;
    }
    std::string path = rest.substr(start);
    while (path.ends_with('/')) path.pop_back();
    // A folder's files only make sense together.
    if (path.ends_with(".safetensors") || path.ends_with(".json"))
        path = fs::path(path).parent_path();
    if (!path.empty() && !is_model_file(path)) path += "/";
    return {rest.substr(0, start - 1), path};
}

// All the parts of NAME-00002-of-00003.gguf, or the file alone if it is not split.
std::vector<std::string> gguf_parts(const std::string& name) {
    constexpr std::string_view kShape = "-00000-of-00000.gguf";
    const auto fits = [](char shape, char c) {
        return shape == '0' ? c >= '0' && c <= '9' : shape == c;
    };
    if (name.size() < kShape.size()) return {name};
    const std::string stem = name.substr(0, name.size() - kShape.size());
    const std::string suffix = name.substr(stem.size());
    if (!std::ranges::equal(kShape, suffix, fits)) return {name};
    const int count = std::stoi(suffix.substr(kShape.rfind('-') + 1));
    std::vector<std::string> parts;
    for (int part = 1; part <= std::max(count, 1); ++part) {
        parts.push_back(stem + format("-%05d-of-%05d.gguf", part, count));
    }
    return parts;
}

fs::path fetch_gguf(Repository& repository, const std::string& name) {
    const std::vector<std::string> parts = gguf_parts(name);
    for (const std::string& part : parts) repository.require(part);
    return repository.require(parts.front());
}

std::set<std::string> shards_in(const fs::path& index_path) {
    const auto index = nlohmann::json::parse(read_text(index_path), nullptr, false);
    std::set<std::string> shards;
    if (index.contains("weight_map")) {
        for (const auto& shard : index["weight_map"]) {
            if (shard.is_string()) shards.insert(shard.get<std::string>());
        }
    }
    if (shards.empty()) throw std::runtime_error(index_path.string() + " names no weight files");
    return shards;
}

// Asks for files by name, since mirrors often cannot list them. Nothing if this is no such folder.
std::optional<fs::path> fetch_folder(Repository& repository, const std::string& folder,
                                     bool vocabulary_only) {
    const std::optional<fs::path> config = repository.find(folder + "config.json");
    if (!config || !repository.find(folder + "tokenizer.json")) return std::nullopt;
    for (const char* name :
         {"tokenizer_config.json", "special_tokens_map.json", "generation_config.json",
          "chat_template.jinja", "chat_template.json"}) {
        repository.find(folder + name);
    }
    if (vocabulary_only) return config->parent_path();
    if (!repository.find(folder + "model.safetensors")) {
        const auto index = repository.find(folder + "model.safetensors.index.json");
        if (!index) return std::nullopt;
        for (const std::string& shard : shards_in(*index)) repository.require(folder + shard);
    }
    return config->parent_path();
}

std::string only_gguf(Repository& repository, const std::string& folder) {
    std::set<std::string> models;
    for (const std::string& name : repository.list()) {
        const bool vision_part = name.find("mmproj") != std::string::npos;
        if (name.starts_with(folder) && name.ends_with(".gguf") && !vision_part) {
            models.insert(gguf_parts(name).front());
        }
    }
    if (models.size() == 1) return *models.begin();
    if (models.empty()) {
        throw NotFound("found no model in " + repository.id() + "/" + folder +
                       ": it takes config.json, tokenizer.json and safetensors weights, "
                       "or a GGUF file, named as hf:owner/repo/file.gguf");
    }
    std::string message = repository.id() + " has several models; name one:";
    for (const std::string& name : models) message += "\n  hf:" + repository.id() + "/" + name;
    throw std::runtime_error(message);
}

fs::path fetch_from(const Reference& reference, HttpClient* http, bool vocabulary_only) {
    Repository repository(reference.repository, http);
    const std::string& path = reference.path;
    std::optional<fs::path> model = is_model_file(path)
                                        ? fetch_gguf(repository, path)
                                        : fetch_folder(repository, path, vocabulary_only);
    if (!model) model = fetch_gguf(repository, only_gguf(repository, path));
    repository.remember_commit();
    return *model;
}

}  // namespace

std::string fetch_model(const std::string& reference, bool vocabulary_only) {
    const Reference parsed = parse_reference(reference);
    std::string why_cache = "HF_HUB_OFFLINE is set";
    if (!offline()) {
        try {
            HttpClient http(endpoint(), access_token());
            return fetch_from(parsed, &http, vocabulary_only);
        } catch (const HubUnavailable& error) {
            why_cache = error.what();
        }
    }
    try {
        const fs::path model = fetch_from(parsed, nullptr, vocabulary_only);
        if (!offline()) notice("using the cached copy, since " + why_cache);
        return model;
    } catch (const NotFound&) {
        throw std::runtime_error("cannot get " + reference + ": " + why_cache + ". The cache in " +
                                 cache_folder().string() + " has no whole copy");
    }
}

}  // namespace cli::hub
