// Aligned memory that is left untouched, so that pages cost nothing until they are used.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace sparkinfer::cpu {

constexpr size_t kAlignment = 64;

constexpr size_t aligned(size_t bytes) {
    return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

template <class Element = std::byte>
class Buffer {
public:
    Buffer() = default;
    explicit Buffer(size_t count)
        : data_(static_cast<Element*>(
              ::operator new (count * sizeof(Element), std::align_val_t{kAlignment}))) {}

    [[nodiscard]] Element* data() const { return data_.get(); }

private:
    struct Release {
        void operator()(Element* data) const {
            ::operator delete (data, std::align_val_t{kAlignment});
        }
    };
    std::unique_ptr<Element, Release> data_;
};

// An array's place in a block of memory that is allocated later.
template <class Element>
struct Region {
    size_t offset = 0;

    [[nodiscard]] Element* in(std::byte* block) const {
        return reinterpret_cast<Element*>(block + offset);
    }
};

struct BlockLayout {
    size_t bytes = 0;

    template <class Element>
    Region<Element> reserve(size_t count) {
        const Region<Element> region{bytes};
        bytes += aligned(count * sizeof(Element));
        return region;
    }
};

}  // namespace sparkinfer::cpu
