#include "hub/download.h"

#include <openssl/evp.h>
#include <unistd.h>

#include <thread>
#include <utility>
#include <vector>

#include "console.h"
#include "files.h"
#include "hub/retry.h"

namespace cli::hub {
namespace {

namespace fs = std::filesystem;

// The hub's storage refuses a request for all of a huge file, or for all the rest of it.
constexpr uint64_t kLongestRange = uint64_t{1} << 30;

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

// Ends a transfer that has brought all that is wanted.
struct EnoughBytes : std::exception {};

// One request for bytes that `partial` lacks of the file's first `wanted`.
void append_range(HttpClient& http, const RemoteFile& remote, const fs::path& partial,
                  uint64_t wanted, ProgressBar& bar) {
    File file(partial, "ab");
    const uint64_t first = fs::file_size(partial);
    if (first >= wanted) return;
    uint64_t done = first;
    bool first_piece = true, is_whole_file = false;
    const auto append = [&](const Response& response, std::string_view bytes) {
        if (std::exchange(first_piece, false)) {
            is_whole_file = response.status != 206;  // from a server without ranges
            if (is_whole_file) {
                fs::resize_file(partial, done = 0);
            } else if (!response.header("content-range")
                            .starts_with("bytes " + std::to_string(first) + "-")) {
                throw std::runtime_error("the server sent the wrong part of " + remote.name);
            }
        }
        if (bytes.size() > remote.size - done) {
            throw std::runtime_error(remote.name + " is longer than the hub announced");
        }
        file.write(bytes);
        bar.update(done += bytes.size(), wanted);
        if (done > wanted) throw EnoughBytes();
    };
    const uint64_t last = std::min(wanted, first + kLongestRange) - 1;
    try {
        const std::string range = std::to_string(first) + "-" + std::to_string(last);
        if (const long status = http.get(remote.url, range, append).status; status / 100 != 2) {
            throw HubUnavailable(
                format("the download of %s got HTTP %ld", remote.name.c_str(), status));
        }
    } catch (const EnoughBytes&) {
        return file.flush();
    }
    file.flush();
    // A server may shorten a range, but a whole file that ends early is a broken transfer.
    if (is_whole_file ? done < wanted : done == first)
        throw ConnectionLost("the server sent too few bytes");
}

uint64_t size_or_zero(const fs::path& path) {
    return fs::exists(path) ? fs::file_size(path) : 0;
}

}  // namespace

void download_start(HttpClient& http, const RemoteFile& remote, const fs::path& partial,
                    uint64_t bytes) {
    ProgressBar bar("Downloading");
    uint64_t furthest = size_or_zero(partial);
    int retry = 0;
    do {
        try {
            append_range(http, remote, partial, bytes, bar);
        } catch (const ConnectionLost& error) {
            const uint64_t done = fs::file_size(partial);
            if (done <= furthest && retry == kMostRetries) {
                throw HubUnavailable("the download of " + remote.name + " stopped at " +
                                     format_bytes(done) + " of " + format_bytes(remote.size) +
                                     " (" + error.what() + "); run again to resume it");
            }
            if (done <= furthest) std::this_thread::sleep_for(backoff(retry++));
        }
        if (fs::file_size(partial) > furthest) {
            furthest = fs::file_size(partial);
            retry = 0;
        }
    } while (fs::file_size(partial) < bytes);
}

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
    download_start(http, remote, partial, remote.size);
    // Or a power cut could leave the final name on unwritten blocks.
    File(partial, "ab").sync();
    if (has_hash(partial, remote)) return fs::rename(partial, target);
    fs::remove(partial);
    // The fault may lie in the part kept from an earlier run.
    if (kept > 0) return download(http, remote, target);
    throw std::runtime_error("the download of " + remote.name +
                             " does not have the hash that the hub gives, and was deleted");
}

}  // namespace cli::hub
