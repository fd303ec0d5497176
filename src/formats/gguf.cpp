#include "formats/gguf.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "blocks/blocks.h"
#include "formats/diagnose.h"
#include "formats/file_head.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

static_assert(std::endian::native == std::endian::little);

// Far beyond any real model. They bound the work on a damaged file that is itself large.
constexpr uint64_t kMostRecords = 1 << 20;
constexpr uint64_t kMostElements = 1 << 22;
constexpr uint64_t kLongestName = 65535;
constexpr uint64_t kLongestString = 1 << 27;

struct TypeLayout {
    uint32_t number;
    const char* name;
    uint32_t block_values, block_bytes;
};

// Types that a file may hold, but that the library cannot compute with.
constexpr TypeLayout kOtherTypes[] = {
    {9, "Q8_1", 32, 36},        {15, "Q8_K", 256, 292},     {24, "I8", 1, 1},
    {25, "I16", 1, 2},          {26, "I32", 1, 4},          {27, "I64", 1, 8},
    {28, "F64", 1, 8},          {34, "TQ1_0", 256, 54},     {35, "TQ2_0", 256, 66},
    {31, "Q4_0_4_4", 32, 18},   {32, "Q4_0_4_8", 32, 18},   {33, "Q4_0_8_8", 32, 18},
    {36, "IQ4_NL_4_4", 32, 18}, {37, "IQ4_NL_4_8", 32, 18}, {38, "IQ4_NL_8_8", 32, 18},
    {41, "Q1_0", 128, 18},      {42, "Q2_0", 64, 18},       {43, "F8_E4M3", 1, 1},
};

TypeLayout type_layout(uint32_t number, std::string_view tensor) {
    if (const TypeTraits* traits = find_type(number);
        traits != nullptr && is_gguf_type(traits->type)) {
        return {number, traits->name, traits->block_values, traits->block_bytes};
    }
    for (const TypeLayout& layout : kOtherTypes) {
        if (layout.number == number) return layout;
    }
    fail(SI_UNSUPPORTED, "tensor ", quote_name(tensor), " has the unknown type ", number);
}

class Parser {
public:
    explicit Parser(const ModelFile& file) : file_(file), head_(file) {}

    [[nodiscard]] const std::shared_ptr<std::byte[]>& header() const { return head_.memory(); }

    void parse(GgufMetadata& metadata, TensorMap& tensors) {
        check_signature();
        const uint64_t tensor_count = count("tensor count", 32, kMostRecords);
        const uint64_t key_count = count("key count", 13, kMostRecords);
        for (uint64_t i = 0; i < key_count; ++i) {
            subject_ = {};
            subject_ = string("name length", kLongestName);
            metadata.insert(subject_, value());
        }
        std::vector<Placement> placements;
        for (uint64_t i = 0; i < tensor_count; ++i) placements.push_back(tensor_record(tensors));
        place(placements, metadata.integer("general.alignment", 32));
    }

private:
    struct Placement {
        std::string_view name;
        StoredTensor* tensor;
        uint64_t offset, size;
    };

    [[nodiscard]] std::string where() const {
        return subject_.empty() ? "" : concat(" of ", quote_name(subject_));
    }

    const uint8_t* take(uint64_t size) {
        if (size > file_.size() - position_) {
            fail(SI_BAD_MODEL, "the file is cut off inside its header, after ", file_.size(),
                 " bytes");
        }
        position_ += size;
        return head_.first(position_).last(size).data();
    }

    template <class Number>
    Number read() {
        Number number;
        std::memcpy(&number, take(sizeof(Number)), sizeof(Number));
        return number;
    }

    // Reads the number of some things that take at least `least_bytes` each.
    uint64_t count(const char* what, uint64_t least_bytes, uint64_t limit) {
        const auto number = read<uint64_t>();
        if (number > limit) {
            fail(SI_BAD_MODEL, "the file is damaged: the ", what, where(), " is ", number,
                 ", above the limit of ", limit);
        }
        if (number * least_bytes > file_.size() - position_) {
            fail(SI_BAD_MODEL, "the file is cut off or damaged: the ", what, where(), " is ",
                 number, ", but only ", file_.size() - position_, " bytes are left");
        }
        return number;
    }

    std::string_view string(const char* what, uint64_t limit) {
        const uint64_t length = count(what, 1, limit);
        return {reinterpret_cast<const char*>(take(length)), length};
    }

    void check_signature() {
        const std::span<const uint8_t> bytes = head_.first(kTellingBytes);
        const std::string_view start(reinterpret_cast<const char*>(bytes.data()),
                                     std::min<size_t>(bytes.size(), 10));
        if (!start.starts_with("GGUF")) {
            const std::string_view stray = identify_stray_file(bytes);
            if (!stray.empty()) fail(SI_BAD_MODEL, "not a GGUF file: it is ", stray);
            if (start.starts_with('{') || (start.size() > 8 && start[8] == '{')) {
                fail(SI_BAD_MODEL, "not a GGUF file: it looks like JSON or safetensors; for a ",
                     "Hugging Face model, give the folder");
            }
            fail(SI_BAD_MODEL, "not a GGUF file: it starts with ", quote_name(start));
        }
        take(4);
        const auto version = read<uint32_t>();
        if (version == 3U << 24) fail(SI_UNSUPPORTED, "big-endian GGUF is not supported");
        // Version 3 only added the other byte order.
        if (version != 2 && version != 3) {
            fail(SI_UNSUPPORTED, "GGUF version ", version, " is not supported; only 2 and 3 are");
        }
    }

    GgufKind kind() {
        const auto number = read<uint32_t>();
        if (number > static_cast<uint32_t>(GgufKind::kF64)) {
            fail(SI_BAD_MODEL, "the value", where(), " has the unknown type ", number);
        }
        return static_cast<GgufKind>(number);
    }

    GgufValue value() {
        // By kind. For a string, the size of its length.
        constexpr uint8_t kSizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};
        GgufValue result = {kind(), false, 1, {}};
        result.is_array = result.kind == GgufKind::kArray;
        if (result.is_array) result.kind = kind();
        if (result.kind == GgufKind::kArray) {
            fail(SI_UNSUPPORTED, "the value", where(), " is an array of arrays");
        }
        const uint64_t size = kSizes[static_cast<uint32_t>(result.kind)];
        if (result.is_array) result.count = count("element count", size, kMostElements);
        const uint64_t begin = position_;
        if (result.kind == GgufKind::kString) {
            for (uint64_t i = 0; i < result.count; ++i) string("string length", kLongestString);
        } else {
            take(result.count * size);
        }
        result.bytes = head_.first(position_).subspan(begin);
        return result;
    }

    Placement tensor_record(TensorMap& tensors) {
        subject_ = {};
        const std::string_view name = string("name length", kLongestName);
        const auto reject = [name](const auto&... parts) {
            fail(SI_BAD_MODEL, "tensor ", quote_name(name), parts...);
        };
        const auto [entry, is_new] = tensors.try_emplace(std::string(name));
        if (!is_new) reject(" is repeated");
        StoredTensor& tensor = entry->second;
        const auto rank = read<uint32_t>();
        if (rank < 1 || rank > tensor.shape.size())
            reject(" has ", rank, " dimensions, not 1 to 4");
        for (uint32_t i = 0; i < rank; ++i) tensor.shape[i] = read<uint64_t>();
        const TypeLayout layout = type_layout(read<uint32_t>(), name);
        if (const TypeTraits* traits = find_type(layout.number)) tensor.type = traits->type;
        tensor.type_name = layout.name;
        if (tensor.shape[0] % layout.block_values != 0) {
            reject(" has rows of ", tensor.shape[0], " values, but ", layout.name,
                   " has blocks of ", layout.block_values);
        }
        Shape blocks = tensor.shape;
        blocks[0] /= layout.block_values;
        uint64_t size = layout.block_bytes;
        for (const uint64_t extent : blocks) {
            if (__builtin_mul_overflow(size, extent, &size)) reject(" has a size that overflows");
        }
        return {name, &tensor, read<uint64_t>(), size};
    }

    void place(const std::vector<Placement>& placements, int64_t stated_alignment) const {
        const auto alignment = static_cast<uint64_t>(stated_alignment);
        if (!std::has_single_bit(alignment) || alignment > UINT32_MAX) {
            fail(SI_BAD_MODEL, "'general.alignment' is ", stated_alignment,
                 ", which is not a 32-bit power of two");
        }
        const uint64_t data_begin = (position_ + alignment - 1) / alignment * alignment;
        uint64_t total = 0;
        for (const auto& [name, tensor, offset, size] : placements) {
            if (offset % alignment != 0) {
                fail(SI_BAD_MODEL, "tensor ", quote_name(name), " has the offset ", offset,
                     ", which is not a multiple of the alignment ", alignment);
            }
            if (data_begin > file_.size() || offset > file_.size() - data_begin ||
                size > file_.size() - data_begin - offset) {
                fail(SI_BAD_MODEL, "the file is cut off: it has ", file_.size(),
                     " bytes, but tensor ", quote_name(name), " needs ", size,
                     " bytes at data offset ", offset);
            }
            // Or a small file could describe a model of any size.
            if (total += size; total > file_.size() - data_begin) {
                fail(SI_BAD_MODEL, "its tensors overlap: up to ", quote_name(name), " they take ",
                     total, " bytes of ", file_.size() - data_begin);
            }
            tensor->data = {&file_, data_begin + offset};
        }
    }

    const ModelFile& file_;
    FileHead head_;
    uint64_t position_ = 0;
    std::string_view subject_;  // the key being read
};

// Adds the file and its tensors to `gguf`. Returns the header, of which `metadata` has views.
std::shared_ptr<std::byte[]> add_file(Gguf& gguf, const std::string& path, GgufMetadata& metadata) {
    Parser parser(*gguf.files.emplace_back(std::make_shared<ModelFile>(path)));
    try {
        parser.parse(metadata, gguf.tensors);
    } catch (const Error& error) {
        if (error.status() == SI_IO) throw;
        fail(error.status(), "'", path, "': ", error.what());
    }
    return parser.header();
}

std::string shard_suffix(int64_t index, int64_t count) {
    const auto padded = [](int64_t number) { return std::to_string(100000 + number).substr(1); };
    return concat("-", padded(index + 1), "-of-", padded(count), ".gguf");
}

void add_other_shards(Gguf& gguf, const std::string& path, int64_t count) {
    const std::string first = shard_suffix(0, count);
    if (const int64_t index = gguf.metadata.integer("split.no"); index != 0) {
        fail(SI_BAD_MODEL, "'", path, "' is not the first shard ('split.no' is ", index,
             "); give the file whose name ends in '", first, "'");
    }
    if (!path.ends_with(first)) {
        fail(SI_BAD_MODEL, "'", path, "' is the first of ", count,
             " shards; for the others to be found its name must end in '", first, "'");
    }
    const std::string stem = path.substr(0, path.size() - first.size());
    for (int64_t index = 1; index < count; ++index) {
        const std::string shard = stem + shard_suffix(index, count);
        if (!is_file(shard)) {
            fail(SI_IO, "shard ", index + 1, " of ", count, " is missing: '", shard, "'");
        }
        GgufMetadata metadata;
        const auto header = add_file(gguf, shard, metadata);
        for (const auto& [key, wanted] : {std::pair{"split.no", index}, {"split.count", count}}) {
            if (metadata.integer(key, -1) != wanted) {
                fail(SI_BAD_MODEL, "'", shard, "' is the wrong shard: its '", key, "' is not ",
                     wanted);
            }
        }
    }
    const int64_t total = gguf.metadata.integer("split.tensors.count");
    if (std::cmp_not_equal(total, gguf.tensors.size())) {
        fail(SI_BAD_MODEL, "the shards of '", path, "' hold ", gguf.tensors.size(),
             " tensors, but 'split.tensors.count' is ", total);
    }
}

}  // namespace

Gguf open_gguf(const std::string& path) {
    Gguf gguf;
    gguf.header = add_file(gguf, path, gguf.metadata);
    // A file merged from shards keeps the key, with the value 0.
    const int64_t count = gguf.metadata.integer("split.count", 1);
    if (count < 0 || count > UINT16_MAX) {
        fail(SI_BAD_MODEL, "'", path, "': 'split.count' is ", count, ", outside 0 to 65535");
    }
    if (count > 1) add_other_shards(gguf, path, count);
    return gguf;
}

}  // namespace sparkinfer
