#include "chat/jinja/access.h"

#include <algorithm>

#include "chat/jinja/builtins.h"
#include "chat/jinja/strings.h"
#include "text/utf8.h"

namespace sparkinfer::jinja {
namespace {

Value missing(const Value& subject, std::string_view name) {
    constexpr size_t kMaxQuoted = 200;
    return Value::undefined(concat("'", subject.type_name(), " object' has no attribute '",
                                   name.size() <= kMaxQuoted ? name : "...", "'"));
}

// The positions that a slice takes.
struct Stride {
    int64_t first;
    int64_t step;
    int64_t count;

    [[nodiscard]] size_t at(int64_t index) const {
        return static_cast<size_t>(first + index * step);
    }
};

Stride resolve(const Value& start, const Value& stop, const Value& step_value, int64_t size) {
    const int64_t step = std::clamp(step_value.integer_or(1), -size - 1, size + 1);
    if (step == 0) raise("the step of a slice cannot be zero");
    const int64_t low = step > 0 ? 0 : -1;
    const int64_t high = size + low;
    const auto bound = [&](const Value& value, int64_t fallback) {
        if (value.is(Kind::kNone)) return fallback;
        const int64_t index = value.as_integer();
        return std::clamp(index < 0 ? index + size : index, low, high);
    };
    const int64_t first = bound(start, step > 0 ? low : high);
    const int64_t last = bound(stop, step > 0 ? high : low);
    const int64_t span = std::max<int64_t>(step > 0 ? last - first : first - last, 0);
    return {first, step, (span + std::abs(step) - 1) / std::abs(step)};
}

Value element(const Value& subject, int64_t index, Context& context) {
    const auto position = [index](size_t size) {
        return index < 0 ? size + static_cast<size_t>(index) : static_cast<size_t>(index);
    };
    if (subject.has_items()) {
        const List& items = subject.as_list();
        if (position(items.size()) < items.size()) return items[position(items.size())];
    } else if (subject.is_string()) {
        const auto offsets = character_offsets(subject.as_view(), context);
        const size_t at = position(offsets.size() - 1);
        if (at < offsets.size() - 1) return subject.as_text().slice(offsets[at], offsets[at + 1]);
    }
    return Value::undefined(concat("'", subject.type_name(), " object' has no element ", index));
}

const Builtin* find_method(const Value& subject, std::string_view name) {
    if (subject.is_string()) return find_builtin(string_methods(), name);
    if (subject.is(Kind::kDict)) return find_builtin(dict_methods(), name);
    return subject.has_items() ? find_builtin(list_methods(), name) : nullptr;
}

}  // namespace

Value get_member(const Value& subject, std::string_view name, Context& context) {
    subject.require_defined();
    if (const Builtin* method = find_method(subject, name)) {
        return bind_builtin(*method, subject, context);
    }
    if (subject.is(Kind::kObject)) {
        Value attribute = subject.as_object().attribute(name, context);
        if (attribute.is_defined()) return attribute;
    }
    return missing(subject, name);
}

Value get_attribute(const Value& subject, std::string_view name, Context& context) {
    if (subject.is(Kind::kDict) && find_method(subject, name) == nullptr) {
        if (const Value* item = subject.as_dict().find(name)) return *item;
    }
    return get_member(subject, name, context);
}

Value get_item(const Value& subject, const Value& key, Context& context) {
    subject.require_defined();
    context.spend(key.weight());
    if (subject.is(Kind::kDict) && (key.kind() < Kind::kList || key.is(Kind::kTuple))) {
        if (const Value* item = subject.as_dict().find(key)) return *item;
    }
    if (key.is_string()) return get_member(subject, key.as_view(), context);
    if (key.is_integral()) return element(subject, key.as_integer(), context);
    return Value::undefined(concat("'", subject.type_name(), " object' has no such item"));
}

Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step,
                Context& context) {
    subject.require_defined();
    if (subject.has_items()) {
        const List& items = subject.as_list();
        const Stride stride = resolve(start, stop, step, std::ssize(items));
        context.spend(static_cast<size_t>(stride.count) * kItemCost);
        List part;
        for (int64_t i = 0; i < stride.count; ++i) part.push_back(items[stride.at(i)]);
        return {std::move(part), subject.kind()};
    }
    if (!subject.is_string()) raise("'", subject.type_name(), "' object cannot be sliced");
    const auto offsets = character_offsets(subject.as_view(), context);
    const Stride stride = resolve(start, stop, step, std::ssize(offsets) - 1);
    Text part;
    for (int64_t i = 0; i < stride.count; ++i) {
        part.append(subject.as_text(), offsets[stride.at(i)], offsets[stride.at(i) + 1]);
    }
    return part;
}

Value iterate(const Value& subject, Context& context) {
    if (subject.has_items()) return subject;
    List items;
    if (subject.is(Kind::kDict)) {
        context.spend(subject.own_weight());
        for (const auto& entry : subject.as_dict().entries()) items.push_back(entry.first);
    } else if (subject.is_string()) {
        const Text& text = subject.as_text();
        const size_t count = count_code_points(text.view());
        require_item_count(count);
        context.spend(count * (kStepCost + kItemCost));
        for (size_t end = 0; end < text.size();) {
            const size_t begin = end;
            next_code_point(text.view(), end);
            items.emplace_back(text.slice(begin, end));
        }
    } else if (subject.is_defined()) {
        raise("'", subject.type_name(), "' object is not iterable");
    }
    return items;
}

List item_pairs(const Dict& dict, Context& context) {
    context.spend(dict.size() * (kStepCost + 2 * kItemCost));
    List pairs;
    for (const auto& [key, value] : dict.entries()) {
        pairs.emplace_back(List{key, value}, Kind::kTuple);
    }
    return pairs;
}

}  // namespace sparkinfer::jinja
