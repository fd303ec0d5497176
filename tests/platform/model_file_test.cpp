#include "platform/model_file.h"

#include <sys/resource.h>

#include <chrono>
#include <thread>

#include "platform/scratch.h"

using namespace sparkinfer;
using namespace sparkinfer::testing;
namespace fs = std::filesystem;

namespace {

std::string text_of(const ModelFile& file) {
    std::string text(file.size(), '\0');
    file.read(0, {reinterpret_cast<uint8_t*>(text.data()), text.size()});
    return text;
}

// Some file systems count time in ticks of up to 10 ms.
void let_the_clock_tick() {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

}  // namespace

TEST_CASE("a model's file that changes is an error") {
    const Scratch folder;
    const std::string path = folder.write("data", "old bytes");
    const fs::file_time_type written = fs::last_write_time(path);
    ModelFile file(path);
    let_the_clock_tick();
    SUBCASE("shortened") {
        fs::resize_file(path, 3);
        check_error([&] { text_of(file); }, SI_IO, {path, "changed"});
    }
    SUBCASE("overwritten") {
        std::ofstream(path) << "new bytes";
        check_error([&] { text_of(file); }, SI_IO, {path, "changed"});
    }
    SUBCASE("overwritten, with its time set back") {
        std::ofstream(path) << "new bytes";
        fs::last_write_time(path, written);
    }
    check_error([&] { file.close(); }, SI_IO, {path, "changed"});
}

TEST_CASE("a model's file may lose its name") {
    const Scratch folder;
    const std::string path = folder.write("data", "old bytes");
    ModelFile file(path);
    let_the_clock_tick();
    SUBCASE("deleted") {
        fs::remove(path);
    }
    SUBCASE("replaced") {
        fs::rename(folder.write("other", "new bytes"), path);
    }
    SUBCASE("moved away") {
        fs::rename(path, path + ".old");
    }
    CHECK(text_of(file) == "old bytes");
    CHECK(std::string_view(reinterpret_cast<const char*>(file.map().get()), 3) == "old");
    CHECK_NOTHROW(file.close());
}

TEST_CASE("a model may have more files than the process has descriptors") {
    const Scratch folder;
    rlimit usual{};
    REQUIRE(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    const rlimit few = {32, usual.rlim_max};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &few) == 0);
    ModelFiles files;
    for (int i = 0; i < 100; ++i)
        files.push_back(std::make_shared<ModelFile>(folder.write(concat(i), concat(i))));
    for (int i = 0; i < 100; ++i) CHECK(text_of(*files[i]) == concat(i));
    setrlimit(RLIMIT_NOFILE, &usual);

    // One that is not held open must not be mistaken for the file that takes its name.
    const std::string other = folder.write("other", "xx");
    fs::last_write_time(other, fs::last_write_time(files[99]->path()));
    fs::rename(other, files[99]->path());
    check_error([&] { text_of(*files[99]); }, SI_IO, {"changed"});
}
