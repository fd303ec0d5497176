#include "chat/argument_types.h"

#include <cmath>

#include "chat/blanks.h"
#include "chat/constraint/shape_checks.h"
#include "chat/jinja/json_input.h"
#include "chat/messages.h"
#include "platform/error.h"

namespace sparkinfer {

// Reading compiles the schema's patterns, which is too slow to do for each argument.
struct constraint::ReadSchema {
    explicit ReadSchema(jinja::Value parameters) : root(std::move(parameters)) {
        try {
            shapes = read_shapes(SchemaDocument(root, "a tool's schema"));
        } catch (const Error&) {
            shapes.reset();
        }
    }

    jinja::Value root;
    std::optional<Shapes> shapes;  // They point into `root`. None if it cannot be enforced.
};

namespace {

using jinja::Kind;
using jinja::Text;
using jinja::Value;

using Types = uint32_t;
constexpr Types kString = 1, kInteger = 2, kFraction = 4, kBoolean = 8, kNull = 16, kArray = 32,
                kObject = 64, kAnyType = 127;

Types types_named(std::string_view name) {
    return name == "string"    ? kString
           : name == "integer" ? kInteger
           : name == "number"  ? kInteger | kFraction
           : name == "boolean" ? kBoolean
           : name == "null"    ? kNull
           : name == "array"   ? kArray
           : name == "object"  ? kObject
                               : kAnyType;
}

Types type_of(const Value& value) {
    switch (value.kind()) {
        case Kind::kUndefined: return 0;
        case Kind::kNone: return kNull;
        case Kind::kBool: return kBoolean;
        case Kind::kInteger:
        case Kind::kLongInteger: return kInteger;
        case Kind::kFloat:
            return std::trunc(value.as_real()) == value.as_real() ? kInteger : kFraction;
        case Kind::kString: return kString;
        case Kind::kDict: return kObject;
        default: return kArray;
    }
}

// Undefined if there is none.
Value member(const Value& object, std::string_view key) {
    const Value* found = object.is(Kind::kDict) ? object.as_dict().find(key) : nullptr;
    return found != nullptr ? *found : Value();
}

// The schema is unchecked, since a tool that is not required may use any keyword. What cannot be
// understood allows every type.
class SchemaReader {
public:
    explicit SchemaReader(const Value& root) : root_(root) {}

    Types types_of_property(std::string_view key) {
        const Value target = referenced_by(root_);
        const Value& object = target.is_defined() ? target : root_;
        const Value property = member(member(object, "properties"), key);
        return types_of(property.is_defined() ? property : member(object, "additionalProperties"));
    }

private:
    Types types_of(const Value& schema) {
        if (!schema.is(Kind::kDict) || ++visits_ > kMostVisits) return kAnyType;
        const auto named = [](const Value& name) {
            return name.is_string() ? types_named(name.as_view()) : kAnyType;
        };
        const auto allowed = [this](const Value& option) { return types_of(option); };
        const Value type = member(schema, "type");
        const Value constant = member(schema, "const");
        const Value parts = member(schema, "allOf");

        Types types = named(type) & any_of(type, named) & any_of(member(schema, "enum"), type_of);
        if (constant.is_defined()) types &= type_of(constant);
        types &= any_of(member(schema, "anyOf"), allowed);
        types &= any_of(member(schema, "oneOf"), allowed);
        types &= types_of(referenced_by(schema));
        if (parts.has_items()) {
            for (const Value& part : parts.as_list()) types &= types_of(part);
        }
        return types;
    }

    template <class Read>
    static Types any_of(const Value& options, const Read& read) {
        if (!options.has_items()) return kAnyType;
        Types types = 0;
        for (const Value& option : options.as_list()) types |= read(option);
        return types;
    }

    [[nodiscard]] Value referenced_by(const Value& schema) const {
        const Value reference = member(schema, "$ref");
        if (!reference.is_string() || !reference.as_view().starts_with('#')) return {};
        Value target = root_;
        for (std::string_view path = reference.as_view().substr(1); !path.empty();) {
            const std::string_view step = path.substr(1, path.find('/', 1) - 1);
            target = member(target, step);
            path.remove_prefix(1 + step.size());
        }
        return target;
    }

    static constexpr size_t kMostVisits = 128;  // references may form a cycle

    const Value& root_;
    size_t visits_ = 0;
};

// Qwen3.5's template writes booleans and null as Python does.
Value read_unquoted(std::string_view text, Types types) {
    const std::string_view word = trim(text);
    const Value value = (types & ~kString) == 0 ? Value()
                        : word == "True"        ? Value::boolean(true)
                        : word == "False"       ? Value::boolean(false)
                        : word == "None"        ? Value::none()
                                                : try_parse_json(word);
    return (type_of(value) & types & ~kString) != 0 ? value : Text(text);
}

// Whether the whole schema, with its ranges and constants, refuses `value` and takes `text`. If the
// schema cannot be enforced, nothing was promised beyond its types.
bool fits_only_as_text(const constraint::Tool& tool, std::string_view key, const Value& value,
                       std::string_view text) {
    if (!tool.parameters.is(Kind::kDict)) return false;
    if (!tool.read_schema)
        tool.read_schema = std::make_shared<const constraint::ReadSchema>(tool.parameters);
    const std::optional<constraint::Shapes>& shapes = tool.read_schema->shapes;
    if (!shapes) return false;
    try {
        constraint::WorkBudget budget("a tool's schema");
        return !constraint::admits_member(*shapes, key, value, budget) &&
               constraint::admits_member(*shapes, key, Text(text), budget);
    } catch (const Error&) {
        return false;
    }
}

}  // namespace

Value try_parse_json(std::string_view text) {
    try {
        return jinja::parse_json(text, "a tool call");
    } catch (const Error&) {
        return {};
    }
}

Value type_tagged_argument(const constraint::Tool& tool, std::string_view key,
                           std::string_view text, std::string_view stated_type) {
    const Types types = SchemaReader(tool.parameters).types_of_property(key);
    const Types agreed = types & types_named(stated_type);
    const Types allowed = agreed != 0 ? agreed : types;
    const Value value = read_unquoted(text, allowed);
    const bool is_ambiguous = !value.is_string() && (allowed & kString) != 0;
    return is_ambiguous && fits_only_as_text(tool, key, value, text) ? Text(text) : value;
}

Value type_json_argument(const Value& parameters, std::string_view key, const Value& value) {
    const Types types = SchemaReader(parameters).types_of_property(key);
    if ((type_of(value) & types) != 0) return value;
    if (value.is_string()) return read_unquoted(value.as_view(), types);
    const bool is_integer = value.is(Kind::kInteger) || value.is(Kind::kLongInteger);
    return is_integer && (types & kString) != 0 ? Text(write_json(value)) : value;
}

}  // namespace sparkinfer
