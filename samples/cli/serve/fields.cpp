#include "serve/fields.h"

#include <algorithm>

#include "console.h"
#include "serve/api_error.h"

namespace cli::serve {
namespace {

constexpr size_t kMostDepth = 128;     // copying and writing a tree take stack for each level
constexpr size_t kMostMembers = 1024;  // an ordered object finds each name by a linear search
constexpr size_t kMostValues = 1'000'000;

// Takes the parser's events in a first pass, and keeps nothing.
class ShapeCheck {
public:
    bool start_object(size_t /*size*/) { return open(); }
    bool start_array(size_t /*size*/) { return open(); }
    bool end_object() { return close(); }
    bool end_array() { return close(); }
    bool key(const std::string& /*name*/) {
        return require(++members_.back(), kMostMembers, "members in an object");
    }
    bool null() { return count(); }
    bool boolean(bool /*value*/) { return count(); }
    bool number_integer(int64_t /*value*/) { return count(); }
    bool number_unsigned(uint64_t /*value*/) { return count(); }
    bool number_float(double /*value*/, const std::string& /*spelling*/) { return count(); }
    bool string(const std::string& /*value*/) { return count(); }
    bool binary(const Json::binary_t& /*value*/) { return count(); }

    static bool parse_error(size_t /*at*/, const std::string& /*token*/,
                            const Json::exception& error) {
        // The message opens with the parser's own code, and can end with a long piece of the text.
        constexpr size_t kLongest = 300;
        const std::string reason = error.what();
        throw ApiError(400,
                       "the body is not JSON: " + reason.substr(reason.find(' ') + 1, kLongest));
    }

private:
    static bool require(size_t count, size_t most, const char* what) {
        if (count > most) throw ApiError(400, format("the JSON has more than %zu %s", most, what));
        return true;
    }
    bool count() { return require(++values_, kMostValues, "values"); }
    bool open() {
        members_.push_back(0);
        return count() && require(members_.size(), kMostDepth, "levels");
    }
    bool close() {
        members_.pop_back();
        return true;
    }

    std::vector<size_t> members_;  // of each open container
    size_t values_ = 0;
};

}  // namespace

Json parse_body(const std::string& body) {
    // The parser would take it for the end, and ignore what follows.
    if (body.find('\0') != std::string::npos) {
        throw ApiError(400, "the body is not JSON: it has a NUL byte");
    }
    ShapeCheck check;
    Json::sax_parse(body, &check);
    return Json::parse(body);
}

std::string dump(const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Fields::Fields(const Json& object, std::string path) : object_(&object), path_(std::move(path)) {
    if (!object.is_object()) {
        throw ApiError(400, (path_.empty() ? "the body" : path_) + " must be an object", path_);
    }
}

std::string Fields::path_of(std::string_view key) const {
    return path_ + (path_.empty() ? "" : ".") + std::string(key);
}

void Fields::refuse(std::string_view key, const std::string& complaint) const {
    throw ApiError(400, path_of(key) + " " + complaint, path_of(key));
}

const Json* Fields::any(const char* key) {
    asked_.emplace_back(key);
    const auto found = object_->find(key);
    return found == object_->end() || found->is_null() ? nullptr : &*found;
}

const Json* Fields::typed(const char* key, bool (Json::*is_right)() const noexcept,
                          const char* wanted) {
    const Json* value = any(key);
    if (value && !(value->*is_right)()) refuse(key, std::string("must be ") + wanted);
    return value;
}

const Json* Fields::array(const char* key) {
    return typed(key, &Json::is_array, "an array");
}

std::optional<Fields> Fields::object(const char* key) {
    const Json* value = any(key);
    return value ? std::optional(Fields(*value, path_of(key))) : std::nullopt;
}

std::vector<Fields> Fields::objects(const char* key) {
    std::vector<Fields> items;
    if (const Json* values = array(key)) {
        for (const Json& item : *values) {
            items.emplace_back(item, path_of(key) + format("[%zu]", items.size()));
        }
    }
    return items;
}

std::optional<std::string> Fields::text(const char* key) {
    const Json* value = typed(key, &Json::is_string, "a string");
    return value ? std::optional(value->get<std::string>()) : std::nullopt;
}

std::optional<bool> Fields::flag(const char* key) {
    const Json* value = typed(key, &Json::is_boolean, "true or false");
    return value ? std::optional(value->get<bool>()) : std::nullopt;
}

std::optional<double> Fields::number(const char* key, double least, double most) {
    const Json* value = typed(key, &Json::is_number, "a number");
    if (!value) return std::nullopt;
    if (*value < least || *value > most) refuse(key, format("must be from %g to %g", least, most));
    return value->get<double>();
}

std::optional<int64_t> Fields::integer(const char* key, int64_t least, int64_t most) {
    const Json* value = typed(key, &Json::is_number_integer, "a whole number");
    if (!value) return std::nullopt;
    const auto given = value->get<int64_t>();
    if (given < least || given > most || (given < 0 && value->is_number_unsigned())) {
        refuse(key, "must be from " + std::to_string(least) + " to " + std::to_string(most));
    }
    return given;
}

std::optional<std::string> Fields::word(const char* key,
                                        std::initializer_list<std::string_view> words) {
    std::optional<std::string> given = text(key);
    if (!given || std::ranges::count(words, *given) > 0) return given;
    std::string choices;
    for (const std::string_view word : words) choices.append(choices.empty() ? "" : " or ") += word;
    refuse(key, "is \"" + *given + "\", but this server supports only " + choices);
}

std::string Fields::required_text(const char* key) {
    if (std::optional<std::string> given = text(key)) return std::move(*given);
    refuse(key, "is missing");
}

Fields Fields::required_object(const char* key) {
    if (std::optional<Fields> given = object(key)) return std::move(*given);
    refuse(key, "is missing");
}

void Fields::only(const char* key, const Json& neutral) {
    const Json* value = any(key);
    if (value && *value != neutral) refuse(key, "is supported only as " + dump(neutral));
}

void Fields::ignore(std::initializer_list<const char*> keys) {
    asked_.insert(asked_.end(), keys.begin(), keys.end());
}

void Fields::finish() const {
    for (const auto& member : object_->items()) {
        if (!member.value().is_null() && std::ranges::count(asked_, member.key()) == 0) {
            throw ApiError(400, path_of(member.key()) + " is not a field that this server supports",
                           path_of(member.key()), "unsupported_parameter");
        }
    }
}

}  // namespace cli::serve
