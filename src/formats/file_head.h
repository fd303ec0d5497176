// The start of a model's file, which is read as far as a parser gets.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "platform/model_file.h"

namespace sparkinfer {

// Bytes of a file, in the library's own memory.
struct HeldBytes {
    std::shared_ptr<std::byte[]> memory;
    std::span<const uint8_t> bytes;
};

class FileHead {
public:
    // Far beyond any real header. It bounds the memory that a damaged file can ask for.
    static constexpr uint64_t kMostBytes = 1 << 28;

    explicit FileHead(const ModelFile& file);

    // Fewer if the file ends before. The bytes keep their address while their memory is held.
    std::span<const uint8_t> first(uint64_t size) {
        if (size > read_) read_on(size);
        return {data(), std::min(size, read_)};
    }
    [[nodiscard]] const std::shared_ptr<std::byte[]>& memory() const { return memory_; }

private:
    [[nodiscard]] uint8_t* data() const { return reinterpret_cast<uint8_t*>(memory_.get()); }
    void read_on(uint64_t size);

    const ModelFile& file_;
    uint64_t capacity_, read_ = 0;
    std::shared_ptr<std::byte[]> memory_;
};

}  // namespace sparkinfer
