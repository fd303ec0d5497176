#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <latch>
#include <thread>

#include "platform/dynamic_library.h"
#include "platform/file.h"
#include "platform/pages.h"
#include "platform/parallel.h"
#include "platform/scratch.h"

using namespace sparkinfer;
using namespace sparkinfer::testing;

TEST_CASE("a file is read whole") {
    const Scratch folder;
    const std::string bytes("a\0\r\nb", 5);
    CHECK(read_file(folder.write("data", bytes)) == bytes);
    CHECK(read_file(folder.write("empty", "")).empty());
}

TEST_CASE("a path that is not a readable file is named, with the reason") {
    const Scratch folder;
    const std::string absent = join_path(folder.path(), "absent");
    check_error([&] { read_file(absent); }, SI_IO, {absent, "No such file"});
    check_error([&] { read_file(folder.path()); }, SI_IO, {folder.path(), "a folder"});
    const std::string with_nul = folder.write("data", "x") + std::string("\0more", 5);
    check_error([&] { read_file(with_nul); }, SI_INVALID_ARGUMENT, {"NUL"});
    CHECK(!is_file(with_nul));
    CHECK(!is_file(folder.path()));
    CHECK(is_directory(folder.path()));
    CHECK(!is_directory(absent));
}

namespace {

namespace fs = std::filesystem;

void replace(const std::string& path, std::string_view text) {
    ReplacingFile file(path);
    file.write_at(0, std::as_bytes(std::span(text)));
    file.commit();
}

struct Ownership {
    uid_t user;
    gid_t group;
    mode_t mode;

    bool operator==(const Ownership&) const = default;
};

Ownership ownership_of(const std::string& path) {
    struct stat status {};
    REQUIRE(stat(path.c_str(), &status) == 0);
    return {status.st_uid, status.st_gid, status.st_mode & ALLPERMS};
}

void set_ownership(const std::string& path, const Ownership& ownership) {
    REQUIRE(chown(path.c_str(), ownership.user, ownership.group) == 0);
    REQUIRE(chmod(path.c_str(), ownership.mode) == 0);
}

// Lets root act as an ordinary user for a while.
struct ActingAs {
    explicit ActingAs(uid_t user) { REQUIRE(seteuid(user) == 0); }
    ActingAs(const ActingAs&) = delete;
    ActingAs& operator=(const ActingAs&) = delete;
    ~ActingAs() { CHECK(seteuid(0) == 0); }
};

}  // namespace

TEST_CASE("a replacement follows a chain of dangling links, each from its own folder") {
    const Scratch folder;
    const fs::path root = folder.path();
    fs::create_directory(root / "inner");
    fs::create_symlink("inner/second", root / "first");
    fs::create_symlink("third", root / "inner/second");
    fs::create_symlink(root / "target", root / "inner/third");
    replace(root / "first", "new");
    CHECK(read_file(root / "target") == "new");
    CHECK(ownership_of(root / "target").mode == 0600);
    for (const char* link : {"first", "inner/second", "inner/third"}) {
        CHECK(fs::is_symlink(root / link));
    }

    fs::create_symlink("loop", root / "loop");
    check_error([&] { replace(root / "loop", "new"); }, SI_IO, {"loop", "symbolic links"});
    fs::create_symlink("absent/target", root / "astray");
    check_error([&] { replace(root / "astray", "new"); }, SI_IO, {"astray", "No such file"});
    CHECK(fs::is_symlink(root / "astray"));
}

TEST_CASE("a replacement keeps the owner, the group and the mode") {
    constexpr unsigned kUser = 12345, kOther = 23456;
    const Scratch folder;
    const std::string path = folder.write("file", "old");
    // Only root can set up a file of another user.
    const bool is_root = geteuid() == 0;
    const Ownership given{is_root ? kUser : geteuid(), is_root ? kOther : getegid(), 0664};
    set_ownership(path, given);
    replace(path, "new");
    CHECK(read_file(path) == "new");
    CHECK(ownership_of(path) == given);
    if (!is_root) return;

    fs::permissions(folder.path(), fs::perms::all);
    {
        const ActingAs owner_outside_the_group(kUser);
        replace(path, "newer");
    }
    CHECK(ownership_of(path) == Ownership{kUser, getegid(), 0644});
    {
        const ActingAs another_user(kOther);
        check_error([&] { replace(path, "taken"); }, SI_IO, {"keep the owner", path});
    }
    CHECK(read_file(path) == "newer");
    CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("paths are joined and split") {
    CHECK(join_path("a", "b") == "a/b");
    CHECK(join_path("a/", "b") == "a/b");
    CHECK(file_name("/a/b c//") == "b c");
    CHECK(file_name("b") == "b");
    CHECK(file_name("/").empty());
}

TEST_CASE("a dynamic library gives its symbols, or the loader's words") {
    const DynamicLibrary maths("libm.so.6");
    const auto cube_root = reinterpret_cast<double (*)(double)>(maths.symbol("cbrt"));
    REQUIRE((cube_root != nullptr));
    CHECK(cube_root(27) == doctest::Approx(3));
    CHECK(maths.symbol("no_such_symbol") == nullptr);
    const Scratch folder;
    const std::string path = folder.write("libbroken.so", std::string(100, 'x'));
    check_error([&] { DynamicLibrary{path}; }, SI_DEVICE, {path, "ELF"});
}

TEST_CASE("the library's folder is absolute") {
    CHECK(library_directory() ==
          std::filesystem::canonical("/proc/self/exe").parent_path().string());
}

TEST_CASE("parallel_for visits each index once") {
    for (const uint32_t threads : {0, 1, 3, 50}) {
        for (const size_t count : {0, 1, 37}) {
            std::vector<std::atomic<int>> visits(count);
            parallel_for(threads, count, [&](size_t index) { ++visits.at(index); });
            for (const auto& visit : visits) CHECK(visit == 1);
        }
    }
}

TEST_CASE("parallel_for runs on several threads at once, and rethrows") {
    std::latch all_started(3);
    const auto body = [&](size_t index) {
        all_started.arrive_and_wait();
        if (index > 0) fail(SI_NUMERIC, "from a helper");
    };
    check_error([&] { parallel_for(3, 3, body); }, SI_NUMERIC, {"from a helper"});
}

TEST_CASE("a loop reports its lowest failing index, even if a higher one fails sooner") {
    std::latch both_started(2);
    const auto body = [&](size_t index) {
        both_started.arrive_and_wait();
        // The pause only lets the other step fail first. The result must not depend on it.
        if (index == 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
        fail(SI_BAD_MODEL, "from step ", index);
    };
    check_error([&] { parallel_for(2, 2, body); }, SI_BAD_MODEL, {"from step 0"});
}

TEST_CASE("a crew works while its owner does not, and serves again after a failure") {
    LoopCrew crew(2);
    std::latch done(5);
    crew.start(5, [&](size_t) { done.count_down(); });
    done.wait();
    crew.finish();
    crew.start(3, [](size_t) { fail(SI_IO, "from a step"); });
    check_error([&] { crew.finish(); }, SI_IO, {"from a step"});
    std::atomic<size_t> sum = 0;
    crew.start(100, [&](size_t index) { sum += index; });
    crew.finish();
    CHECK(sum == 4950);
}

TEST_CASE("discarding pages spares the bytes that are kept") {
    constexpr size_t kHuge = 2 << 20, kKept = kHuge + 5;
    const auto pages = reserve_huge_pages(4 * kHuge);
    const std::span all(pages.get(), 4 * kHuge);
    std::ranges::fill(all, std::byte{1});
    discard_pages(pages.get(), kKept, all.size());
    // Private pages come back as zeros.
    const auto spared = static_cast<size_t>(std::ranges::find(all, std::byte{0}) - all.begin());
    CHECK((spared >= kKept && spared < kKept + kHuge));
    CHECK(static_cast<size_t>(std::ranges::count(all, std::byte{1})) == spared);
}
