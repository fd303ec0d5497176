#include "hub/model_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "console.h"
#include "files.h"
#include "hub/names.h"
#include "hub/repository.h"
#include "hub/settings.h"
#include "hub/support_check.h"

namespace cli::hub {
namespace {

namespace fs = std::filesystem;

fs::path fetch_gguf(Repository& repository, const std::string& name, bool vocabulary_only) {
    const std::vector<std::string> parts = gguf_parts(name);
    // The vocabulary of any architecture can be used, and whether an HFQ file is supported also
    // depends on its scales, which are not in its header.
    if (!vocabulary_only && name.ends_with(".gguf")) check_headers(repository, parts);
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
    if (!config || !repository.has(folder + "tokenizer.json")) return std::nullopt;
    for (const char* name : {"tokenizer_config.json", "special_tokens_map.json",
                             "generation_config.json", "chat_template.jinja", "chat_template.json",
                             "additional_chat_templates/tool_use.jinja"}) {
        repository.find(folder + name);
    }
    // It comes last, so that a cached folder with a tokenizer has its templates too.
    repository.require(folder + "tokenizer.json");
    if (vocabulary_only) return config->parent_path();
    std::set<std::string> shards = {"model.safetensors"};
    if (!repository.has(folder + "model.safetensors")) {
        const auto index = repository.find(folder + "model.safetensors.index.json");
        if (!index) return std::nullopt;
        shards = shards_in(*index);
    }
    const auto is_missing = [&](const std::string& shard) {
        return repository.bytes_to_download(folder + shard) > 0;
    };
    if (std::ranges::any_of(shards, is_missing)) check_folder(repository, config->parent_path());
    for (const std::string& shard : shards) repository.require(folder + shard);
    return config->parent_path();
}

fs::path fetch_from(Repository& repository, const Reference& reference, bool vocabulary_only) {
    const std::string& path = reference.path;
    if (is_model_file(path)) return fetch_gguf(repository, path, vocabulary_only);
    if (reference.quantisation.empty()) {
        if (const auto folder = fetch_folder(repository, path, vocabulary_only)) return *folder;
    }
    return fetch_gguf(repository, choose_gguf(reference, repository.list()), vocabulary_only);
}

fs::path fetch_from_hub(const Reference& reference, bool vocabulary_only, bool waits) {
    HttpClient http(endpoint(), access_token(), waits);
    Repository repository(reference, http);
    try {
        fs::path model = fetch_from(repository, reference, vocabulary_only);
        repository.remember_commit();
        return model;
    } catch (const NotFound& error) {
        // A mirror that never named a commit may not know the repository at all.
        if (repository.commit().empty()) throw HubUnavailable(error.what());
        throw;
    }
}

struct CachedCopy {
    std::optional<fs::path> model;
    std::string commit;
    std::string objection;  // why there is no model, if that is more than a missing file
};

// Fetching one file of a new commit leaves the others behind in older ones, so all are searched.
CachedCopy find_in_cache(const Reference& reference, bool vocabulary_only) {
    for (const std::string& commit : cached_commits(reference)) {
        Repository repository(reference, commit);
        try {
            return {fetch_from(repository, reference, vocabulary_only), commit, ""};
        } catch (const NotFound&) {
            continue;
        } catch (const std::runtime_error& error) {
            return {std::nullopt, commit, error.what()};
        }
    }
    return {};
}

}  // namespace

std::string fetch_model(const std::string& reference, bool vocabulary_only) {
    const Reference parsed = parse_reference(reference);
    const CachedCopy cached = find_in_cache(parsed, vocabulary_only);
    std::string why_cache = "HF_HUB_OFFLINE is set";
    if (!offline()) {
        try {
            return fetch_from_hub(parsed, vocabulary_only, /*waits=*/!cached.model);
        } catch (const HubUnavailable& error) {
            why_cache = error.what();
        }
    }
    if (!cached.model) {
        throw std::runtime_error(
            "cannot get " + reference + ": " + why_cache + ". " +
            (cached.objection.empty()
                 ? "The cache in " + cache_folder().string() + " has no whole copy"
                 : "In the cache, " + cached.objection));
    }
    if (cached.commit != remembered_commit(parsed)) {
        notice("using the cached copy from the commit " + cached.commit + ", since " + why_cache);
    } else if (!offline()) {
        notice("using the cached copy, since " + why_cache);
    }
    return *cached.model;
}

}  // namespace cli::hub
