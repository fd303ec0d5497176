#include "hub/names.h"

#include <algorithm>
#include <filesystem>
#include <regex>
#include <set>

#include "console.h"
#include "hub/http.h"

namespace cli::hub {
namespace {

namespace fs = std::filesystem;
using Files = std::vector<std::string>;

// std::regex takes stack for each character that it matches.
constexpr size_t kLongestName = 2048;
constexpr char kSite[] = R"((?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/)";

[[noreturn]] void refuse(const std::string& text) {
    throw std::runtime_error("'" + text +
                             "' is not of the form hf:owner/repo[/file or :quantisation]"
                             "[@revision], nor the URL of a model's page or file");
}

// Unless that would leave none.
Files without(const Files& names, const std::regex& unwanted) {
    Files kept = names;
    std::erase_if(kept, [&](const std::string& name) {
        return std::regex_search(fs::path(name).filename().string(), unwanted);
    });
    return kept.empty() ? names : kept;
}

}  // namespace

bool is_reference(const std::string& model) {
    std::error_code absent;
    return model.starts_with("hf:") ||
           (std::regex_search(model, std::regex(kSite), std::regex_constants::match_continuous) &&
            !fs::exists(model, absent));
}

Reference parse_reference(const std::string& text) {
    if (text.size() > kLongestName) refuse(text);
    const std::string word = R"([\w-][\w.-]*)";
    const std::string revision_group =
        "(refs/(?:pr|convert)/" + word + "|" + word + "(?:%2[Ff]" + word + ")*)";
    const std::regex url(std::string(kSite) + "([^/?#]+/[^/?#]+)(?:/(?:tree|blob|resolve)/" +
                         revision_group + "(/[^?#]*)?)?/?(?:[?#].*)?");
    const std::regex final_revision("(.*)@" + revision_group);
    const std::regex form("hf:(?://)?(" + word + "/" + word + ")(?:@" + revision_group +
                          R"()?(?:/(.*?))?/*(?::([\w-]+))?)");

    std::string name = text;
    std::string revision;
    std::smatch parts;
    if (std::regex_match(text, parts, url)) {
        name = "hf:" + parts.str(1) + unescape(parts.str(3));
        revision = parts.str(2);
    } else if (std::regex_match(text, parts, final_revision) && !is_model_file(parts.str(2))) {
        name = parts.str(1);
        revision = parts.str(2);
    }
    if (!std::regex_match(name, parts, form) || (!revision.empty() && parts[2].matched) ||
        (parts[4].matched && is_model_file(parts.str(3)))) {
        refuse(text);
    }
    revision += parts.str(2);
    std::string path = parts.str(3);
    // A folder's files only make sense together.
    if (path.ends_with(".safetensors") || path.ends_with(".json")) {
        path = fs::path(path).parent_path();
    }
    if (!path.empty() && !is_model_file(path)) path += "/";
    return {parts.str(1), revision.empty() ? "main" : unescape(revision), path, parts.str(4)};
}

bool is_model_file(const std::string& path) {
    const std::string extension = fs::path(path).extension();
    return extension == ".gguf" || extension == ".hfq" || extension.starts_with(".mq");
}

Files gguf_parts(const std::string& name) {
    constexpr std::string_view kShape = "-00000-of-00000.gguf";
    const auto fits = [](char shape, char c) {
        return shape == '0' ? c >= '0' && c <= '9' : shape == c;
    };
    if (name.size() < kShape.size()) return {name};
    const std::string stem = name.substr(0, name.size() - kShape.size());
    const std::string suffix = name.substr(stem.size());
    if (!std::ranges::equal(kShape, suffix, fits)) return {name};
    const int count = std::stoi(suffix.substr(kShape.rfind('-') + 1));
    Files parts;
    for (int part = 1; part <= std::max(count, 1); ++part) {
        parts.push_back(stem + format("-%05d-of-%05d.gguf", part, count));
    }
    return parts;
}

std::string choose_gguf(const Reference& reference, const Files& files) {
    const std::string& id = reference.repository;
    std::set<std::string> found;
    for (const std::string& name : files) {
        const bool vision_part = name.find("mmproj") != std::string::npos;
        if (name.starts_with(reference.path) && name.ends_with(".gguf") && !vision_part) {
            found.insert(gguf_parts(name).front());
        }
    }
    if (found.empty()) {
        throw NotFound("found no model in " + id + "/" + reference.path +
                       ": it takes config.json, tokenizer.json and safetensors weights, "
                       "or a GGUF file, named as hf:owner/repo/file.gguf");
    }
    const std::regex companion("^(mtp|dflash|eagle3)-|imatrix");
    Files models = without({found.begin(), found.end()}, companion);
    const auto listed = [&] {
        std::string text = "; name one:";
        for (const std::string& name : models) text += "\n  hf:" + id + "/" + name;
        return text;
    };
    if (const std::string& tag = reference.quantisation; !tag.empty()) {
        const std::regex has_tag("(^|[-._/])" + tag + "[-./]", std::regex::icase);
        Files tagged = models;
        std::erase_if(tagged, [&](const auto& name) { return !std::regex_search(name, has_tag); });
        if (tagged.empty()) throw NotFound(id + " has no " + tag + " model" + listed());
        // UD-Q4_K_M is another quantisation than Q4_K_M, and a repository may have both.
        models = without(tagged, std::regex("UD-" + tag, std::regex::icase));
    }
    if (models.size() > 1) throw std::runtime_error(id + " has several models" + listed());
    return models.front();
}

}  // namespace cli::hub
