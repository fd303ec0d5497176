#include "chat/constraint/schema_document.h"

#include <algorithm>
#include <charconv>

namespace sparkinfer::constraint {
namespace {

using jinja::Kind;
using jinja::Value;

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
    std::string result;
    for (size_t at = 0; (at = text.find(from)) != std::string_view::npos;) {
        result.append(text.substr(0, at)).append(to);
        text.remove_prefix(at + from.size());
    }
    return result.append(text);
}

template <class Number>
bool read_whole(std::string_view digits, Number& number, int base) {
    const char* end = digits.data() + digits.size();
    const auto result = std::from_chars(digits.data(), end, number, base);
    return result.ec == std::errc{} && result.ptr == end;
}

std::string percent_decoded(std::string_view text) {
    std::string decoded;
    for (size_t i = 0; i < text.size(); ++i) {
        uint8_t byte = 0;
        if (text[i] == '%' && i + 2 < text.size() && read_whole(text.substr(i + 1, 2), byte, 16)) {
            decoded += static_cast<char>(byte);
            i += 2;
        } else {
            decoded += text[i];
        }
    }
    return decoded;
}

const Value* child_named(const Value& parent, const std::string& step) {
    if (!parent.has_items()) {
        return find_keyword(parent, replaced(replaced(step, "~1", "/"), "~0", "~"));
    }
    size_t index = 0;
    const bool found = read_whole(step, index, 10) && index < parent.as_list().size();
    return found ? &parent.as_list()[index] : nullptr;
}

}  // namespace

SchemaDocument::SchemaDocument(const Value& root, std::string what)
    : root_(root), what_(std::move(what)) {
    for (std::vector<const Value*> open{&root}; !open.empty();) {
        const Value* parent = open.back();
        open.pop_back();
        size_t position = 0;
        const auto add = [&](const Value& child) {
            places_.emplace(&child, Place{parent, position++});
            open.push_back(&child);
        };
        if (parent->has_items()) std::ranges::for_each(parent->as_list(), add);
        if (!parent->is(Kind::kDict)) continue;
        for (const auto& entry : parent->as_dict().entries()) add(entry.second);
    }
}

void SchemaDocument::check(const Value& schema) const {
    if (schema.is(Kind::kBool)) return;
    if (!schema.is(Kind::kDict)) {
        fail(SI_INVALID_ARGUMENT, "the value at ", path_of(schema), " in ", what_,
             " must be a schema: an object, true or false");
    }
    for (const auto& [key, value] : schema.as_dict().entries()) {
        const std::string_view name = key.as_view();
        const Keyword* keyword = keyword_named(name);
        if (const Keyword* meant = keyword ? nullptr : keyword_near(name)) {
            refuse(SI_INVALID_ARGUMENT, schema, name, "is not a keyword; did you mean \"",
                   meant->name, "\"?");
        }
        const std::string expected = keyword ? keyword->unmet_form(value) : "";
        if (!expected.empty()) refuse(SI_INVALID_ARGUMENT, schema, name, "must be ", expected);
    }
    for (const Keyword* keyword : keywords_about(schema, allowed_types(schema))) {
        if (keyword->support == Keyword::Support::kNone)
            refuse(SI_UNSUPPORTED, schema, keyword->name, "cannot be enforced");
    }
}

std::vector<std::pair<std::string_view, uint32_t>> SchemaDocument::breakable_keywords(
    const Value& schema, uint32_t types) const {
    std::vector<std::pair<std::string_view, uint32_t>> found;
    for (const Keyword* keyword : keywords_about(schema, types)) {
        if (keyword->support == Keyword::Support::kOnlyMet) refuse_to_negate(schema, keyword->name);
        if (keyword->support == Keyword::Support::kBreakable)
            found.emplace_back(keyword->name, keyword->types);
    }
    return found;
}

void SchemaDocument::refuse_to_negate(const Value& schema, std::string_view keyword) const {
    refuse(SI_UNSUPPORTED, schema, keyword,
           R"(cannot be enforced where "not", "if" or "oneOf" needs a value to break it)");
}

const Value& SchemaDocument::target_of(const Value& schema) const {
    const std::string_view reference = find_keyword(schema, "$ref")->as_view();
    if (reference != "#" && !reference.starts_with("#/")) {
        refuse(SI_UNSUPPORTED, schema, "$ref", "cannot be enforced: \"", reference,
               "\" is not a path in this schema, such as \"#/$defs/Name\"");
    }
    for (const Value* part = &schema; part != &root_; part = places_.at(part).parent) {
        const Value* id = find_keyword(*part, "$id");
        if (id && id->is_string() && !id->as_view().starts_with('#')) {
            refuse(SI_UNSUPPORTED, *part, "$id",
                   "cannot be enforced: it changes what a \"$ref\" means");
        }
    }
    const std::string pointer = percent_decoded(reference);
    const Value* target = &root_;
    for (size_t slash = 1; slash < pointer.size();) {
        const size_t end = std::min(pointer.find('/', slash + 1), pointer.size());
        target = child_named(*target, pointer.substr(slash + 1, end - slash - 1));
        if (!target) {
            refuse(SI_INVALID_ARGUMENT, schema, "$ref", "names \"", reference,
                   "\", which does not exist");
        }
        slash = end;
    }
    return *target;
}

std::string SchemaDocument::path_of(const Value& part) const {
    std::string path;
    for (auto entry = places_.find(&part); entry != places_.end();
         entry = places_.find(entry->second.parent)) {
        const auto [parent, position] = entry->second;
        const std::string step =
            parent->has_items()
                ? concat(position)
                : std::string(parent->as_dict().entries()[position].first.as_view());
        path.insert(0, '/' + replaced(replaced(step, "~", "~0"), "/", "~1"));
    }
    return '#' + path;
}

}  // namespace sparkinfer::constraint
