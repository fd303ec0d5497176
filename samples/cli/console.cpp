#include "console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "visible_text.h"

namespace cli {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";

void write_stderr(std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), stderr);
}

std::string safe_for(int descriptor, std::string_view text) {
    return isatty(descriptor) != 0 ? with_visible_controls(text) : std::string(text);
}

size_t terminal_columns() {
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string line_up(const Table& rows, std::string_view indent, bool numbers_right) {
    struct Column {
        size_t width = 0;
        bool numeric = true;
    };
    std::vector<Column> columns;
    for (const auto& row : rows) {
        columns.resize(std::max(columns.size(), row.size()));
        for (size_t i = 0; i < row.size(); ++i) {
            columns[i].width = std::max(columns[i].width, row[i].size());
            const bool is_text = !row[i].empty() && (row[i][0] < '0' || row[i][0] > '9');
            if (is_text && &row != &rows.front()) columns[i].numeric = false;
        }
    }
    std::string text;
    for (const auto& row : rows) {
        std::string line(indent);
        for (size_t i = 0; i < row.size(); ++i) {
            const std::string padding(columns[i].width - row[i].size(), ' ');
            line +=
                (numbers_right && columns[i].numeric ? padding + row[i] : row[i] + padding) + "  ";
        }
        text += line.erase(line.find_last_not_of(' ') + 1) + "\n";
    }
    return text;
}

}  // namespace

void print(std::string_view text) {
    const std::string safe = safe_for(STDOUT_FILENO, text);
    if (std::fwrite(safe.data(), 1, safe.size(), stdout) != safe.size() || std::fflush(stdout)) {
        throw std::system_error(errno, std::generic_category(), "cannot write the output");
    }
}

bool stderr_is_terminal() {
    const char* term = std::getenv("TERM");
    return isatty(STDERR_FILENO) && !(term && std::string_view(term) == "dumb");
}

void notice(std::string_view text) {
    if (stderr_is_terminal()) write_stderr(kEraseLine);
    write_stderr("sparkinfer: " + safe_for(STDERR_FILENO, text) + "\n");
}

void print_aside(std::string_view text) {
    const bool dim = stderr_is_terminal() && !std::getenv("NO_COLOR");
    const std::string safe = safe_for(STDERR_FILENO, text);
    write_stderr(dim ? "\033[2m" + safe + "\033[0m" : safe);
}

std::string format(const char* pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const int length = std::vsnprintf(nullptr, 0, pattern, arguments);
    va_end(arguments);
    std::string text(std::max(length, 0), '\0');
    va_start(arguments, pattern);
    std::vsnprintf(text.data(), text.size() + 1, pattern, arguments);
    va_end(arguments);
    return text;
}

std::string format_bytes(uint64_t bytes) {
    if (bytes < 1024) return std::to_string(bytes) + " B";
    auto value = static_cast<double>(bytes);
    for (const char* unit : {"KiB", "MiB"}) {
        value /= 1024;
        if (value < 1024) return format("%.1f %s", value, unit);
    }
    return format("%.2f GiB", value / 1024);
}

std::string format_table(const Table& rows, std::string_view indent) {
    return line_up(rows, indent, true);
}

std::string format_facts(const Table& rows, std::string_view indent) {
    return line_up(rows, indent, false);
}

ProgressBar::ProgressBar(std::string label) : label_(std::move(label)) {}

ProgressBar::~ProgressBar() {
    if (on_terminal_) write_stderr(kEraseLine);
}

void ProgressBar::update(uint64_t done_bytes, uint64_t total_bytes) {
    const auto now = std::chrono::steady_clock::now();
    if (!on_terminal_ || total_bytes == 0 || now - last_drawn_ < std::chrono::milliseconds(100)) {
        return;
    }
    last_drawn_ = now;
    constexpr size_t kCells = 24;
    const double share =
        std::min(1.0, static_cast<double>(done_bytes) / static_cast<double>(total_bytes));
    std::string bar(static_cast<size_t>(share * kCells), '#');
    bar.resize(kCells, '.');
    const std::string line =
        format("%s [%s] %3.0f%%  %s of %s", label_.c_str(), bar.c_str(), 100 * share,
               format_bytes(done_bytes).c_str(), format_bytes(total_bytes).c_str());
    // A line that wraps could not be erased.
    write_stderr(std::string(kEraseLine) + line.substr(0, terminal_columns() - 1));
}

}  // namespace cli
