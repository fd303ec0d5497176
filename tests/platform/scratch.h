// A folder for a test's files, and a check on errors.
#pragma once

#include <doctest/doctest.h>
#include <stdlib.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "platform/error.h"

namespace sparkinfer::testing {

// Its name has a space and letters outside ASCII, so every test covers those.
class Scratch {
public:
    Scratch() : path_(std::filesystem::temp_directory_path() / "modèle 模型 XXXXXX") {
        REQUIRE(mkdtemp(path_.data()) != nullptr);
    }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() { std::filesystem::remove_all(path_); }

    [[nodiscard]] const std::string& path() const { return path_; }

    // Replaces the file, so that mappings of an earlier one stay whole.
    std::string write(const std::string& name, const std::string& bytes) const {
        const std::filesystem::path file = path_ + "/" + name;
        std::filesystem::create_directories(file.parent_path());
        std::filesystem::remove(file);
        std::ofstream(file, std::ios::binary) << bytes;
        return file;
    }

private:
    std::string path_;
};

inline void check_error(const std::function<void()>& action, si_status status,
                        const std::vector<std::string>& words) {
    try {
        action();
        FAIL_CHECK("no error; expected one with: " << words.at(0));
    } catch (const Error& error) {
        const std::string message = error.what();
        CAPTURE(message);
        CHECK(error.status() == status);
        for (const std::string& word : words) {
            CHECK_MESSAGE(message.find(word) != std::string::npos, word);
        }
    }
}

}  // namespace sparkinfer::testing
