#include "formats/safetensors.h"

#include <algorithm>
#include <cstring>

#include "blocks/blocks.h"
#include "formats/diagnose.h"
#include "formats/file_head.h"
#include "formats/json_file.h"
#include "formats/json_tree.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

using nlohmann::json;

std::optional<std::vector<uint64_t>> whole_numbers(const json& record, const char* key) {
    const auto list = record.find(key);
    if (list == record.end() || !list->is_array()) return {};
    std::vector<uint64_t> numbers;
    for (const json& item : *list) {
        if (!item.is_number_unsigned()) return {};
        numbers.push_back(item.get<uint64_t>());
    }
    return numbers;
}

StoredTensor read_record(const std::string& name, const json& record, FilePlace data,
                         uint64_t& taken_bytes) {
    const ModelFile& file = *data.file;
    const uint64_t data_bytes = file.size() - data.offset;
    const auto reject = [&](const auto&... parts) {
        fail(SI_BAD_MODEL, "'", file.path(), "': tensor ", quote_name(name), parts...);
    };
    const auto type = record.find("dtype");
    const auto shape = whole_numbers(record, "shape");
    const auto offsets = whole_numbers(record, "data_offsets");
    if (type == record.end() || !type->is_string()) reject(" has no valid 'dtype'");
    if (!shape) reject(" has no valid 'shape'");
    if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) {
        reject(" has no valid 'data_offsets'");
    }
    if (offsets->back() > data_bytes) {
        fail(SI_BAD_MODEL, "'", file.path(), "': the file is cut off: it has ", data_bytes,
             " bytes of data, but tensor ", quote_name(name), " ends at ", offsets->back());
    }
    // Or a small file could describe a model of any size.
    taken_bytes += offsets->back() - offsets->front();
    if (taken_bytes > data_bytes) reject(" finds no room: the tensors overlap");
    StoredTensor tensor = {{}, type->get<std::string>(), {1, 1, 1, 1}, data + offsets->front()};
    for (const TypeTraits& traits : kTypes) {
        if (traits.block_values == 1 && tensor.type_name == traits.name) tensor.type = traits.type;
    }
    // A drafter's map of tokens is read, though nothing is computed with it.
    const bool is_index = tensor.type_name == "I64";
    uint64_t size = is_index ? sizeof(int64_t) : 1;
    if (tensor.type) size = block_bytes(*tensor.type);
    // Their scales are tensors of their own.
    if (tensor.type_name == "F8_E4M3") {
        tensor.type = SI_TYPE_FP8;
        tensor.packing = Packing::kE4m3Rows;
    } else if (tensor.type_name == "U8") {
        tensor.type = SI_TYPE_NVFP4;
        tensor.packing = Packing::kE2m1Rows;
    }
    for (size_t i = 0; i < shape->size(); ++i) {
        const uint64_t extent = (*shape)[shape->size() - 1 - i];
        tensor.shape[std::min(i, tensor.shape.size() - 1)] *= extent;
        if (__builtin_mul_overflow(size, extent, &size)) reject(" has a size that overflows");
    }
    if ((tensor.type || is_index) && size != offsets->back() - offsets->front()) {
        reject(" has ", offsets->back() - offsets->front(), " bytes, but its shape needs ", size);
    }
    return tensor;
}

// Opens a file, and adds it to `files`.
TensorMap read_tensors(const std::string& path, ModelFiles& files) {
    const ModelFile& file = *files.emplace_back(std::make_shared<ModelFile>(path));
    FileHead head(file);
    const std::span<const uint8_t> bytes = head.first(kTellingBytes);
    if (const std::string_view stray = identify_stray_file(bytes); !stray.empty()) {
        fail(SI_BAD_MODEL, "'", file.path(), "': not a safetensors file: it is ", stray);
    }
    uint64_t header_size = 0;
    if (bytes.size() <= sizeof(header_size)) {
        fail(SI_BAD_MODEL, "'", file.path(), "': the file is cut off after ", bytes.size(),
             " bytes");
    }
    std::memcpy(&header_size, bytes.data(), sizeof(header_size));
    const uint64_t rest = file.size() - sizeof(header_size);
    if (bytes[sizeof(header_size)] != '{')
        fail(SI_BAD_MODEL, "'", file.path(), "': not a safetensors file");
    if (header_size > rest) {
        fail(SI_BAD_MODEL, "'", file.path(), "': the file is cut off or damaged: its header needs ",
             header_size, " bytes, but only ", rest, " are left");
    }
    require_short_text(header_size, path);
    const FilePlace data = {&file, sizeof(header_size) + header_size};
    const JsonTree header = parse_json_object(head.first(data.offset).last(header_size), path);
    TensorMap tensors;
    uint64_t taken_bytes = 0;
    for (const auto& [name, record] : header->get_ref<const json::object_t&>()) {
        if (name == "__metadata__") continue;
        tensors.emplace(name, read_record(name, record, data, taken_bytes));
    }
    return tensors;
}

// Judged by the name alone: in a Hugging Face cache every file is a link to another folder.
bool stays_inside_folder(const std::string& name) {
    return !name.empty() && name[0] != '/' &&
           name.find_first_of(std::string_view("\\:\0", 3)) == std::string::npos &&
           ("/" + name + "/").find("/../") == std::string::npos;
}

Safetensors open_shards(const std::string& directory, const std::string& index_path) {
    const JsonTree index = read_json_object(index_path);
    const auto weight_map = index->find("weight_map");
    if (weight_map == index->end() || !weight_map->is_object()) {
        fail(SI_BAD_MODEL, "'", index_path, "' has no 'weight_map' object");
    }
    Safetensors result;
    std::map<FileIdentity, TensorMap> files;  // one may have many names
    std::map<std::string, TensorMap*> shards;
    for (const auto& [name, place] : weight_map->get_ref<const json::object_t&>()) {
        if (!place.is_string()) {
            fail(SI_BAD_MODEL, "'", index_path, "' gives no file for tensor ", quote_name(name));
        }
        const auto& shard_name = place.get_ref<const std::string&>();
        const auto [shard, is_new] = shards.try_emplace(shard_name);
        if (is_new) {
            if (!stays_inside_folder(shard_name)) {
                fail(SI_BAD_MODEL, "'", index_path, "' names the shard ", quote_name(shard_name),
                     ", which is outside its folder");
            }
            const std::string path = join_path(directory, shard_name);
            const std::optional<FileIdentity> identity = identify_file(path);
            if (!identity) {
                fail(SI_IO, "the shard '", path, "' is missing: '", index_path, "' places tensor ",
                     quote_name(name), " in it");
            }
            const auto [file, is_unread] = files.try_emplace(*identity);
            if (is_unread) file->second = read_tensors(path, result.files);
            shard->second = &file->second;
        }
        if (!result.tensors.insert(shard->second->extract(name)).inserted) {
            fail(SI_BAD_MODEL, "tensor ", quote_name(name), " is missing from ",
                 quote_name(shard_name), ", where '", index_path, "' places it");
        }
    }
    return result;
}

}  // namespace

Safetensors open_safetensors(const std::string& directory) {
    if (const std::string path = join_path(directory, "model.safetensors"); is_file(path)) {
        Safetensors result;
        result.tensors = read_tensors(path, result.files);
        return result;
    }
    if (const std::string path = join_path(directory, "model.safetensors.index.json");
        is_file(path)) {
        return open_shards(directory, path);
    }
    if (is_file(join_path(directory, "pytorch_model.bin")) ||
        is_file(join_path(directory, "pytorch_model.bin.index.json"))) {
        fail(SI_UNSUPPORTED, "'", directory,
             "' holds PyTorch weights; convert them to safetensors");
    }
    fail(SI_IO, "'", directory, "' has neither model.safetensors nor model.safetensors.index.json");
}

}  // namespace sparkinfer
