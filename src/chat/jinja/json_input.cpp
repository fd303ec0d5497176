#include "chat/jinja/json_input.h"

#include <nlohmann/json.hpp>

#include "chat/jinja/bounds.h"
#include "formats/json_file.h"
#include "text/utf8.h"

namespace sparkinfer::jinja {
namespace {

// Tool arguments are a document inside a document, and both must fit in one value.
constexpr size_t kMaxJsonDepth = kMaxValueDepth / 2;

// Receives the parser's events.
class ValueBuilder {
public:
    ValueBuilder(std::string_view json, std::string_view what) : json_(json), what_(what) {}

    Value take() { return std::move(open_.front().front()); }

    bool null() { return add(Value::none()); }
    bool boolean(bool value) { return add(Value::boolean(value)); }
    bool number_integer(int64_t value) { return add(Value::integer(value)); }
    bool string(std::string& value) { return add(Text(value, true)); }
    bool key(std::string& name) { return string(name); }
    static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
    bool start_array(size_t /*count*/) { return open(); }
    bool start_object(size_t /*count*/) { return open(); }
    bool end_array() { return add(close()); }

    bool number_unsigned(uint64_t value) {
        return add(value <= INT64_MAX ? Value::count(value) : Value::long_integer(concat(value)));
    }

    bool number_float(double value, const std::string& spelling) {
        const bool whole = spelling.find_first_not_of("-0123456789") == std::string::npos;
        return add(whole ? Value::long_integer(spelling) : Value::real(value));
    }

    bool end_object() {
        const List parts = close();
        Dict dict;
        for (size_t i = 0; i < parts.size(); i += 2) dict.set(parts[i], parts[i + 1]);
        return add(std::move(dict));
    }

    bool parse_error(size_t position, const std::string& /*token*/,
                     const nlohmann::json::exception& error) {
        fail(SI_INVALID_ARGUMENT, "syntax error in ", what_, " at ",
             describe_json_error(json_, position, error.what()));
    }

private:
    bool add(Value value) {
        require_item_count(open_.back().size() + 1);
        open_.back().push_back(std::move(value));
        return true;
    }

    bool open() {
        if (open_.size() > kMaxJsonDepth) {
            fail(SI_INVALID_ARGUMENT, what_, " is nested more than ", kMaxJsonDepth,
                 " levels deep");
        }
        open_.emplace_back();
        return true;
    }

    List close() {
        List parts = std::move(open_.back());
        open_.pop_back();
        return parts;
    }

    std::string_view json_;
    std::string_view what_;
    std::vector<List> open_{1};  // the parts of each unfinished container, after the document's own
};

}  // namespace

Value parse_json(std::string_view json, std::string_view what) {
    require_utf8(json, what);
    json = without_bom(json);
    ValueBuilder builder(json, what);
    try {
        nlohmann::json::sax_parse(json.begin(), json.end(), &builder);
    } catch (const Error& error) {
        if (error.status() != SI_TEMPLATE) throw;
        fail(SI_INVALID_ARGUMENT, what, " is too large: ", error.what());
    }
    return builder.take();
}

}  // namespace sparkinfer::jinja
