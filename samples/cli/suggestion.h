#pragma once

#include <string>
#include <vector>

namespace cli {

// The known word that `word` is most likely a misspelling of, or else those that it starts, joined
// by "or". Empty if there is none.
std::string suggestion_for(const std::string& word, const std::vector<std::string>& known);

// "there is no KIND WORD", with a suggestion if there is one.
std::string unknown_word(const char* kind, const std::string& word,
                         const std::vector<std::string>& known);

}  // namespace cli
