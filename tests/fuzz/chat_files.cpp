// The target for chat files. An input is a list of edits to a sound one, made under its checksums
// or over them.
#include <vector>

#include "chat/fields.h"
#include "chat/section_file.h"
#include "fuzz/harness.h"

namespace fuzz {
namespace {

using Sections = std::vector<std::pair<std::string, std::string>>;

sparkinfer_request request_for(const char* messages) {
    sparkinfer_request request = short_request();
    request.chat_template =
        "{% for m in messages %}{{ m.content }}{% endfor %}{% if add_generation_prompt %}>{% endif "
        "%}";
    request.messages_json = messages;
    return request;
}

Sections sound_sections() {
    const std::string path = scratch_path("sound.chat");
    const Chat chat = open_chat(sound_model());
    require(ask(chat.get(), request_for(R"([{"role": "user", "content": "ab"}])")) &&
                succeeds(sparkinfer_chat_save, chat.get(), path.c_str(), kNul),
            "a chat is saved");
    const sparkinfer::SectionFile file(path);
    Sections sections;
    for (const sparkinfer::Section& section : file.sections()) {
        sections.emplace_back(section.tag, file.read_up_to(section, UINT32_MAX));
    }
    return sections;
}

void edit(std::string& bytes, Input& input) {
    const size_t place = input.word() % (bytes.size() + 1), removed = input.byte();
    const uint8_t added = input.byte();
    bytes.replace(place, removed, input.bytes(added < 128 ? removed : added - 128));
}

}  // namespace

bool chat_file(Input input) {
    static const Sections kSound = sound_sections();
    Sections sections = kSound;
    for (int edits = input.byte() % 8; edits > 0 && !sections.empty(); --edits) {
        const auto section =
            sections.begin() + static_cast<ptrdiff_t>(input.byte() % sections.size());
        switch (input.byte()) {
            case 253: section->first = (input.bytes(4) + "    ").substr(0, 4); break;
            case 254: sections.push_back(Sections::value_type(*section)); break;
            case 255: sections.erase(section); break;
            default: edit(section->second, input);
        }
    }
    std::vector<sparkinfer::SectionContent> contents;
    for (const auto& [tag, bytes] : sections)
        contents.push_back({tag, sparkinfer::bytes_of(bytes)});
    const std::string path = scratch_path("edited.chat");
    write_scratch("edited.chat", "");  // the last input may have left something that is no chat
    sparkinfer::write_section_file(path, contents);
    if (input.byte() >= 192) {
        std::string bytes = sparkinfer::read_file(path);
        edit(bytes, input);
        write_scratch("edited.chat", bytes);
    }

    std::string messages(4096, '\0');
    uint64_t length = 0;
    succeeds(sparkinfer_chat_file_messages, path.c_str(), kNul, messages.data(),
             messages.size() - 1, &length);
    const Chat chat = open_chat(sound_model());
    return succeeds(sparkinfer_chat_load, chat.get(), path.c_str(), kNul) &&
           ask(chat.get(), request_for(messages.c_str()));
}

}  // namespace fuzz
