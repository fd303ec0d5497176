// A model's weights: what backends are told about each, and its bytes on demand.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plan.h"

namespace sparkinfer {

// A whole weight in its block layout, at an even address (a multiple of 4 if it is F32).
struct WeightData {
    std::span<const uint8_t> bytes;
    std::shared_ptr<std::byte[]> owned;  // holds `bytes`, unless they are lasting

    // Lasting bytes live as long as the weight table.
    [[nodiscard]] bool lasting() const { return owned == nullptr; }
};

// Why a weight does not have the type that was asked for.
struct WeightNote {
    int32_t weight;
    std::string reason;  // "its width of 960 is not a multiple of 256, so it takes Q8_0"
};

struct WeightRecipe;

using ReleasePages = std::function<void(std::span<const uint8_t>)>;

class WeightTable {
public:
    // `files` owns the memory that recipes point into.
    explicit WeightTable(std::shared_ptr<const void> files = nullptr);
    WeightTable(WeightTable&&) noexcept;
    WeightTable& operator=(WeightTable&&) noexcept;
    ~WeightTable();

    // Names and factors keep their addresses when the table moves.
    [[nodiscard]] std::span<const si_weight> entries() const { return entries_; }
    [[nodiscard]] const si_weight& operator[](int32_t index) const { return entries_[index]; }
    [[nodiscard]] const std::vector<WeightNote>& notes() const { return notes_; }

    // The vector that divides a rotated matrix's input, or SI_NONE.
    [[nodiscard]] int32_t divisors(int32_t matrix) const {
        const auto found = divisors_.find(matrix);
        return found != divisors_.end() ? found->second : SI_NONE;
    }

    // Whether `load` gives the file's own bytes, rather than a buffer that it fills.
    [[nodiscard]] bool is_mapped(int32_t index) const;
    // Converts, stacks or quantises now, if the weight needs it, and as it goes passes what it has
    // read of the files to any `release`. Thread-safe.
    [[nodiscard]] WeightData load(int32_t index, uint32_t threads,
                                  const ReleasePages& release = nullptr) const;

    // Returns the index. The entry's name is replaced by `name`, and its factors by the recipe's.
    int32_t add(std::string name, si_weight entry, WeightRecipe recipe);
    // A weight of another table, which must outlive this one, cut to `most_rows`.
    int32_t add_first_rows(const WeightTable& other, int32_t index, uint32_t most_rows);
    void add_note(int32_t index, std::string reason);
    void set_divisors(int32_t matrix, int32_t vector) { divisors_[matrix] = vector; }

private:
    std::shared_ptr<const void> files_;
    std::list<std::string> names_;  // a deque would allocate as it moves
    std::vector<si_weight> entries_;
    std::vector<WeightRecipe> recipes_;
    std::vector<WeightNote> notes_;
    std::map<int32_t, int32_t> divisors_;
};

}  // namespace sparkinfer
