// Lists of names for tables, written as one string.
#pragma once

#include <algorithm>
#include <string_view>

namespace sparkinfer {

// Whether `list`, whose entries are separated by spaces, has `name`. An entry that starts or ends
// with '*' takes any text there.
constexpr bool is_listed(std::string_view name, std::string_view list) {
    while (!list.empty()) {
        std::string_view entry = list.substr(0, list.find(' '));
        list.remove_prefix(std::min(entry.size() + 1, list.size()));
        const bool open_start = entry.starts_with('*');
        if (open_start) entry.remove_prefix(1);
        const bool open_end = entry.ends_with('*');
        if (open_end) entry.remove_suffix(1);
        const bool matches = open_start ? (open_end ? name.find(entry) != std::string_view::npos
                                                    : name.ends_with(entry))
                                        : (open_end ? name.starts_with(entry) : name == entry);
        if (matches) return true;
    }
    return false;
}

}  // namespace sparkinfer
