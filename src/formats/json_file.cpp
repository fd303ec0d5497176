#include "formats/json_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/diagnose.h"
#include "platform/error.h"
#include "platform/file.h"

namespace sparkinfer {
namespace {

template <class... Parts>
[[noreturn]] void reject(const std::string& path, const Parts&... parts) {
    fail(SI_BAD_MODEL, "'", path, "': ", parts...);
}

}  // namespace

nlohmann::json parse_json_object(std::span<const uint8_t> bytes, const std::string& path) {
    const std::string_view text = checked_json_text(bytes, path);
    nlohmann::json value;
    try {
        value = nlohmann::json::parse(text);
    } catch (const nlohmann::json::parse_error& error) {
        reject_json(path, text, error.byte, error.what());
    } catch (const nlohmann::json::out_of_range&) {
        reject(path, "the JSON holds a number that is too large");
    }
    if (!value.is_object()) reject(path, "the JSON is not an object");
    return value;
}

nlohmann::json read_json_object(const std::string& path) {
    return parse_json_object(MappedFile(path).bytes(), path);
}

std::string_view checked_json_text(std::span<const uint8_t> bytes, const std::string& path) {
    constexpr size_t kLongest = 100'000'000;  // the safetensors format's own limit
    if (const std::string_view stray = identify_stray_file(bytes); !stray.empty()) {
        reject(path, "not JSON: it is ", stray);
    }
    if (bytes.size() > kLongest) reject(path, bytes.size(), " bytes of JSON are too many");
    if (bytes.size() >= 2 && std::min(bytes[0], bytes[1]) >= 0xFE) {
        reject(path, "the text is UTF-16; save it as UTF-8");
    }
    // The parser skips a byte order mark.
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

void reject_json(const std::string& path, std::string_view text, size_t bytes_read,
                 std::string_view message) {
    reject(path, bytes_read > text.size() ? "the JSON is cut off at " : "invalid JSON at ",
           describe_json_error(text, bytes_read, message));
}

std::string describe_json_error(std::string_view text, size_t bytes_read,
                                std::string_view message) {
    const std::string_view before = text.substr(0, std::max<size_t>(bytes_read, 1) - 1);
    const auto starts_character = [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; };
    const auto column =
        std::ranges::count_if(before.substr(before.rfind('\n') + 1), starts_character) + 1;
    // The parser's message starts with its own code and position, and may quote any amount of
    // input.
    message = message.substr(0, message.find("; last read"));
    if (const size_t dash = message.find(" - "); dash != std::string_view::npos) {
        message.remove_prefix(dash + 3);
    } else {
        message = message.substr(message.find("] ") + 2, 80);
    }
    return concat("line ", std::ranges::count(before, '\n') + 1, ", column ", column, ": ",
                  message);
}

}  // namespace sparkinfer
