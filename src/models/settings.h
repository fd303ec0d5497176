// A model's hyper-parameters, from either container.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace sparkinfer {

enum class Container : uint8_t { kGguf, kHuggingFace };

// What the two containers call one setting or tensor. Empty where a container has no such thing.
struct Name {
    std::string_view gguf, hugging_face;

    [[nodiscard]] std::string_view in(Container container) const {
        return container == Container::kGguf ? gguf : hugging_face;
    }
};

struct DefaultSetting {
    Name name;
    double value;
};

// A value of a kind that no setting has. Without its member, GCC 12's variant takes itself never to
// be empty, and then crashes when a copy of it runs out of memory.
struct OtherValue {
    std::string unused;

    bool operator==(const OtherValue&) const = default;
};

// Booleans are numbers.
using Setting =
    std::variant<OtherValue, double, std::string, std::vector<double>, std::vector<std::string>>;
using SettingMap = std::map<std::string, Setting, std::less<>>;
// The source's own name for each key that it spells in another way.
using Spellings = std::map<std::string, std::string_view, std::less<>>;

// A value of the wrong kind or range, or a missing one that has no fallback, throws
// Error(SI_BAD_MODEL) with the container's name for it. Asking for a value marks its key as read.
class ModelSettings {
public:
    // `key_prefix` is what the source puts before each key of `values`.
    ModelSettings(Container container, std::string key_prefix, SettingMap values,
                  Spellings spellings = {});

    // Adds the setting, as already read, unless the source states it.
    void assume(const DefaultSetting& setting);
    // Gives the source's setting the usual name, unless it has one of that name too.
    void rename(std::string_view own, Name usual);
    // Marks as read the keys of a list as in name_list.h.
    void ignore(std::string_view keys);

    [[nodiscard]] Container container() const { return container_; }
    [[nodiscard]] bool has(Name name) const { return find(name) != nullptr; }
    [[nodiscard]] bool has_any_under(std::string_view prefix) const;
    [[nodiscard]] bool is_list(Name name) const;
    // The settings whose values nothing has asked for, here or in a redirected copy.
    [[nodiscard]] SettingMap unread() const;
    // The full key, in quotes.
    [[nodiscard]] std::string spell(Name name) const;

    // These settings, with the keys that start with `prefix` looked up under `replacement`.
    [[nodiscard]] ModelSettings redirected(std::string prefix, std::string replacement) const;

    // A whole number from `least` to 2^31 - 1.
    [[nodiscard]] uint32_t count(Name name, std::optional<uint32_t> fallback = {},
                                 uint32_t least = 1) const;
    // The same, from a number or from a list with an entry per layer.
    [[nodiscard]] uint32_t layer_count(Name name, uint32_t layer,
                                       std::optional<uint32_t> fallback = {},
                                       uint32_t least = 1) const;
    // A list of one or more whole numbers from 0.
    [[nodiscard]] std::vector<uint32_t> counts(Name name) const;
    [[nodiscard]] const std::vector<double>& numbers(Name name) const;
    // Finite as an F32.
    [[nodiscard]] double number(Name name) const;
    // Finite as an F32, and above zero.
    [[nodiscard]] double positive(Name name, std::optional<double> fallback = {}) const;
    [[nodiscard]] bool is_zero(Name name) const;
    [[nodiscard]] bool flag(Name name, bool fallback) const;
    [[nodiscard]] std::string_view text(Name name, std::string_view fallback) const;
    // Of a list of strings, or 0 if there is no such setting.
    [[nodiscard]] size_t text_count(Name name) const;
    // From a list with an entry per layer.
    [[nodiscard]] std::string_view layer_text(Name name, uint32_t layer,
                                              std::string_view fallback) const;

private:
    [[nodiscard]] std::string key(Name name) const;
    [[nodiscard]] const Setting* find(Name name) const;
    template <class Kind>
    [[nodiscard]] const Kind& get(Name name, const char* kind) const;
    template <class Kind>
    [[nodiscard]] const Kind& entry(Name name, uint32_t layer, const char* kind) const;
    [[nodiscard]] uint32_t checked_count(Name name, double value, uint32_t least) const;

    Container container_;
    std::string key_prefix_;
    SettingMap values_;
    Spellings spellings_;
    std::shared_ptr<std::set<std::string>> read_ = std::make_shared<std::set<std::string>>();
    std::string redirected_prefix_, replacement_;
};

}  // namespace sparkinfer
