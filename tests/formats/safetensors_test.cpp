#include "formats/safetensors.h"

#include "formats/writers.h"
#include "platform/scratch.h"

using namespace sparkinfer;
using namespace sparkinfer::testing;

namespace {

constexpr const char* kIndex = "model.safetensors.index.json";

std::string holding(const std::string& name, char fill) {
    return SafetensorsWriter{{{name, {{2, 3}, "BF16", std::string(12, fill)}}}}.bytes();
}

void check_rejected(const std::string& bytes, const std::vector<std::string>& words) {
    const Scratch folder;
    folder.write("model.safetensors", bytes);
    check_error([&] { open_safetensors(folder.path()); }, SI_BAD_MODEL, words);
}

}  // namespace

TEST_CASE("safetensors shapes come out fastest first, and other types keep their names") {
    const Scratch folder;
    folder.write("model.safetensors",
                 SafetensorsWriter{{{"a", {{2, 3}, "F16", "abcdefghijkl"}},
                                    {"b", {{2, 3, 1, 1, 1}, "F8_E5M2", "123456"}}}}
                     .bytes());
    const Safetensors files = open_safetensors(folder.path());
    const StoredTensor& a = files.tensors.at("a");
    const StoredTensor& b = files.tensors.at("b");
    CHECK(a.type == SI_TYPE_F16);
    CHECK(a.shape == Shape{3, 2, 1, 1});
    CHECK(bytes_at(a.data, 12) == "abcdefghijkl");
    CHECK(!b.type);
    CHECK(b.type_name == "F8_E5M2");
    CHECK(b.shape == Shape{1, 1, 1, 6});
}

TEST_CASE("a damaged safetensors file is explained") {
    const std::string bytes = holding("a", 'x');
    for (size_t size = 1; size < bytes.size(); ++size)
        check_rejected(bytes.substr(0, size), {"cut off"});
    check_rejected("<html><body>Sign in</body></html>", {"web page"});
    check_rejected("version https://git-lfs.github.com/spec/v1\n", {"Git LFS"});
    check_rejected(raw(~uint64_t{0}) + "{}", {"header needs 18446744073709551615"});
    check_rejected(counted("{\"a\" 1}"), {"invalid JSON"});
    check_rejected(counted(R"({"a":1})"), {"'a'", "dtype"});
    const auto record = [](const std::string& shape, const std::string& offsets) {
        return counted(concat(R"({"a":{"dtype":"F32","shape":)", shape, R"(,"data_offsets":)",
                              offsets, "}}")) +
               "12345678";
    };
    check_rejected(record("[-2]", "[0,8]"), {"'a'", "shape"});
    check_rejected(record("[2]", "[8,0]"), {"'a'", "data_offsets"});
    check_rejected(record("[3]", "[0,8]"), {"'a' has 8 bytes", "needs 12"});
    check_rejected(record("[4294967296,4294967296]", "[0,0]"), {"'a'", "overflows"});
}

TEST_CASE("shards are read through their index, and through links as in a cache") {
    const Scratch folder;
    const std::string model = folder.path() + "/snapshot";
    folder.write("blob", holding("a", 'x'));
    folder.write("snapshot/two.safetensors", holding("b", 'y'));
    std::filesystem::create_symlink("../blob", model + "/one.safetensors");
    const auto with_index = [&](const std::string& text) {
        folder.write(concat("snapshot/", kIndex), text);
        return open_safetensors(model);
    };
    const auto with_a_in = [&](const std::string& shard) {
        return with_index(concat("\xEF\xBB\xBF",
                                 R"({"weight_map": {"b": "two.safetensors", "a": ")", shard,
                                 "\"}}\r\n"));
    };
    check_error([&] { open_safetensors(model); }, SI_IO, {"neither", kIndex});

    const Safetensors files = with_a_in("one.safetensors");
    CHECK(bytes_at(files.tensors.at("a").data, 1) == "x");
    CHECK(bytes_at(files.tensors.at("b").data, 1) == "y");

    check_error([&] { with_a_in("../blob"); }, SI_BAD_MODEL, {"'../blob'", "outside its folder"});
    check_error([&] { with_a_in(folder.path() + "/blob"); }, SI_BAD_MODEL, {"outside its folder"});
    check_error([&] { with_a_in("three.safetensors"); }, SI_IO, {"three.safetensors"});
    check_error([&] { with_a_in("two.safetensors"); }, SI_BAD_MODEL, {"'a' is missing from"});
    check_error([&] { with_index("{}"); }, SI_BAD_MODEL, {"weight_map"});
    check_error([&] { with_index("{\n\"weight_map\": {,"); }, SI_BAD_MODEL, {kIndex, "line 2"});
    check_error([&] { with_index("{\"weight_map\""); }, SI_BAD_MODEL, {kIndex, "cut off"});
    check_error([&] { with_index("\xFF\xFE{"); }, SI_BAD_MODEL, {"UTF-16"});
}
