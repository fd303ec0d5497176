// Reads a request's JSON so that every field is used, refused, or known not to matter.
#pragma once

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cli::serve {

// The order of members matters, because a reply follows that of its schema's properties.
using Json = nlohmann::ordered_json;

// Throws an ApiError for a text that is not JSON, or is past the limits on its shape.
Json parse_body(const std::string& body);
// Bytes that are not UTF-8, as an error may quote them, become U+FFFD.
std::string dump(const Json& value);

// The members of one object. A null counts as absent. Every refusal is an ApiError with the path.
class Fields {
public:
    // `object` must outlive this.
    Fields(const Json& object, std::string path);

    const Json* any(const char* key);
    const Json* array(const char* key);
    std::optional<Fields> object(const char* key);
    // An array of objects; empty if it is absent.
    std::vector<Fields> objects(const char* key);
    std::optional<std::string> text(const char* key);
    std::optional<bool> flag(const char* key);
    std::optional<double> number(const char* key, double least, double most);
    std::optional<int64_t> integer(const char* key, int64_t least, int64_t most);
    // One of these words.
    std::optional<std::string> word(const char* key, std::initializer_list<std::string_view> words);

    std::string required_text(const char* key);
    Fields required_object(const char* key);

    // For a feature that the server lacks: accepts only the value that leaves it unused.
    void only(const char* key, const Json& neutral);
    void ignore(std::initializer_list<const char*> keys);
    // Refuses any member that no call has asked for.
    void finish() const;

    // `complaint` follows the field's path in a sentence.
    [[noreturn]] void refuse(std::string_view key, const std::string& complaint) const;
    const Json& json() const { return *object_; }

private:
    const Json* typed(const char* key, bool (Json::*is_right)() const noexcept, const char* wanted);
    std::string path_of(std::string_view key) const;

    const Json* object_;
    std::string path_;
    std::vector<std::string_view> asked_;
};

}  // namespace cli::serve
