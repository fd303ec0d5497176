#include "suggestion.h"

#include <algorithm>

namespace cli {
namespace {

constexpr size_t kLongestWord = 64;
constexpr size_t kShortestStart = 3;

// The letters to insert, delete, replace or swap with a neighbour.
size_t edit_distance(const std::string& from, const std::string& to) {
    std::vector<std::vector<size_t>> cost(from.size() + 1, std::vector<size_t>(to.size() + 1));
    for (size_t i = 0; i <= from.size(); ++i) {
        for (size_t j = 0; j <= to.size(); ++j) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                                   cost[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
                cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
            }
        }
    }
    return cost.back().back();
}

}  // namespace

std::string suggestion_for(const std::string& word, const std::vector<std::string>& known) {
    const size_t letters = word.size() - std::min(word.find_first_not_of("-/"), word.size());
    if (letters > kLongestWord || known.empty()) return "";
    const auto distance = [&](const std::string& other) { return edit_distance(word, other); };
    const std::string& nearest = *std::ranges::min_element(known, {}, distance);
    if (distance(nearest) <= letters / 3) return nearest;
    std::string started;
    for (const std::string& other : known) {
        if (letters < kShortestStart || !other.starts_with(word)) continue;
        started += (started.empty() ? "" : " or ") + other;
    }
    return started;
}

std::string unknown_word(const char* kind, const std::string& word,
                         const std::vector<std::string>& known) {
    const std::string nearest = suggestion_for(word, known);
    return std::string("there is no ") + kind + " " + word +
           (nearest.empty() ? "" : "; did you mean " + nearest + "?");
}

}  // namespace cli
