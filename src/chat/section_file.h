// The container of chat files: a table of sections, each compressed and checksummed by itself, so
// that damage to one leaves the others readable. docs/chat-files.md gives the bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "platform/file.h"

namespace sparkinfer {

struct SectionContent {
    std::string_view tag;  // four characters
    std::span<const std::byte> bytes;
};

// Every section is written as essential. The file is replaced whole or not at all. One that holds
// anything but a chat is kept, and the call fails with SI_BAD_CHAT_FILE.
void write_section_file(const std::string& path, std::span<const SectionContent> sections);

struct Section {
    std::string tag;
    bool is_essential = false;  // the state is of no use to a reader that does not know the tag
    uint64_t size = 0;          // once decompressed, as the file claims
    uint64_t offset = 0, stored_size = 0, checksum = 0;
};

// Damage fails with SI_BAD_CHAT_FILE.
class SectionFile {
public:
    // Reads the table alone.
    explicit SectionFile(const std::string& path);

    [[nodiscard]] const std::string& path() const { return file_.path(); }
    [[nodiscard]] const std::vector<Section>& sections() const { return sections_; }
    // Fails unless there is just one with this tag.
    [[nodiscard]] const Section& only(std::string_view tag) const;

    // Fails unless the section fills `target` exactly, and never decompresses more.
    void read(const Section& section, std::span<std::byte> target) const;
    [[nodiscard]] std::string read_up_to(const Section& section, uint64_t most_bytes) const;
    void verify(const Section& section) const;
    // Fails unless the file ends where its last section does.
    void verify_end() const;

    [[noreturn]] void fail_damaged(std::string_view reason) const;

private:
    template <class Take>
    void for_each_chunk(const Section& section, const Take& take) const;

    InputFile file_;
    std::vector<Section> sections_;
    uint64_t end_ = 0;
};

}  // namespace sparkinfer
