#include "code_object.h"

#include <elf.h>

#include <cstring>
#include <nlohmann/json.hpp>

namespace sparkinfer::stand_in {
namespace {

constexpr uint8_t kOsAbiHsa = 64, kAbiOfVersion5 = 3;
constexpr uint32_t kMetadataNote = 32;

template <class Record>
Record read_at(const uint8_t* bytes) {
    Record record;
    std::memcpy(&record, bytes, sizeof record);
    return record;
}

CodeObject interpret(const nlohmann::json& metadata) {
    const std::string triple = metadata.at("amdhsa.target");
    CodeObject object{triple.substr(triple.rfind("--") + 2), {}};
    for (const nlohmann::json& kernel : metadata.at("amdhsa.kernels")) {
        object.kernels[kernel.at(".name")] = {
            kernel.at(".args").at(0).at(".size"), kernel.at(".max_flat_workgroup_size"),
            kernel.at(".wavefront_size"), kernel.at(".group_segment_fixed_size")};
    }
    return object;
}

}  // namespace

std::optional<CodeObject> read_code_object(const void* image) {
    const auto* const bytes = static_cast<const uint8_t*>(image);
    const auto header = read_at<Elf64_Ehdr>(bytes);
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine != EM_AMDGPU ||
        header.e_type != ET_DYN || header.e_ident[EI_OSABI] != kOsAbiHsa ||
        header.e_ident[EI_ABIVERSION] > kAbiOfVersion5) {
        return std::nullopt;
    }
    const auto padded = [](size_t size) { return (size + 3) / 4 * 4; };
    for (size_t i = 0; i < header.e_phnum; ++i) {
        const auto segment = read_at<Elf64_Phdr>(bytes + header.e_phoff + i * header.e_phentsize);
        if (segment.p_type != PT_NOTE) continue;
        for (size_t at = segment.p_offset; at < segment.p_offset + segment.p_filesz;) {
            const auto note = read_at<Elf64_Nhdr>(bytes + at);
            at += sizeof note + padded(note.n_namesz);
            if (note.n_type == kMetadataNote) {
                return interpret(
                    nlohmann::json::from_msgpack(bytes + at, bytes + at + note.n_descsz));
            }
            at += padded(note.n_descsz);
        }
    }
    return std::nullopt;
}

}  // namespace sparkinfer::stand_in
