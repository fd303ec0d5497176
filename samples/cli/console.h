// Results on standard output; notices and progress on standard error. A terminal is shown the
// control characters in a text instead of obeying them, while a pipe or a file gets the exact text.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

// Writes and flushes. Throws if standard output cannot take it.
void print(std::string_view text);
// One line on standard error, after the program's name.
void notice(std::string_view text);
// Text on standard error with nothing added, dimmed on a terminal.
void print_aside(std::string_view text);
bool stderr_is_terminal();

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);
std::string format_bytes(uint64_t bytes);

using Table = std::vector<std::vector<std::string>>;
// Lines up the columns, those of numbers to the right. The first row is the heading.
std::string format_table(const Table& rows, std::string_view indent = "");
// Lines up rows of a name and a value.
std::string format_facts(const Table& rows, std::string_view indent = "");

// Shown only on a terminal, and erased when it goes out of scope.
class ProgressBar {
public:
    explicit ProgressBar(std::string label);
    ~ProgressBar();
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;

    void update(uint64_t done_bytes, uint64_t total_bytes);

private:
    std::string label_;
    std::chrono::steady_clock::time_point last_drawn_;
    bool on_terminal_ = stderr_is_terminal();
};

}  // namespace cli
