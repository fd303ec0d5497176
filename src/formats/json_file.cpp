#include "formats/json_file.h"

#include <algorithm>

#include "formats/diagnose.h"
#include "formats/json_tree.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

// Python writes a missing limit as Infinity, which JSON lacks. A huge number takes its place, with
// the same length so that errors name the right column.
std::vector<uint8_t> with_finite_limits(std::span<const uint8_t> bytes) {
    constexpr std::string_view kInfinity = "Infinity", kHuge = "1.000e99";
    std::vector<uint8_t> result(bytes.begin(), bytes.end());
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    bool is_quoted = false;
    for (size_t i = 0; i < text.size(); i += text[i] == '\\' ? 2 : 1) {
        is_quoted ^= text[i] == '"';
        if (!is_quoted && text.substr(i).starts_with(kInfinity))
            std::ranges::copy(kHuge, &result[i]);
    }
    return result;
}

}  // namespace

void require_short_text(uint64_t bytes, const std::string& path) {
    constexpr uint64_t kLongest = 100'000'000;  // the safetensors format's own limit
    if (bytes > kLongest) {
        reject_json(path, concat(bytes, " bytes of text are above the limit of ", kLongest));
    }
}

JsonTree parse_json_object(std::span<const uint8_t> bytes, const std::string& path) {
    const std::string_view text = checked_json_text(bytes, path);
    JsonBuilder builder(path, text);
    nlohmann::json::sax_parse(text.begin(), text.end(), &builder);
    return std::move(builder).take();
}

JsonTree read_json_object(const std::string& path) {
    const HeldBytes text = read_text_file(path);
    if (file_name(path) != "config.json") return parse_json_object(text.bytes, path);
    return parse_json_object(with_finite_limits(text.bytes), path);
}

std::string_view checked_json_text(std::span<const uint8_t> bytes, const std::string& path) {
    if (const std::string_view stray = identify_stray_file(bytes); !stray.empty()) {
        reject_json(path, concat("not JSON: it is ", stray));
    }
    require_short_text(bytes.size(), path);
    if (bytes.size() >= 2 && std::min(bytes[0], bytes[1]) >= 0xFE) {
        reject_json(path, "the text is UTF-16; save it as UTF-8");
    }
    // The parser skips a byte order mark.
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

HeldBytes read_text_file(const std::string& path) {
    const ModelFile file(path);
    require_short_text(file.size(), path);
    FileHead head(file);
    return {head.memory(), head.first(file.size())};
}

void reject_json(const std::string& path, std::string_view reason) {
    fail(SI_BAD_MODEL, "'", path, "': ", reason);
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
