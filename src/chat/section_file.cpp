#include "chat/section_file.h"

#include <xxhash.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <memory>
#include <new>

#include "chat/fields.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr std::string_view kMagic = "\x89SICHAT\n";
constexpr uint32_t kVersion = 1;
constexpr uint32_t kEssential = 1;
constexpr uint32_t kMostSections = 1024;
constexpr size_t kHeaderBytes = 16;
constexpr size_t kEntryBytes = 32;
constexpr size_t kChunkBytes = size_t{1} << 20;
constexpr int kMostWindowLog = 23;
// State is mostly floats, from which slower levels gain little.
constexpr int kCompressionLevel = 1;

template <class T, class Free>
std::unique_ptr<T, Free> own(T* created, Free free) {
    if (created == nullptr) throw std::bad_alloc();
    return {created, free};
}

class Checksum {
public:
    Checksum() { XXH3_64bits_reset(state_.get()); }
    void add(std::span<const std::byte> bytes) {
        XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
    }
    [[nodiscard]] uint64_t value() const { return XXH3_64bits_digest(state_.get()); }

private:
    std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_ =
        own(XXH3_createState(), &XXH3_freeState);
};

size_t table_end(size_t sections) {
    return kHeaderBytes + sections * kEntryBytes + sizeof(uint64_t);
}

bool has_failed(size_t result) {
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
    return ZSTD_isError(result) != 0;
}

size_t require_compressed(size_t result) {
    if (has_failed(result)) {
        fail(SI_INTERNAL, "cannot compress the chat: ", ZSTD_getErrorName(result));
    }
    return result;
}

// Returns the section as stored.
Section write_section(ReplacingFile& file, uint64_t offset, std::span<const std::byte> bytes) {
    const auto compressor = own(ZSTD_createCCtx(), &ZSTD_freeCCtx);
    require_compressed(
        ZSTD_CCtx_setParameter(compressor.get(), ZSTD_c_compressionLevel, kCompressionLevel));
    std::vector<std::byte> chunk(kChunkBytes);
    Checksum checksum;
    Section section;
    ZSTD_inBuffer input{bytes.data(), bytes.size(), 0};
    for (size_t unflushed = 1; unflushed != 0;) {
        ZSTD_outBuffer output{chunk.data(), chunk.size(), 0};
        unflushed =
            require_compressed(ZSTD_compressStream2(compressor.get(), &output, &input, ZSTD_e_end));
        const std::span stored(chunk.data(), output.pos);
        file.write_at(offset + section.stored_size, stored);
        checksum.add(stored);
        section.stored_size += stored.size();
    }
    section.checksum = checksum.value();
    return section;
}

std::string read_start(const InputFile& file, size_t most_bytes) {
    std::string bytes(most_bytes, '\0');
    bytes.resize(file.read_at(0, std::as_writable_bytes(std::span(bytes))));
    return bytes;
}

// Only the signature counts, as far as the file reaches, so an empty file and a chat that is
// damaged, cut off or of a later version may all be replaced.
void require_chat_or_nothing(const std::string& path) {
    if (is_file(path) && !kMagic.starts_with(read_start(InputFile(path), kMagic.size()))) {
        fail(SI_BAD_CHAT_FILE, "cannot save over '", path,
             "': it is not a chat file; choose another name, or remove it first");
    }
}

}  // namespace

void write_section_file(const std::string& path, std::span<const SectionContent> sections) {
    require_chat_or_nothing(path);
    ReplacingFile file(path);
    std::string table(kMagic);
    append_number(table, kVersion);
    append_number(table, static_cast<uint32_t>(sections.size()));
    uint64_t offset = table_end(sections.size());
    for (const auto& [tag, bytes] : sections) {
        const Section stored = write_section(file, offset, bytes);
        offset += stored.stored_size;
        table += tag;
        append_number(table, kEssential);
        append_number<uint64_t>(table, bytes.size());
        append_number(table, stored.stored_size);
        append_number(table, stored.checksum);
    }
    append_number<uint64_t>(table, XXH3_64bits(table.data(), table.size()));
    file.write_at(0, bytes_of(table));
    file.commit();
}

SectionFile::SectionFile(const std::string& path) : file_(path) {
    const std::string start = read_start(file_, table_end(kMostSections));
    FieldReader fields(start);
    if (fields.take(kMagic.size()) != kMagic) {
        fail(SI_BAD_CHAT_FILE, "'", path, "' is not a chat file",
             start.empty() ? ": it is empty" : "");
    }
    const auto version = fields.number<uint32_t>();
    const auto count = fields.number<uint32_t>();
    if (count > kMostSections) fail_damaged(concat("it claims ", count, " sections"));
    end_ = table_end(count);
    if (start.size() < end_) fail_damaged("it is cut off in its table");

    sections_.resize(count);
    for (Section& section : sections_) {
        section.tag = fields.take(4);
        section.is_essential = (fields.number<uint32_t>() & kEssential) != 0;
        section.size = fields.number<uint64_t>();
        section.stored_size = fields.number<uint64_t>();
        section.checksum = fields.number<uint64_t>();
        section.offset = end_;
        // Saturating keeps every offset one that the system takes.
        end_ += std::min<uint64_t>(section.stored_size, INT64_MAX / 2 - end_);
    }
    if (fields.number<uint64_t>() !=
        XXH3_64bits(start.data(), table_end(count) - sizeof(uint64_t))) {
        fail_damaged("its table fails its checksum");
    }
    if (version != kVersion) {
        fail(SI_UNSUPPORTED, "'", path, "' is a chat file of version ", version,
             ", but this release reads version ", kVersion);
    }
    const auto is_tag_character = [](char character) {
        return character > ' ' && character <= '~';
    };
    for (const Section& section : sections_) {
        if (!std::ranges::all_of(section.tag, is_tag_character)) fail_damaged("a tag is not text");
    }
}

const Section& SectionFile::only(std::string_view tag) const {
    const auto count = std::ranges::count(sections_, tag, &Section::tag);
    if (count != 1) fail_damaged(concat("it has ", count, " sections ", tag));
    return *std::ranges::find(sections_, tag, &Section::tag);
}

template <class Take>
void SectionFile::for_each_chunk(const Section& section, const Take& take) const {
    std::vector<std::byte> buffer(std::min<uint64_t>(section.stored_size, kChunkBytes));
    Checksum checksum;
    for (uint64_t done = 0; done < section.stored_size; done += kChunkBytes) {
        const std::span chunk(buffer.data(),
                              std::min<uint64_t>(section.stored_size - done, kChunkBytes));
        if (file_.read_at(section.offset + done, chunk) != chunk.size()) {
            fail_damaged(concat("it is cut off in section ", section.tag));
        }
        checksum.add(chunk);
        take(chunk);
    }
    if (checksum.value() != section.checksum) {
        fail_damaged(concat("section ", section.tag, " fails its checksum"));
    }
}

void SectionFile::read(const Section& section, std::span<std::byte> target) const {
    if (section.size != target.size()) {
        fail_damaged(concat("section ", section.tag, " has ", section.size, " bytes instead of ",
                            target.size()));
    }
    const auto fail_to_unpack = [&] {
        fail_damaged(
            concat("section ", section.tag, " does not unpack to its ", section.size, " bytes"));
    };
    const auto decompressor = own(ZSTD_createDCtx(), &ZSTD_freeDCtx);
    ZSTD_DCtx_setParameter(decompressor.get(), ZSTD_d_windowLogMax, kMostWindowLog);
    ZSTD_outBuffer output{target.data(), target.size(), 0};
    size_t unfinished = 1;
    for_each_chunk(section, [&](std::span<const std::byte> chunk) {
        ZSTD_inBuffer input{chunk.data(), chunk.size(), 0};
        while (input.pos < input.size) {
            const size_t before = input.pos + output.pos;
            unfinished = ZSTD_decompressStream(decompressor.get(), &output, &input);
            if (has_failed(unfinished) || input.pos + output.pos == before) fail_to_unpack();
        }
    });
    if (unfinished != 0 || output.pos != target.size()) fail_to_unpack();
}

std::string SectionFile::read_up_to(const Section& section, uint64_t most_bytes) const {
    if (section.size > most_bytes) {
        fail_damaged(concat("section ", section.tag, " claims ", section.size,
                            " bytes, but may have ", most_bytes));
    }
    std::string bytes(section.size, '\0');
    read(section, std::as_writable_bytes(std::span(bytes)));
    return bytes;
}

void SectionFile::verify(const Section& section) const {
    for_each_chunk(section, [](std::span<const std::byte>) {});
}

void SectionFile::verify_end() const {
    if (file_.size() < end_) fail_damaged("it is cut off");
    if (file_.size() > end_) fail_damaged("it goes on past its last section");
}

void SectionFile::fail_damaged(std::string_view reason) const {
    fail(SI_BAD_CHAT_FILE, "the chat file '", path(), "' is damaged: ", reason);
}

}  // namespace sparkinfer
