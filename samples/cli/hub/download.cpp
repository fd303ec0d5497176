#include "hub/download.h"

#include <openssl/evp.h>
#include <unistd.h>

#include <thread>
#include <utility>
#include <vector>

#include "console.h"
#include "files.h"

namespace cli::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kTriesWithoutProgress = 3;

bool has_hash(const fs::path& path, const RemoteFile& remote) {
    const bool git_blob = remote.hash.size() == 40;
    const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
    if (!state || !EVP_DigestInit(state.get(), git_blob ? EVP_sha1() : EVP_sha256())) {
        throw std::runtime_error("OpenSSL cannot hash " + remote.name);
    }
    if (git_blob) {
        const std::string header = "blob " + std::to_string(remote.size);
        EVP_DigestUpdate(state.get(), header.c_str(), header.size() + 1);
    }
    File file(path, "rb");
    ProgressBar bar("Checking");
    std::vector<char> buffer(1 << 20);
    uint64_t done = 0;
    while (const size_t count = file.read(buffer.data(), buffer.size())) {
        EVP_DigestUpdate(state.get(), buffer.data(), count);
        bar.update(done += count, remote.size);
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    EVP_DigestFinal(state.get(), digest, &length);
    std::string hex;
    for (unsigned i = 0; i < length; ++i) hex += format("%02x", digest[i]);
    return hex == remote.hash;
}

// One request for the bytes that `partial` lacks.
void append_rest(HttpClient& http, const RemoteFile& remote, const fs::path& partial) {
    File file(partial, "ab");
    uint64_t done = fs::file_size(partial);
    ProgressBar bar("Downloading");
    bool first_piece = true;
    const auto append = [&](const Response& response, std::string_view bytes) {
        // A server without ranges sends the whole file.
        if (std::exchange(first_piece, false) && response.status != 206) {
            fs::resize_file(partial, done = 0);
        }
        if (bytes.size() > remote.size - done) {
            throw std::runtime_error(remote.name + " is longer than the hub announced");
        }
        file.write(bytes);
        bar.update(done += bytes.size(), remote.size);
    };
    if (done < remote.size) {
        const long status = http.get(remote.url, done, append).status;
        if (status / 100 != 2) {
            throw std::runtime_error(
                format("cannot download %s: HTTP %ld", remote.name.c_str(), status));
        }
    }
    file.flush();
    if (done < remote.size) throw HubUnavailable("the server sent too few bytes");
    // Or a power cut could leave the final name on unwritten blocks.
    file.sync();
}

uint64_t size_or_zero(const fs::path& path) {
    return fs::exists(path) ? fs::file_size(path) : 0;
}

void complete(HttpClient& http, const RemoteFile& remote, const fs::path& partial) {
    uint64_t furthest = size_or_zero(partial);
    for (int failures = 0;;) {
        try {
            return append_rest(http, remote, partial);
        } catch (const HubUnavailable& error) {
            const uint64_t done = fs::file_size(partial);
            failures = done > furthest ? 0 : failures + 1;
            furthest = std::max(furthest, done);
            if (failures == kTriesWithoutProgress) {
                throw std::runtime_error("the download of " + remote.name + " stopped at " +
                                         format_bytes(done) + " of " + format_bytes(remote.size) +
                                         " (" + error.what() + "); run again to resume it");
            }
            std::this_thread::sleep_for(std::chrono::milliseconds(500) * failures);
        }
    }
}

}  // namespace

void download(HttpClient& http, const RemoteFile& remote, const fs::path& target) {
    const fs::path partial = target.string() + ".incomplete";
    if (size_or_zero(partial) > remote.size) fs::remove(partial);
    const uint64_t kept = size_or_zero(partial);
    if (const uint64_t free = fs::space(target.parent_path()).available;
        free < remote.size - kept) {
        throw std::runtime_error(remote.name + " needs " + format_bytes(remote.size - kept) +
                                 ", but " + target.parent_path().string() + " has " +
                                 format_bytes(free) + " free; HF_HOME moves the cache");
    }
    notice((kept > 0 ? "resuming " : "downloading ") + remote.name + " (" +
           format_bytes(remote.size) + ")");
    complete(http, remote, partial);
    if (has_hash(partial, remote)) return fs::rename(partial, target);
    fs::remove(partial);
    // The fault may lie in the part kept from an earlier run.
    if (kept > 0) return download(http, remote, target);
    throw std::runtime_error("the download of " + remote.name +
                             " does not have the hash that the hub gives, and was deleted");
}

}  // namespace cli::hub
