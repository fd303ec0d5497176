#include "models/settings.h"

#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "formats/diagnose.h"
#include "formats/name_list.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

std::string number_text(double value) {
    char text[32];
    return {text,
            std::to_chars(text, text + sizeof(text), value, std::chars_format::general, 12).ptr};
}

}  // namespace

ModelSettings::ModelSettings(Container container, std::string key_prefix, SettingMap values,
                             Spellings spellings)
    : container_(container),
      key_prefix_(std::move(key_prefix)),
      values_(std::move(values)),
      spellings_(std::move(spellings)) {}

void ModelSettings::assume(const DefaultSetting& setting) {
    if (values_.emplace(key(setting.name), setting.value).second) read_->insert(key(setting.name));
}

void ModelSettings::rename(std::string_view own, Name usual) {
    const auto found = values_.find(own);
    if (found == values_.end() || !values_.emplace(key(usual), found->second).second) return;
    spellings_.emplace(key(usual), own);
    values_.erase(found);
}

void ModelSettings::ignore(std::string_view keys) {
    for (const auto& entry : values_) {
        if (is_listed(entry.first, keys)) read_->insert(entry.first);
    }
}

ModelSettings ModelSettings::redirected(std::string prefix, std::string replacement) const {
    ModelSettings result = *this;
    result.redirected_prefix_ = std::move(prefix);
    result.replacement_ = std::move(replacement);
    return result;
}

std::string ModelSettings::key(Name name) const {
    const std::string_view plain = name.in(container_);
    if (!plain.starts_with(redirected_prefix_)) return std::string(plain);
    return concat(replacement_, plain.substr(redirected_prefix_.size()));
}

bool ModelSettings::has_any_under(std::string_view prefix) const {
    const auto first = values_.lower_bound(prefix);
    return first != values_.end() && first->first.starts_with(prefix);
}

bool ModelSettings::is_list(Name name) const {
    return std::get_if<std::vector<double>>(find(name)) != nullptr;
}

SettingMap ModelSettings::unread() const {
    SettingMap result;
    for (const auto& entry : values_) {
        if (!read_->contains(entry.first)) result.insert(entry);
    }
    return result;
}

std::string ModelSettings::spell(Name name) const {
    const std::string usual = key(name);
    const auto other = spellings_.find(usual);
    return quote_name(concat(key_prefix_, other != spellings_.end() ? other->second : usual));
}

const Setting* ModelSettings::find(Name name) const {
    const auto found = values_.find(key(name));
    return found == values_.end() || found->first.empty() ? nullptr : &found->second;
}

template <class Kind>
const Kind& ModelSettings::get(Name name, const char* kind) const {
    const Setting* setting = find(name);
    if (setting == nullptr) fail(SI_BAD_MODEL, "setting ", spell(name), " is missing");
    const Kind* value = std::get_if<Kind>(setting);
    if (value == nullptr) fail(SI_BAD_MODEL, "setting ", spell(name), " must be ", kind);
    read_->insert(key(name));
    return *value;
}

template <class Kind>
const Kind& ModelSettings::entry(Name name, uint32_t layer, const char* kind) const {
    const auto& list = get<std::vector<Kind>>(name, kind);
    if (layer >= list.size()) {
        fail(SI_BAD_MODEL, "setting ", spell(name), " has ", list.size(),
             " entries, but the model has more layers");
    }
    return list[layer];
}

uint32_t ModelSettings::checked_count(Name name, double value, uint32_t least) const {
    if (value != std::floor(value) || value < least || value > INT32_MAX) {
        fail(SI_BAD_MODEL, "setting ", spell(name), " is ", number_text(value),
             ", but must be a whole number from ", least, " to ", INT32_MAX);
    }
    return static_cast<uint32_t>(value);
}

uint32_t ModelSettings::count(Name name, std::optional<uint32_t> fallback, uint32_t least) const {
    if (fallback && !has(name)) return *fallback;
    return checked_count(name, get<double>(name, "a number"), least);
}

uint32_t ModelSettings::layer_count(Name name, uint32_t layer, std::optional<uint32_t> fallback,
                                    uint32_t least) const {
    if (!is_list(name)) return count(name, fallback, least);
    return checked_count(name, entry<double>(name, layer, "a list of numbers"), least);
}

std::vector<uint32_t> ModelSettings::counts(Name name) const {
    std::vector<uint32_t> list;
    for (const double value : numbers(name)) {
        list.push_back(checked_count(name, value, 0));
    }
    if (list.empty()) fail(SI_BAD_MODEL, "setting ", spell(name), " is empty");
    return list;
}

const std::vector<double>& ModelSettings::numbers(Name name) const {
    return get<std::vector<double>>(name, "a list of numbers");
}

double ModelSettings::number(Name name) const {
    const double value = get<double>(name, "a number");
    if (std::isnan(value) || std::abs(value) > std::numeric_limits<float>::max()) {
        fail(SI_BAD_MODEL, "setting ", spell(name), " is ", number_text(value),
             ", but must be finite");
    }
    return value;
}

double ModelSettings::positive(Name name, std::optional<double> fallback) const {
    if (fallback && !has(name)) return *fallback;
    using Limits = std::numeric_limits<float>;
    const double value = get<double>(name, "a number");
    if (std::isnan(value) || value < Limits::min() || value > Limits::max()) {
        fail(SI_BAD_MODEL, "setting ", spell(name), " is ", number_text(value),
             ", but must be finite and above zero");
    }
    return value;
}

bool ModelSettings::is_zero(Name name) const {
    const double* value = std::get_if<double>(find(name));
    return value != nullptr && *value == 0;
}

bool ModelSettings::flag(Name name, bool fallback) const {
    return has(name) ? get<double>(name, "true or false") != 0 : fallback;
}

std::string_view ModelSettings::text(Name name, std::string_view fallback) const {
    return has(name) ? std::string_view(get<std::string>(name, "a string")) : fallback;
}

size_t ModelSettings::text_count(Name name) const {
    return has(name) ? get<std::vector<std::string>>(name, "a list of strings").size() : 0;
}

std::string_view ModelSettings::layer_text(Name name, uint32_t layer,
                                           std::string_view fallback) const {
    return has(name) ? std::string_view(entry<std::string>(name, layer, "a list of strings"))
                     : fallback;
}

}  // namespace sparkinfer
