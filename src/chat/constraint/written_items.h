// Keeps the items of an array unique, which no grammar can do.
//
// The grammar marks the states inside such an array, whose items are scalars with one spelling
// each. This class remembers the items so far, and drops the cursors in those states as soon as
// the current item repeats one, or can only end as one. So a reply never gets stuck in a
// repetition.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chat/constraint/machine.h"

namespace sparkinfer::constraint {

// Cheap to copy.
class WrittenItems {
public:
    // Moves `cursors` past the bytes, and leaves them empty if no reading allows that.
    void read(Machine& machine, Cursors& cursors, std::string_view bytes);

    [[nodiscard]] bool is_in_array() const { return place_ != Place::kOutside; }
    [[nodiscard]] bool is_in_string() const { return place_ >= Place::kString; }
    // For each earlier item that starts as the current one does, the rest of it.
    [[nodiscard]] std::vector<std::string_view> possible_repetitions() const;

private:
    enum class Place : uint8_t { kOutside, kBetween, kAfterComma, kWord, kString, kEscape };
    // Copies share the list of the items so far.
    struct Item {
        Item(std::string spelling, std::shared_ptr<const Item> before)
            : text(std::move(spelling)), earlier(std::move(before)) {}
        Item(const Item&) = delete;
        Item& operator=(const Item&) = delete;
        ~Item();

        std::string text;
        mutable std::shared_ptr<const Item> earlier;
    };

    [[nodiscard]] bool ends_item(char byte) const;
    [[nodiscard]] bool can_differ(Machine& machine, Cursors cursors) const;
    void step(Machine& machine, Cursors& cursors, char byte);
    void note(char byte);

    Place place_ = Place::kOutside;  // A string that has been closed counts as a word.
    std::string item_;
    std::shared_ptr<const Item> latest_;
};

}  // namespace sparkinfer::constraint
