#include "chat/constraint/written_items.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace sparkinfer::constraint {
namespace {

bool is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t';
}

auto inside_array(const Machine& machine) {
    return [&machine](const Cursor& cursor) {
        return machine.grammar()[cursor.state].is_in_unique_array;
    };
}

}  // namespace

// Releasing a long list by recursion could overflow the stack.
WrittenItems::Item::~Item() {
    while (earlier.use_count() == 1) earlier = std::exchange(earlier->earlier, nullptr);
}

void WrittenItems::read(Machine& machine, Cursors& cursors, std::string_view bytes) {
    for (const char byte : bytes) step(machine, cursors, byte);
    if (!is_in_array() || place_ == Place::kBetween || possible_repetitions().empty()) return;
    if (!can_differ(machine, cursors)) std::erase_if(cursors, inside_array(machine));
}

std::vector<std::string_view> WrittenItems::possible_repetitions() const {
    std::vector<std::string_view> rests;
    for (const Item* each = latest_.get(); each != nullptr; each = each->earlier.get()) {
        if (each->text.starts_with(item_))
            rests.push_back(std::string_view(each->text).substr(item_.size()));
    }
    return rests;
}

bool WrittenItems::ends_item(char byte) const {
    return place_ == Place::kWord && (byte == ',' || byte == ']' || is_blank(byte));
}

// Follows the earlier items that start as the current one does, until the grammar allows a byte
// that none of them has there. The grammar can finish whatever it has started.
bool WrittenItems::can_differ(Machine& machine, Cursors cursors) const {
    std::erase_if(cursors, std::not_fn(inside_array(machine)));
    const size_t mark = machine.mark();
    std::vector<std::pair<WrittenItems, Cursors>> open = {{*this, std::move(cursors)}};
    bool differs = false;
    Cursors next;
    while (!open.empty() && !differs) {
        const auto [items, from] = std::move(open.back());
        open.pop_back();
        const std::vector<std::string_view> rests = items.possible_repetitions();
        for (Symbol symbol = ' '; symbol <= UINT8_MAX && !differs; ++symbol) {
            const auto byte = static_cast<char>(symbol);
            if (is_blank(byte) && !items.is_in_string()) continue;
            machine.step(from, symbol, next);
            if (next.empty()) continue;
            const bool ends = items.ends_item(byte);
            differs = std::ranges::none_of(rests, [&](std::string_view rest) {
                return ends ? rest.empty() : rest.starts_with(byte);
            });
            if (!differs && !ends) open.emplace_back(items, next).first.note(byte);
        }
    }
    machine.rewind(mark);
    return differs;
}

void WrittenItems::step(Machine& machine, Cursors& cursors, char byte) {
    if (ends_item(byte) && std::ranges::count(possible_repetitions(), "") > 0)
        std::erase_if(cursors, inside_array(machine));
    Cursors next;
    machine.step(cursors, static_cast<uint8_t>(byte), next);
    cursors.swap(next);
    if (std::ranges::any_of(cursors, inside_array(machine))) {
        note(byte);
    } else if (is_in_array()) {
        *this = {};
    }
}

void WrittenItems::note(char byte) {
    if (is_in_string()) {
        item_ += byte;
        place_ = place_ == Place::kEscape ? Place::kString
                 : byte == '\\'           ? Place::kEscape
                 : byte == '"'            ? Place::kWord
                                          : Place::kString;
    } else if (byte == '[') {
        *this = {};
        place_ = Place::kBetween;
    } else if (byte == ',' || is_blank(byte)) {
        if (place_ == Place::kWord) {
            latest_ = std::make_shared<const Item>(std::exchange(item_, {}), std::move(latest_));
            place_ = Place::kBetween;
        }
        if (byte == ',') place_ = Place::kAfterComma;
    } else {
        item_ += byte;
        place_ = byte == '"' ? Place::kString : Place::kWord;
    }
}

}  // namespace sparkinfer::constraint
