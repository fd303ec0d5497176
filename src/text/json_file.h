// The JSON files that describe a Hugging Face tokenizer.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>
#include <vector>

namespace sparkinfer {

// tokenizer.json's "model.vocab" and "model.merges", which are too large to hold as a JSON tree.
struct BpeTables {
    std::vector<std::pair<std::string, uint64_t>> vocabulary;
    std::vector<std::pair<std::string, std::string>> merges;
};

// The file must hold an object. Entries of the two tables go to `tables` instead, if it is given.
nlohmann::json read_json_file(const std::string& path, BpeTables* tables = nullptr);

}  // namespace sparkinfer
