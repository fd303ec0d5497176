// The functions that every template sees: Jinja's own, and the two that transformers adds.
#include <ctime>
#include <iomanip>
#include <locale>
#include <sstream>

#include "chat/jinja/access.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/display.h"
#include "chat/jinja/strings.h"
#include "platform/clock.h"

namespace sparkinfer::jinja {
namespace {

constexpr uint64_t kMaxRange = 100'000;  // as in Jinja's sandbox

class Namespace final : public Object {
public:
    explicit Namespace(Dict attributes) : attributes_(std::move(attributes)) {}
    [[nodiscard]] std::string_view type_name() const override { return "Namespace"; }
    [[nodiscard]] bool is_callable() const override { return false; }

    Value attribute(std::string_view name, Context& /*context*/) override {
        const Value* value = attributes_.find(name);
        return value != nullptr ? *value : Value();
    }

    void set_attribute(std::string_view name, const Value& value) override {
        attributes_.set(name, value);
    }

private:
    Dict attributes_;
};

class Joiner final : public Object {
public:
    explicit Joiner(Value separator) : separator_(std::move(separator)) {}
    [[nodiscard]] std::string_view type_name() const override { return "Joiner"; }
    Value call(Call& /*call*/) override { return std::exchange(used_, true) ? separator_ : Text(); }

private:
    Value separator_;
    bool used_ = false;
};

// The arguments of Python's dict(): a mapping or pairs, then keywords.
Dict collect(const Call& call) {
    if (call.positional.size() > 1) raise(call.name, "() takes one mapping at most");
    Dict result;
    const auto add = [&](const Value& key, const Value& value) {
        call.context.spend(kObjectCost + key.weight());
        result.set(key, value);
    };
    for (const Value& source : call.positional) {
        const List pairs =
            source.is(Kind::kDict) ? item_pairs(source.as_dict(), call.context) : source.as_list();
        for (const Value& pair : pairs) {
            if (pair.as_list().size() != 2) raise(call.name, "() needs pairs");
            add(pair.as_list()[0], pair.as_list()[1]);
        }
    }
    for (const auto& [key, value] : call.named.entries()) add(key, value);
    return result;
}

Value make_dict(const Value& /*subject*/, Call& call) {
    return collect(call);
}

Value make_namespace(const Value& /*subject*/, Call& call) {
    return Value(call.context.make<Namespace>(collect(call)));
}

Value make_joiner(const Value& /*subject*/, Call& call) {
    return Value(call.context.make<Joiner>(call.bind("sep")[0].text_or(", ")));
}

Value range(const Value& /*subject*/, Call& call) {
    const auto [first, second, third] = call.bind("start", "stop", "step");
    const bool has_start = call.positional.size() > 1;
    const int64_t stop = (has_start ? second : first).as_integer();
    const int64_t step = third.integer_or(1);
    if (step == 0) raise("the step of range() cannot be zero");
    List numbers;
    for (int64_t n = has_start ? first.as_integer() : 0; step > 0 ? n < stop : n > stop;) {
        if (numbers.size() == kMaxRange) raise("range() is longer than ", kMaxRange);
        numbers.push_back(Value::integer(n));
        if (__builtin_add_overflow(n, step, &n)) break;
    }
    return numbers;
}

Value raise_exception(const Value& /*subject*/, Call& call) {
    raise(to_text(call.bind("message")[0]).view());
}

// In English, whatever the application's locale.
std::string time_field(const std::tm& time, char letter, bool padded) {
    std::ostringstream stream;
    stream.exceptions(std::ios::badbit);
    stream.imbue(std::locale::classic());
    stream << std::put_time(&time, concat('%', letter).c_str());
    std::string text = stream.str();
    while (!padded && text.size() > 1 && (text[0] == '0' || text[0] == ' ')) text.erase(0, 1);
    return text;
}

Value strftime_now(const Value& /*subject*/, Call& call) {
    const Text format = call.bind("format")[0].as_text();
    const std::string_view view = format.view();
    const std::tm local = local_time();
    Text result;
    size_t done = 0;
    for (size_t mark = 0; (mark = view.find('%', done)) != std::string_view::npos;) {
        const bool padded = !view.substr(mark).starts_with("%-");
        const size_t letter = mark + (padded ? 1 : 2);
        if (letter >= view.size() || static_cast<uint8_t>(view[letter]) >= 0x80) break;
        call.context.spend(kObjectCost);
        result.append(format, done, mark);
        result.append(time_field(local, view[letter], padded), format.is_literal(letter));
        done = letter + 1;
    }
    result.append(format, done, format.size());
    return result;
}

constexpr Builtin kGlobals[] = {
    {"dict", make_dict},
    {"joiner", make_joiner},
    {"namespace", make_namespace, false},
    {"raise_exception", raise_exception},
    {"range", range},
    {"strftime_now", strftime_now},
};

}  // namespace

std::span<const Builtin> globals() {
    return kGlobals;
}

}  // namespace sparkinfer::jinja
