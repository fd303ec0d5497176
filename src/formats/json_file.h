// JSON that comes with a model. A byte order mark is skipped.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>

namespace sparkinfer {

// Anything but an object throws Error(SI_BAD_MODEL), naming `path`.
nlohmann::json parse_json_object(std::span<const uint8_t> text, const std::string& path);
nlohmann::json read_json_object(const std::string& path);

}  // namespace sparkinfer
