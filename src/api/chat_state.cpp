// Copying a chat's messages and warm state: to another chat, to a file, and back.
#include "api/boundary.h"
#include "api/inputs.h"
#include "chat/chat_file.h"

using namespace sparkinfer;
using namespace sparkinfer::api;

namespace {

SavedChat copy_of(Chat& chat, WhichCheckpoints which) {
    chat.forget_discarded_reply();
    return {chat.messages_json(), chat.model().engine->export_state(chat.sequence(), which)};
}

void restore(Chat& chat, SavedChat saved) {
    chat.model().engine->import_state(chat.sequence(), std::move(saved.state));
    chat.set_messages_json(std::move(saved.messages));
}

std::string read_path(const char* path, uint64_t length) {
    return std::string(path_argument(path, length, "path"));
}

}  // namespace

sparkinfer_status sparkinfer_chat_fork(sparkinfer_chat* chat, sparkinfer_chat** fork,
                                       sparkinfer_error** error) {
    return guard(error, [&] {
        require(fork, "the pointer for the fork") = nullptr;
        Chat& source = require(chat, "chat").chat;
        source.require_idle();
        std::unique_ptr<sparkinfer_chat> copy(
            new sparkinfer_chat{Chat(source.model()), chat->sampling});
        restore(copy->chat, copy_of(source, WhichCheckpoints::kAll));
        *fork = copy.release();
    });
}

sparkinfer_status sparkinfer_chat_save(sparkinfer_chat* chat, const char* path,
                                       uint64_t path_length, sparkinfer_error** error) {
    return guard(error, [&] {
        Chat& source = require(chat, "chat").chat;
        const std::string file = read_path(path, path_length);
        write_chat_file(file, copy_of(source, WhichCheckpoints::kVital), *source.model().engine);
    });
}

sparkinfer_status sparkinfer_chat_load(sparkinfer_chat* chat, const char* path,
                                       uint64_t path_length, sparkinfer_error** error) {
    return guard(error, [&] {
        Chat& target = require(chat, "chat").chat;
        target.require_idle();
        restore(target, read_chat_file(read_path(path, path_length), *target.model().engine));
    });
}

sparkinfer_status sparkinfer_chat_file_messages(const char* path, uint64_t path_length, char* json,
                                                uint64_t capacity, uint64_t* length,
                                                sparkinfer_error** error) {
    return guard(error, [&] {
        write_array(read_chat_file_messages(read_path(path, path_length)), json, capacity, length);
    });
}
