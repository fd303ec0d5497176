// The filters that walk over their subject.
#include <algorithm>
#include <numeric>
#include <set>

#include "chat/jinja/access.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/display.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/strings.h"
#include "text/utf8.h"

namespace sparkinfer::jinja {
namespace {

List items_of(const Value& subject, Context& context) {
    return iterate(subject, context).as_list();
}

// Follows a path such as "function.name" or "calls.0". An absent one gives the item itself.
Value follow(Value item, const Value& path, Context& context) {
    if (path.is_absent()) return item;
    if (!path.is_string()) return get_item(item, path, context);
    for (const Value& part : split(path.as_text(), Text("."), -1, Side::kLeft, context)) {
        const std::string_view name = part.as_view();
        const bool index = !name.empty() && name.size() < 10 &&
                           name.find_first_not_of("0123456789") == std::string_view::npos;
        item = get_item(item, index ? Value::integer(std::stoi(std::string(name))) : part, context);
    }
    return item;
}

Value comparison_key(const Value& item, const Value& path, const Value& case_sensitive,
                     Context& context) {
    Value key = follow(item, path, context);
    context.spend(key.is_string() || key.is(Kind::kTuple) ? key.weight() : 0);
    return key.is_string() && !case_sensitive.is_true() ? Value(lower(key.as_text())) : key;
}

// `paths` may list several, separated by commas.
List sorted(const List& items, const Value& paths, const Value& case_sensitive, bool descending,
            Context& context) {
    const List path_list = paths.is_string()
                               ? split(paths.as_text(), Text(","), -1, Side::kLeft, context)
                               : List{paths};
    List keys;
    for (const Value& item : items) {
        List key;
        for (const Value& path : path_list) {
            key.push_back(comparison_key(item, path, case_sensitive, context));
        }
        keys.emplace_back(std::move(key));
    }
    std::vector<size_t> order(items.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](size_t a, size_t b) {
        return descending ? less(keys[b], keys[a], context) : less(keys[a], keys[b], context);
    });
    List result;
    for (const size_t index : order) result.push_back(items[index]);
    return result;
}

Value sort(const Value& subject, Call& call) {
    const auto [reverse, case_sensitive, path] =
        call.bind("reverse", "case_sensitive", "attribute");
    return sorted(items_of(subject, call.context), path, case_sensitive, reverse.is_true(),
                  call.context);
}

Value dictsort(const Value& subject, Call& call) {
    const auto [case_sensitive, by, reverse] = call.bind("case_sensitive", "by", "reverse");
    const Text part = by.text_or("key");
    if (part.view() != "key" && part.view() != "value") raise("dictsort() sorts by key or value");
    return sorted(item_pairs(subject.as_dict(), call.context),
                  Value::integer(part.view() == "key" ? 0 : 1), case_sensitive, reverse.is_true(),
                  call.context);
}

Value unique(const Value& subject, Call& call) {
    const auto [case_sensitive, path] = call.bind("case_sensitive", "attribute");
    std::set<std::string> seen;
    List result;
    for (const Value& item : items_of(subject, call.context)) {
        const Value key = comparison_key(item, path, case_sensitive, call.context);
        if (seen.insert(hash_key(key)).second) result.push_back(item);
    }
    return {std::move(result), Kind::kIterator};
}

Value no_item() {
    return Value::undefined("the sequence is empty");
}

template <bool kLargest>
Value extreme(const Value& subject, Call& call) {
    const auto [case_sensitive, path] = call.bind("case_sensitive", "attribute");
    const List ordered =
        sorted(items_of(subject, call.context), path, case_sensitive, kLargest, call.context);
    return ordered.empty() ? no_item() : ordered.front();
}

template <bool kLast>
Value end_item(const Value& subject, Call& call) {
    call.take_no_arguments();
    const Value items = iterate(subject, call.context);
    if (items.as_list().empty()) return no_item();
    return kLast ? items.as_list().back() : items.as_list().front();
}

Value length(const Value& subject, Call& call) {
    call.take_no_arguments();
    if (subject.is_string()) {
        call.context.spend(subject.weight());
        return Value::count(count_code_points(subject.as_view()));
    }
    if (subject.is(Kind::kDict)) return Value::count(subject.as_dict().size());
    if (subject.has_items()) return Value::count(subject.as_list().size());
    if (subject.is_defined()) raise("'", subject.type_name(), "' object has no length");
    return Value::integer(0);
}

Value list(const Value& subject, Call& call) {
    call.take_no_arguments();
    return items_of(subject, call.context);
}

Value items(const Value& subject, Call& call) {
    call.take_no_arguments();
    return {subject.is_defined() ? item_pairs(subject.as_dict(), call.context) : List(),
            Kind::kIterator};
}

Value reverse(const Value& subject, Call& call) {
    call.take_no_arguments();
    return get_slice(
        subject.is_string() ? subject : Value(items_of(subject, call.context), Kind::kIterator),
        Value::none(), Value::none(), Value::integer(-1), call.context);
}

Value join(const Value& subject, Call& call) {
    const auto [separator_value, path] = call.bind("d", "attribute");
    const Text separator = to_text(separator_value);
    const List parts = items_of(subject, call.context);
    Text result;
    for (const Value& item : parts) {
        if (&item != &parts.front()) result.append(separator);
        result.append(to_text(follow(item, path, call.context)));
    }
    return result;
}

Value sum(const Value& subject, Call& call) {
    const auto [path, start] = call.bind("attribute", "start");
    Value total = start.is_defined() ? start : Value::integer(0);
    for (const Value& item : items_of(subject, call.context)) {
        total = apply(Operator::kAdd, total, follow(item, path, call.context), call.context);
    }
    return total;
}

// The call of the filter or test that the argument at `index` names, with the arguments after it.
Call inner_call(const Call& call, size_t index) {
    if (index >= call.positional.size()) raise(call.name, "() needs the name of a filter");
    return {
        call.context, call.positional[index].as_view(),
        List(call.positional.begin() + static_cast<ptrdiff_t>(index) + 1, call.positional.end()),
        call.named};
}

// Jinja's map, select and reject take any false value, none included, as an empty sequence.
List items_if_true(const Value& subject, Context& context) {
    return subject.is_true() ? items_of(subject, context) : List();
}

Value map(const Value& subject, Call& call) {
    List result = items_if_true(subject, call.context);
    if (call.positional.empty()) {
        const auto [path, fallback] = call.bind("attribute", "default");
        path.require_defined();
        for (Value& item : result) {
            item = follow(item, path, call.context);
            if (!item.is_defined() && !fallback.is_absent()) item = fallback;
        }
    } else {
        // Each map inside a map takes one argument, so this bounds the recursion.
        if (call.positional.size() > kMaxSyntaxDepth) raise("map() got too many arguments");
        Call filter = inner_call(call, 0);
        for (Value& item : result) item = apply_filter(item, filter);
    }
    return {std::move(result), Kind::kIterator};
}

template <bool kKeep, bool kByAttribute>
Value choose(const Value& subject, Call& call) {
    constexpr size_t kTestIndex = kByAttribute ? 1 : 0;
    if (kByAttribute && call.positional.empty()) raise(call.name, "() needs an attribute's name");
    const bool has_test = call.positional.size() > kTestIndex;
    Call test = has_test ? inner_call(call, kTestIndex) : Call{call.context, {}};
    List result;
    for (const Value& item : items_if_true(subject, call.context)) {
        const Value tested = kByAttribute ? follow(item, call.positional[0], call.context) : item;
        if ((has_test ? apply_test(tested, test) : tested.is_true()) == kKeep) {
            result.push_back(item);
        }
    }
    return {std::move(result), Kind::kIterator};
}

Value batch(const Value& subject, Call& call) {
    const auto [size_value, fill] = call.bind("linecount", "fill_with");
    if (size_value.as_integer() < 1) raise("batch() needs a positive size");
    const auto size = static_cast<size_t>(size_value.as_integer());
    require_item_count(size);
    const List all = items_of(subject, call.context);
    List batches;
    for (size_t begin = 0; begin < all.size(); begin += size) {
        call.context.spend(kStepCost + size * kItemCost);
        List row(all.data() + begin, all.data() + std::min(begin + size, all.size()));
        if (!fill.is_absent()) row.resize(size, fill);
        batches.emplace_back(std::move(row));
    }
    return {std::move(batches), Kind::kIterator};
}

constexpr Builtin kFilters[] = {
    {"batch", batch},
    {"count", length, false},
    {"dictsort", dictsort},
    {"first", end_item<false>, false},
    {"items", items},
    {"join", join},
    {"last", end_item<true>, false},
    {"length", length, false},
    {"list", list},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", choose<false, false>},
    {"rejectattr", choose<false, true>},
    {"reverse", reverse},
    {"select", choose<true, false>},
    {"selectattr", choose<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
};

}  // namespace

std::span<const Builtin> sequence_filters() {
    return kFilters;
}

}  // namespace sparkinfer::jinja
