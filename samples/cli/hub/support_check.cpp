#include "hub/support_check.h"

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "library.h"

namespace cli::hub {
namespace {

namespace fs = std::filesystem;

// Nothing gives a header's length, so longer and longer starts of the file are tried. A vocabulary
// of 250,000 tokens takes about 11 MiB, and the later parts of a split file have none.
constexpr uint64_t kShortestStart = uint64_t{4} << 20;
constexpr uint64_t kLongestStart = uint64_t{64} << 20;

class TemporaryFolder {
public:
    TemporaryFolder() : path_(fs::temp_directory_path() / "sparkinfer-XXXXXX") {
        if (mkdtemp(path_.data()) == nullptr) {
            throw std::system_error(errno, std::generic_category(),
                                    "cannot create " + path_ + " (TMPDIR moves it)");
        }
    }
    ~TemporaryFolder() {
        std::error_code ignored;
        fs::remove_all(path_, ignored);
    }
    TemporaryFolder(const TemporaryFolder&) = delete;
    TemporaryFolder& operator=(const TemporaryFolder&) = delete;

    fs::path place_for(const std::string& name) const { return path_ / fs::path(name).filename(); }

private:
    std::string path_;
};

// Returns whether the library could read the whole header. `path` stands in for `name`.
bool ask_library(const std::string& path, const std::string& name) {
    sparkinfer_config config;
    sparkinfer_config_init(&config, sizeof config);
    config.backend = SPARKINFER_BACKEND_CPU;  // which runs every supported model
    const auto refuse_if_unsupported = [&](const LibraryError& error) {
        if (error.status() != SPARKINFER_ERROR_UNSUPPORTED) return;
        std::string reason = error.what();
        if (const size_t found = reason.find(path); found != std::string::npos) {
            reason.replace(found, path.size(), fs::path(path).filename());
        }
        throw std::runtime_error("the weights of " + name + " were not downloaded: " + reason);
    };
    bool may_be_drafter = false;  // whose vocabulary is never read
    try {
        sparkinfer_memory_plan plan{};
        plan.size = sizeof plan;
        call(sparkinfer_plan_memory, path.data(), path.size(), &config, &plan);
    } catch (const LibraryError& error) {
        refuse_if_unsupported(error);
        may_be_drafter = error.status() == SPARKINFER_ERROR_BAD_MODEL;
    }
    try {
        config.vocabulary_only = 1;
        sparkinfer_model* vocabulary = nullptr;
        call(sparkinfer_model_load, path.data(), path.size(), &config, &vocabulary);
        sparkinfer_model_free(vocabulary);
        return true;
    } catch (const LibraryError& error) {
        if (!may_be_drafter) refuse_if_unsupported(error);
        return !may_be_drafter;
    }
}

}  // namespace

void check_folder(const Repository& repository, const fs::path& folder) {
    ask_library(folder, "hf:" + repository.id());
}

// The library sees sparse files of the real sizes, which hold zeros after their starts.
void check_headers(Repository& repository, const std::vector<std::string>& parts) {
    const auto is_large = [&](const std::string& part) {
        return repository.bytes_to_download(part) > kShortestStart;
    };
    if (std::ranges::none_of(parts, is_large)) return;
    const TemporaryFolder folder;
    const auto extend = [&](const std::string& part, uint64_t from, uint64_t to) {
        const fs::path stand_in = folder.place_for(part);
        const uint64_t size = repository.bytes_to_download(part);
        if (from > 0) fs::resize_file(stand_in, from);
        repository.fetch_start(part, stand_in, std::min(to, size));
        fs::resize_file(stand_in, size);
    };
    for (const std::string& part : parts) {
        if (is_large(part)) {
            extend(part, 0, kShortestStart);
        } else {
            fs::create_symlink(fs::absolute(repository.require(part)), folder.place_for(part));
        }
    }
    const std::string& first = parts.front();
    const uint64_t longest = std::min(kLongestStart, repository.bytes_to_download(first));
    const std::string name = "hf:" + repository.id() + "/" + first;
    for (uint64_t bytes = kShortestStart;
         !ask_library(folder.place_for(first), name) && bytes < longest; bytes *= 2) {
        extend(first, bytes, 2 * bytes);
    }
}

}  // namespace cli::hub
