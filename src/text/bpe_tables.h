// Parses tokenizer.json, keeping its two large tables out of the JSON tree, which is slow to build.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace sparkinfer {

class JsonTree;

// "model.vocab" and "model.merges".
struct BpeTables {
    std::vector<std::pair<std::string, uint64_t>> vocabulary;
    std::vector<std::pair<std::string, std::string>> merges;
};

// Returns the rest of the file, with the two tables empty.
JsonTree parse_tokenizer_file(std::span<const uint8_t> bytes, const std::string& path,
                              BpeTables& tables);

}  // namespace sparkinfer
