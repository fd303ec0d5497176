// A chat's messages and warm state as the sections of a file. See docs/chat-files.md.
#pragma once

#include <string>

#include "runtime/engine.h"

namespace sparkinfer {

struct SavedChat {
    std::string messages;  // a JSON array
    WarmState state;
};

void write_chat_file(const std::string& path, const SavedChat& chat, const Engine& engine);

// All that it returns has been checked and fits `engine`. Fails with SI_BAD_CHAT_FILE for damage
// anywhere, and with SI_STATE_MISMATCH for a state that `engine` cannot take.
SavedChat read_chat_file(const std::string& path, const Engine& engine);

// Looks at no other section.
std::string read_chat_file_messages(const std::string& path);

}  // namespace sparkinfer
