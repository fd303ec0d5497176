// Copying a chat's messages and warm state: to another chat, to a file, and back.
#include "api/boundary.h"
#include "api/inputs.h"
#include "chat/chat_file.h"

using namespace sparkinfer;
using namespace sparkinfer::api;

namespace {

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
        source.forget_discarded_reply();
        source.model().engine->share_state(copy->chat.sequence(), source.sequence());
        copy->chat.set_messages_json(source.messages_json());
        *fork = copy.release();
    });
}

sparkinfer_status sparkinfer_chat_save(sparkinfer_chat* chat, const char* path,
                                       uint64_t path_length, sparkinfer_error** error) {
    return guard(error, [&] {
        Chat& source = require(chat, "chat").chat;
        const std::string file = read_path(path, path_length);
        Engine& engine = *source.model().engine;
        source.forget_discarded_reply();
        write_chat_file(file, {source.messages_json(), engine.export_state(source.sequence())},
                        engine);
    });
}

sparkinfer_status sparkinfer_chat_load(sparkinfer_chat* chat, const char* path,
                                       uint64_t path_length, sparkinfer_error** error) {
    return guard(error, [&] {
        Chat& target = require(chat, "chat").chat;
        target.require_idle();
        Engine& engine = *target.model().engine;
        SavedChat saved = read_chat_file(read_path(path, path_length), engine);
        engine.import_state(target.sequence(), std::move(saved.state));
        target.set_messages_json(std::move(saved.messages));
    });
}

sparkinfer_status sparkinfer_chat_file_messages(const char* path, uint64_t path_length, char* json,
                                                uint64_t capacity, uint64_t* length,
                                                sparkinfer_error** error) {
    return guard(error, [&] {
        write_array(read_chat_file_messages(read_path(path, path_length)), json, capacity, length);
    });
}
