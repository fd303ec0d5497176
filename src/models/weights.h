// A model's weights: what backends are told about each, and its bytes on demand.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plan.h"
#include "platform/model_file.h"

namespace sparkinfer {

// Why a weight does not have the type that was asked for.
struct WeightNote {
    int32_t weight;
    std::string reason;  // "its width of 960 is not a multiple of 256, so it takes Q8_0"
};

struct WeightRecipe;

class WeightTable {
public:
    // `files` are those that its recipes read.
    explicit WeightTable(ModelFiles files = {});
    WeightTable(WeightTable&&) noexcept;
    WeightTable& operator=(WeightTable&&) noexcept;
    ~WeightTable();

    // Names and factors keep their addresses when the table moves.
    [[nodiscard]] std::span<const si_weight> entries() const { return entries_; }
    [[nodiscard]] const si_weight& operator[](int32_t index) const { return entries_[index]; }
    [[nodiscard]] const std::vector<WeightNote>& notes() const { return notes_; }
    [[nodiscard]] const ModelFiles& files() const { return files_; }

    // The vector that divides a rotated matrix's input, or SI_NONE.
    [[nodiscard]] int32_t divisors(int32_t matrix) const {
        const auto found = divisors_.find(matrix);
        return found != divisors_.end() ? found->second : SI_NONE;
    }

    // Whether its rows must be computed, rather than just read.
    [[nodiscard]] bool is_converted(int32_t index) const;
    // Where a file has the whole weight as a backend takes it, aligned for its type, if one does.
    [[nodiscard]] std::optional<FilePlace> stored_whole(int32_t index) const;
    // Reads rows, counted across the slabs, in their block layout. It converts or quantises them if
    // the weight needs that. Thread-safe.
    void read_rows(int32_t index, uint64_t begin, uint64_t end, uint8_t* rows) const;
    [[nodiscard]] std::vector<uint8_t> read(int32_t index) const;

    // Returns the index. The entry's name is replaced by `name`, and its factors by the recipe's.
    int32_t add(std::string name, si_weight entry, WeightRecipe recipe);
    // A weight of another table, which must outlive this one, cut to `most_rows`.
    int32_t add_first_rows(const WeightTable& other, int32_t index, uint32_t most_rows);
    void add_note(int32_t index, std::string reason);
    void set_divisors(int32_t matrix, int32_t vector) { divisors_[matrix] = vector; }

private:
    ModelFiles files_;
    std::list<std::string> names_;  // a deque would allocate as it moves
    std::vector<si_weight> entries_;
    std::vector<WeightRecipe> recipes_;
    std::vector<WeightNote> notes_;
    std::map<int32_t, int32_t> divisors_;
};

}  // namespace sparkinfer
