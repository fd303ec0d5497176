// Flags whose values are numbers, sizes or choices, with errors that say what is allowed.
#pragma once

#include <strings.h>

#include <CLI/App.hpp>
#include <charconv>
#include <cmath>

#include "console.h"
#include "library.h"

namespace cli {

inline int64_t choose(const std::string& flag, const std::string& word, const Names& names) {
    for (const auto& [name, value] : names) {
        if (strcasecmp(name.c_str(), word.c_str()) == 0) return value;
    }
    throw CLI::ValidationError(flag, "'" + word + "' is not one of " + join(names, ", "));
}

template <class Number>
Number parse_number(const std::string& flag, const std::string& word, Number least, Number most) {
    Number value{};
    const char* end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data(), end, value);
    if (error == std::errc() && stop == end && value >= least && value <= most) return value;
    std::ostringstream message;
    message << "'" << word << "' is not a " << (std::is_integral_v<Number> ? "whole " : "")
            << "number from " << least << " to " << most;
    throw CLI::ValidationError(flag, message.str());
}

inline uint64_t parse_size(const std::string& flag, const std::string& word) {
    double number = 0;
    const char* end = word.data() + word.size();
    const auto [unit, error] = std::from_chars(word.data(), end, number);
    double scale = 1;
    for (const std::string prefix : {"", "K", "M", "G", "T"}) {
        const double bytes = number * scale;
        for (const char* suffix : {"", "B", "iB"}) {
            if (error == std::errc() && strcasecmp(unit, (prefix + suffix).c_str()) == 0 &&
                bytes >= 1 && bytes < std::ldexp(1.0, 63)) {
                return static_cast<uint64_t>(bytes);
            }
        }
        scale *= 1024;
    }
    throw CLI::ValidationError(flag, "'" + word + "' is not a size such as 512M or 12G");
}

// Adds flags to one command, under one heading of its help.
class Flags {
public:
    Flags(CLI::App& command, std::string heading)
        : command_(command), heading_(std::move(heading)) {}

    // `take` gets each value as it was typed: CLI11's own conversions read "010" as octal and
    // "[a,b]" as a list.
    CLI::Option* value(const std::string& flag, const std::string& placeholder,
                       const std::string& help, std::function<void(const std::string&)> take) {
        const auto take_all = [take = std::move(take)](const CLI::results_t& words) {
            for (const std::string& word : words) take(word);
            return true;
        };
        return command_.add_option(flag, take_all, help)
            ->type_name(placeholder)
            ->group(heading_)
            ->take_last();
    }

    template <class Text>
    CLI::Option* text(const std::string& flag, const std::string& placeholder, Text& target,
                      const std::string& help) {
        return value(flag, placeholder, help,
                     [&target](const std::string& word) { target = word; });
    }

    // A repeatable flag.
    CLI::Option* texts(const std::string& flag, const std::string& placeholder,
                       std::vector<std::string>& target, const std::string& help) {
        return value(flag, placeholder, help + "; repeatable",
                     [&target](const std::string& word) { target.push_back(word); })
            ->take_all();
    }

    template <class Number>
    CLI::Option* number(const std::string& flag, Number& target, std::type_identity_t<Number> least,
                        std::type_identity_t<Number> most, const std::string& help) {
        return value(flag, std::is_integral_v<Number> ? "N" : "X", help,
                     [=, &target](const std::string& word) {
                         target = parse_number(flag, word, least, most);
                     });
    }

    // Numbers between commas, which replace those that `target` has.
    CLI::Option* numbers(const std::string& flag, std::vector<uint32_t>& target, uint32_t least,
                         uint32_t most, const std::string& help) {
        return value(flag, "N,...", help, [=, &target](const std::string& word) {
            target.clear();
            std::istringstream list(word + ",");
            for (std::string item; std::getline(list, item, ',');) {
                target.push_back(parse_number(flag, item, least, most));
            }
        });
    }

    CLI::Option* size(const std::string& flag, uint64_t& target, const std::string& help) {
        return value(flag, "SIZE", help,
                     [=, &target](const std::string& word) { target = parse_size(flag, word); });
    }

    CLI::Option* choice(const std::string& flag, int32_t& target, const Names& names,
                        const std::string& help) {
        return value(flag, join(names, "|"), help, [=, &target](const std::string& word) {
            target = static_cast<int32_t>(choose(flag, word, names));
        });
    }

    CLI::Option* toggle(const std::string& flag, bool& target, const std::string& help) {
        return command_.add_flag(flag, target, help)->group(heading_);
    }

private:
    CLI::App& command_;
    std::string heading_;
};

template <class Number>
std::string with_default(const std::string& help, Number value) {
    std::ostringstream text;
    text << help << " (default " << value << ")";
    return text.str();
}

}  // namespace cli
