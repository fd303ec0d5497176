// Writes the two containers, sound or damaged, as strings of bytes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "platform/error.h"
#include "platform/model_file.h"

namespace sparkinfer::testing {

template <class Number>
std::string raw(Number number) {
    return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

template <class Number>
std::string raw(const std::vector<Number>& numbers) {
    return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

inline std::string bytes_at(FilePlace place, size_t size) {
    std::string bytes(size, '\0');
    place.read({reinterpret_cast<uint8_t*>(bytes.data()), size});
    return bytes;
}

inline std::string counted(const std::string& text) {
    return raw<uint64_t>(text.size()) + text;
}

// GGUF values, each with its type in front.
inline std::string u32_value(uint32_t number) {
    return raw(4) + raw(number);
}
inline std::string f32_value(float number) {
    return raw(6) + raw(number);
}
inline std::string string_value(const std::string& text) {
    return raw(8) + counted(text);
}
inline std::string array_value(uint32_t kind, uint64_t count, const std::string& elements) {
    return raw(9) + raw(kind) + raw(count) + elements;
}

struct GgufWriter {
    struct Tensor {
        std::vector<uint64_t> shape;  // fastest first
        uint32_t type;
        std::string data;
    };

    std::map<std::string, std::string> keys;
    std::map<std::string, Tensor> tensors;
    size_t alignment = 32;

    [[nodiscard]] std::string bytes() const {
        const auto pad = [this](std::string& text) {
            text.append((alignment - text.size() % alignment) % alignment, '\0');
        };
        std::string header =
            "GGUF" + raw(3) + raw<uint64_t>(tensors.size()) + raw<uint64_t>(keys.size());
        for (const auto& [key, value] : keys) header += counted(key) + value;
        std::string data;
        for (const auto& [name, tensor] : tensors) {
            pad(data);
            header += counted(name) + raw<uint32_t>(tensor.shape.size()) + raw(tensor.shape) +
                      raw(tensor.type) + raw<uint64_t>(data.size());
            data += tensor.data;
        }
        if (!tensors.empty()) pad(header);
        return header + data;
    }
};

struct SafetensorsWriter {
    struct Tensor {
        std::vector<uint64_t> shape;  // slowest first
        std::string type;
        std::string data;
    };

    std::map<std::string, Tensor> tensors;
    size_t misalignment = 0;

    [[nodiscard]] std::string bytes() const {
        std::string header = R"({"__metadata__":{"format":"pt"})";
        std::string data;
        for (const auto& [name, tensor] : tensors) {
            std::string shape;
            for (const uint64_t extent : tensor.shape)
                shape += concat(shape.empty() ? "" : ",", extent);
            header += concat(",\"", name, R"(":{"dtype":")", tensor.type, R"(","shape":[)", shape,
                             R"(],"data_offsets":[)", data.size(), ",",
                             data.size() + tensor.data.size(), "]}");
            data += tensor.data;
        }
        header += "}";
        header.append(8 - header.size() % 8 + misalignment, ' ');
        return counted(header) + data;
    }
};

}  // namespace sparkinfer::testing
