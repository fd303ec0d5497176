#include "formats/gguf.h"

#include <cstring>

#include "formats/writers.h"
#include "platform/scratch.h"

using namespace sparkinfer;
using namespace sparkinfer::testing;

namespace {

GgufWriter sample() {
    return {{{"text", string_value("héllo")},
             {"words", array_value(8, 3, counted("a") + counted("") + counted("bc"))},
             {"small", raw(1) + raw<int8_t>(-5)},
             {"large", raw(10) + raw<uint64_t>(1ULL << 40)},
             {"ratio", f32_value(0.25F)},
             {"flag", raw(7) + raw(true)},
             {"list", array_value(3, 2, raw(std::vector<int16_t>{-1, 7}))}},
            {{"first", {{3}, SI_TYPE_F32, raw(std::vector<float>{1, 2, 3})}},
             {"later", {{32, 2}, SI_TYPE_Q8_0, std::string(68, 'q')}}}};
}

void check_rejected(const std::string& bytes, si_status status, std::vector<std::string> words) {
    const Scratch folder;
    const std::string path = folder.write("model.gguf", bytes);
    words.push_back(path);
    check_error([&] { open_gguf(path); }, status, words);
}

// The sample, overwritten from `skip` bytes after the start of `marker`.
std::string patched(const std::string& marker, size_t skip, const std::string& patch) {
    std::string bytes = sample().bytes();
    return bytes.replace(bytes.find(marker) + skip, patch.size(), patch);
}

GgufWriter shard(uint16_t index, const std::string& tensor) {
    GgufWriter writer;
    writer.keys = {{"split.no", raw(2) + raw(index)},
                   {"split.count", raw(2) + raw<uint16_t>(3)},
                   {"split.tensors.count", raw(5) + raw(2)}};
    if (!tensor.empty()) writer.tensors[tensor] = {{1}, SI_TYPE_F32, raw<float>(index)};
    return writer;
}

}  // namespace

TEST_CASE("GGUF metadata is read by kind, and errors name the key") {
    const Scratch folder;
    const Gguf gguf = open_gguf(folder.write("model.gguf", sample().bytes()));
    const GgufMetadata& metadata = gguf.metadata;
    CHECK(std::string(metadata.string("text")) == "héllo");
    CHECK(metadata.strings("words") == std::vector<std::string_view>{"a", "", "bc"});
    CHECK(metadata.integer("small") == -5);
    CHECK(metadata.integer("large") == 1LL << 40);
    CHECK(metadata.integer("absent", 9) == 9);
    CHECK(metadata.number("ratio") == 0.25);
    CHECK(metadata.number("small") == -5);
    CHECK(metadata.boolean("flag", false));
    CHECK(metadata.integers("list") == std::vector<int64_t>{-1, 7});
    CHECK(metadata.floats("list") == std::vector<float>{-1, 7});
    check_error([&] { (void)metadata.string("absent"); }, SI_BAD_MODEL, {"'absent' is missing"});
    check_error([&] { (void)metadata.integer("ratio", 1); }, SI_BAD_MODEL, {"'ratio'", "integer"});
    check_error([&] { (void)metadata.integer("list"); }, SI_BAD_MODEL, {"'list'", "integer"});
    check_error([&] { (void)metadata.strings("list"); }, SI_BAD_MODEL, {"'list'", "strings"});
    check_error([&] { (void)metadata.floats("words"); }, SI_BAD_MODEL, {"'words'", "numbers"});
}

TEST_CASE("GGUF tensors are found at any alignment") {
    for (const uint32_t alignment : {1, 32, 256}) {
        GgufWriter writer = sample();
        writer.alignment = alignment;
        writer.keys["general.alignment"] = u32_value(alignment);
        const Scratch folder;
        const Gguf gguf = open_gguf(folder.write("model.gguf", writer.bytes()));
        const StoredTensor& tensor = gguf.tensors.at("later");
        CHECK(tensor.type == SI_TYPE_Q8_0);
        CHECK(tensor.shape == Shape{32, 2, 1, 1});
        CHECK(bytes_at(tensor.data, 68) == std::string(68, 'q'));
    }
}

TEST_CASE("a GGUF file cut off anywhere says so") {
    const std::string bytes = sample().bytes();
    for (size_t size = 4; size < bytes.size(); ++size) {
        check_rejected(bytes.substr(0, size), SI_BAD_MODEL, {"cut off"});
    }
}

TEST_CASE("other files saved as GGUF are recognised") {
    check_rejected("", SI_BAD_MODEL, {"empty"});
    check_rejected("\n<!DOCTYPE html><html>", SI_BAD_MODEL, {"web page"});
    check_rejected("version https://git-lfs.github.com/spec/v1\n", SI_BAD_MODEL, {"Git LFS"});
    check_rejected(SafetensorsWriter().bytes(), SI_BAD_MODEL, {"give the folder"});
    check_rejected("PK\3\4", SI_BAD_MODEL, {"PyTorch"});
    check_rejected("\xff\x01zz", SI_BAD_MODEL, {"'\\xff\\x01zz'"});
}

TEST_CASE("damaged GGUF fields are named") {
    const std::string huge = raw<uint64_t>(1ULL << 62);
    check_rejected(patched("GGUF", 4, raw(99)), SI_UNSUPPORTED, {"version 99"});
    check_rejected(patched("GGUF", 4, raw(3 << 24)), SI_UNSUPPORTED, {"big-endian"});
    check_rejected(patched("GGUF", 8, huge), SI_BAD_MODEL, {"tensor count", "4611686018427387904"});
    check_rejected(patched("GGUF", 16, huge), SI_BAD_MODEL, {"key count"});
    check_rejected(patched("GGUF", 24, huge), SI_BAD_MODEL, {"name length"});
    check_rejected(patched("text", 4, raw(13)), SI_BAD_MODEL, {"'text'", "unknown type 13"});
    check_rejected(patched("text", 8, huge), SI_BAD_MODEL, {"string length of 'text'"});
    check_rejected(patched("words", 13, huge), SI_BAD_MODEL, {"element count of 'words'"});
    check_rejected(patched("words", 9, raw(9)), SI_UNSUPPORTED, {"array of arrays"});
    check_rejected(patched("small", 0, "large"), SI_BAD_MODEL, {"'large' is repeated"});
    check_rejected(patched("later", 0, "first"), SI_BAD_MODEL, {"'first' is repeated"});
    check_rejected(patched("later", 5, raw(5)), SI_BAD_MODEL, {"'later' has 5 dimensions"});
    check_rejected(patched("later", 9, raw(33)), SI_BAD_MODEL, {"rows of 33", "blocks of 32"});
    check_rejected(patched("later", 17, huge), SI_BAD_MODEL, {"'later'", "overflows"});
    check_rejected(patched("later", 25, raw(200)), SI_UNSUPPORTED, {"'later'", "unknown type 200"});
    check_rejected(patched("later", 29, raw(8)), SI_BAD_MODEL, {"'later'", "alignment"});
    check_rejected(patched("later", 29, raw(~uint64_t{31})), SI_BAD_MODEL, {"'later'", "cut off"});
    for (const uint32_t alignment : {0, 48}) {
        GgufWriter writer = sample();
        writer.keys["general.alignment"] = u32_value(alignment);
        check_rejected(writer.bytes(), SI_BAD_MODEL, {"power of two"});
    }
}

TEST_CASE("a split GGUF file") {
    const Scratch folder;
    const std::string first = folder.write("m-00001-of-00003.gguf", shard(0, "").bytes());
    const std::string second = folder.write("m-00002-of-00003.gguf", shard(1, "a").bytes());
    const auto with_last = [&](const std::string& bytes) {
        folder.write("m-00003-of-00003.gguf", bytes);
        return open_gguf(first);
    };
    check_error([&] { open_gguf(first); }, SI_IO, {"shard 3 of 3 is missing"});
    check_error([&] { open_gguf(second); }, SI_BAD_MODEL, {"not the first shard"});
    check_error([&] { open_gguf(folder.write("renamed.gguf", shard(0, "").bytes())); },
                SI_BAD_MODEL, {"must end in '-00001-of-00003.gguf'"});
    check_error([&] { with_last(shard(1, "b").bytes()); }, SI_BAD_MODEL, {"'split.no' is not 2"});
    check_error([&] { with_last(shard(2, "a").bytes()); }, SI_BAD_MODEL, {"'a' is repeated"});
    check_error([&] { with_last(shard(2, "").bytes()); }, SI_BAD_MODEL, {"hold 1 tensors", "is 2"});
    const std::string last = shard(2, "b").bytes();
    check_error([&] { with_last(last.substr(0, last.size() - 1)); }, SI_BAD_MODEL,
                {"00003-of", "cut off"});

    const Gguf gguf = with_last(last);
    CHECK(bytes_at(gguf.tensors.at("a").data, 4) == raw(1.0F));
    CHECK(bytes_at(gguf.tensors.at("b").data, 4) == raw(2.0F));
}
