#include "hub/listing.h"

#include <nlohmann/json.hpp>

#include "hub/settings.h"

namespace cli::hub {
namespace {

using nlohmann::json;

constexpr int kMostPages = 1000;  // of up to 1,000 files each
constexpr size_t kLongestPage = size_t{64} << 20;
constexpr const char* kModelsApi = "/api/models/";

[[noreturn]] void fail(const std::string& reason) {
    throw HubUnavailable(endpoint() + " gave no list of the repository's files (" + reason +
                         "); a file named as hf:owner/repo/file.gguf needs none");
}

struct Page {
    Response response;
    std::string body;
};

Page get_page(HttpClient& http, const std::string& path) {
    Page page;
    page.response = http.get(endpoint() + path, "", [&](const Response&, std::string_view bytes) {
        page.body += bytes;
        if (page.body.size() > kLongestPage) fail("its answer is too long");
    });
    return page;
}

// A page is an array of a tree's entries, or a model's description with its "siblings".
void add_names(const Page& page, std::vector<std::string>& names) {
    if (page.response.status != 200) fail("HTTP " + std::to_string(page.response.status));
    try {
        const json listing = json::parse(page.body);
        if (!listing.is_array()) {
            for (const json& file : listing.at("siblings")) names.push_back(file.at("rfilename"));
            return;
        }
        for (const json& entry : listing) {
            if (entry.at("type") == "file") names.push_back(entry.at("path"));
        }
    } catch (const json::exception&) {
        fail("its answer is a web page or some other text");
    }
}

// From a header such as <https://host/api/models/...>; rel="next". The host is left out, because a
// mirror may pass on the address of the hub behind it. Empty on the last page.
std::string next_path(const std::string& links) {
    const size_t relation = std::min(links.find("rel=\"next\""), links.find("rel=next"));
    if (relation == std::string::npos) return "";
    const size_t start = links.find(kModelsApi, links.rfind('<', relation));
    if (start > relation) fail("its next page is elsewhere");
    return links.substr(start, links.find('>', start) - start);
}

}  // namespace

std::vector<std::string> list_files(HttpClient& http, const std::string& id,
                                    const std::string& revision) {
    Page page = get_page(http, kModelsApi + id + "/tree/" + revision + "?recursive=true");
    // Some mirrors serve only the description.
    if (page.response.status != 200)
        page = get_page(http, kModelsApi + id + "/revision/" + revision);
    std::vector<std::string> names;
    for (int pages = 0; pages < kMostPages; ++pages) {
        add_names(page, names);
        const std::string next = next_path(page.response.header("link"));
        if (next.empty()) return names;
        page = get_page(http, next);
    }
    fail("its pages have no end");
}

}  // namespace cli::hub
