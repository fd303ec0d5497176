#pragma once

#include <memory>
#include <optional>
#include <string>

namespace cli {

// The user's messages: edited with history on a terminal, and one a line from a pipe or a file.
class LineReader {
public:
    LineReader();
    ~LineReader();

    bool interactive() const { return editor_ != nullptr; }
    // Without its line end. Empty after Ctrl-C, and nothing at the end of the input.
    // On a terminal, `draft` is there to be edited.
    std::optional<std::string> read(const std::string& draft = "");

private:
    class Editor;
    std::unique_ptr<Editor> editor_;
};

}  // namespace cli
