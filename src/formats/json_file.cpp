#include "formats/json_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/diagnose.h"
#include "platform/error.h"
#include "platform/file.h"

namespace sparkinfer {

nlohmann::json parse_json_object(std::span<const uint8_t> text, const std::string& path) {
    constexpr size_t kLongest = 100'000'000;  // the safetensors format's own limit
    const auto reject = [&path](const auto&... parts) {
        fail(SI_BAD_MODEL, "'", path, "': ", parts...);
    };
    if (const std::string_view stray = identify_stray_file(text); !stray.empty()) {
        reject("not JSON: it is ", stray);
    }
    if (text.size() > kLongest) reject(text.size(), " bytes of JSON are too many");
    if (text.size() >= 2 && std::min(text[0], text[1]) >= 0xFE) {
        reject("the text is UTF-16; save it as UTF-8");
    }
    nlohmann::json value;
    try {
        value = nlohmann::json::parse(text.data(), text.data() + text.size());
    } catch (const nlohmann::json::parse_error& error) {
        // The parser's own message quotes the input, which may be long or not UTF-8.
        if (error.byte > text.size()) reject("the JSON is cut off");
        const auto before = text.first(error.byte > 0 ? error.byte - 1 : 0);
        reject("invalid JSON in line ", 1 + std::ranges::count(before, '\n'), ", at byte ",
               error.byte);
    } catch (const nlohmann::json::out_of_range&) {
        reject("the JSON holds a number that is too large");
    }
    if (!value.is_object()) reject("the JSON is not an object");
    return value;
}

nlohmann::json read_json_object(const std::string& path) {
    return parse_json_object(MappedFile(path).bytes(), path);
}

}  // namespace sparkinfer
