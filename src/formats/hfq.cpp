#include "formats/hfq.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "blocks/blocks.h"
#include "formats/diagnose.h"
#include "formats/file_head.h"
#include "formats/json_file.h"
#include "formats/json_tree.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr std::string_view kMagic = "HFQM";
constexpr uint32_t kDenseQwen35 = 5;
constexpr uint32_t kRoutedQwen35 = 6;

struct HfqType {
    uint32_t number;
    const char* name;
    std::optional<si_type> type = {};
    Packing packing = Packing::kBlocks;
};

// Those without a type have scales or codes that MQ4V2 cannot hold.
constexpr HfqType kHfqTypes[] = {
    {1, "F16", SI_TYPE_F16},
    {2, "F32", SI_TYPE_F32},
    {3, "Q8F16", SI_TYPE_Q8_0},
    {13, "MQ4G256"},
    {16, "BF16", SI_TYPE_BF16},
    {44, "MQ4G256V2", SI_TYPE_MQ4V2},
    {45, "MQ4CG256", SI_TYPE_MQ4V2, Packing::kMq4OnePair},
    {47, "MQ6G256V2"},
    {48, "MQ5G256V2"},
    {49, "MQ3G256V2", SI_TYPE_MQ4V2, Packing::kMq3},
    {50, "MQ2G256V2", SI_TYPE_MQ4V2, Packing::kMq2},
    {52, "MQ4G256V2L"},
};

class Parser {
public:
    explicit Parser(const ModelFile& file) : path_(file.path()), file_(file), head_(file) {}

    void parse(Hfq& hfq) {
        take(kMagic.size());
        if (const auto version = read<uint32_t>(); version != 1) {
            reject(SI_UNSUPPORTED, "HFQ version ", version, " is not supported; only version 1 is");
        }
        // Other architectures may have conventions of their own, which nothing in the file states.
        if (const auto number = read<uint32_t>();
            number != kDenseQwen35 && number != kRoutedQwen35) {
            reject(SI_UNSUPPORTED, "HFQ architecture ", number,
                   " is not supported; only 5 and 6 (Qwen3.5 to 3.8) are");
        }
        const auto count = read<uint32_t>();
        const auto metadata_offset = read<uint64_t>();
        data_ = read<uint64_t>();
        if (metadata_offset < position_ || metadata_offset >= data_) {
            reject(SI_BAD_MODEL, "the file is damaged: its metadata is at ", metadata_offset,
                   " and its data at ", data_);
        }
        if (data_ > file_.size()) reject_cut_off();
        if (data_ > FileHead::kMostBytes) {
            reject(SI_BAD_MODEL, "its header of ", data_, " bytes is above the limit of ",
                   FileHead::kMostBytes);
        }
        header_end_ = data_;
        position_ = metadata_offset;
        const auto tree = std::make_shared<const JsonTree>(metadata());
        hfq.metadata = {tree, &**tree};
        if (const auto again = read<uint32_t>(); again != count) {
            reject(SI_BAD_MODEL, "the file is damaged: its header counts ", count,
                   " tensors, and its index ", again);
        }
        for (uint32_t i = 0; i < count; ++i) add_tensor(hfq.tensors);
    }

private:
    template <class... Parts>
    [[noreturn]] void reject(si_status status, const Parts&... parts) const {
        fail(status, "'", path_, "': ", parts...);
    }

    [[noreturn]] void reject_cut_off() const {
        reject(SI_BAD_MODEL, "the file is cut off or damaged inside its header");
    }

    const uint8_t* take(uint64_t size) {
        if (size > header_end_ - position_) reject_cut_off();
        position_ += size;
        return head_.first(position_).last(size).data();
    }

    template <class Number>
    Number read() {
        Number number;
        std::memcpy(&number, take(sizeof(Number)), sizeof(Number));
        return number;
    }

    // Nothing records the JSON's length: it ends at its matching brace.
    JsonTree metadata() {
        const uint64_t begin = position_;
        bool in_string = false;
        int64_t depth = 0;
        do {
            const auto letter = read<char>();
            if (in_string && letter == '\\') take(1);
            if (letter == '"') in_string = !in_string;
            if (!in_string) depth += int{letter == '{'} - int{letter == '}'};
        } while (depth > 0);
        JsonTree root = parse_json_object(head_.first(position_).subspan(begin), path_);
        if (root->contains("gguf_meta")) {
            reject(SI_UNSUPPORTED, "HFQ files converted from GGUF (with 'gguf_meta') are not ",
                   "supported; use the GGUF file");
        }
        if (!root->contains("config") || !root->at("config").is_object())
            reject(SI_BAD_MODEL, "the metadata has no 'config' object");
        return root;
    }

    void add_tensor(TensorMap& tensors) {
        const auto length = read<uint16_t>();
        const std::string name(reinterpret_cast<const char*>(take(length)), length);
        const auto reject_tensor = [&](const auto&... parts) {
            reject(SI_BAD_MODEL, "tensor ", quote_name(name), parts...);
        };
        const auto [entry, is_new] = tensors.try_emplace(name);
        if (!is_new) reject_tensor(" is repeated");
        StoredTensor& tensor = entry->second;
        const uint32_t number = read<uint8_t>();
        uint64_t values = 1;
        for (size_t axis = read<uint8_t>(); axis-- > 0;) {
            const auto extent = read<uint32_t>();
            tensor.shape[std::min(axis, tensor.shape.size() - 1)] *= extent;
            if (__builtin_mul_overflow(values, extent, &values) || values > UINT64_MAX / 4) {
                reject_tensor(" has a size that overflows");
            }
        }
        read<uint32_t>();  // the group size, which the type implies
        const auto size = read<uint64_t>();
        if (size > file_.size() - data_) {
            reject(SI_BAD_MODEL, "the file is cut off: it has ", file_.size(),
                   " bytes, but tensor ", quote_name(name), " needs ", size, " bytes at offset ",
                   data_);
        }
        tensor.data = {&file_, std::exchange(data_, data_ + size)};

        const auto* known = std::ranges::find(kHfqTypes, number, &HfqType::number);
        if (known == std::end(kHfqTypes)) {
            tensor.type_name = concat("HFQ type ", number);
            return;
        }
        tensor.type_name = known->name;
        tensor.type = known->type;
        tensor.packing = known->packing;
        if (!tensor.type) return;
        // Blocks run on across rows, which the convolution's short rows need.
        const uint64_t blocks =
            (values + block_values(*tensor.type) - 1) / block_values(*tensor.type);
        const uint64_t needed = blocks * (is_rotated(*tensor.type) ? mq_block_bytes(tensor.packing)
                                                                   : block_bytes(*tensor.type));
        if (size != needed) reject_tensor(" has ", size, " bytes, but its shape needs ", needed);
    }

    const std::string& path_;
    const ModelFile& file_;
    FileHead head_;
    uint64_t header_end_ = file_.size();
    uint64_t position_ = 0;
    uint64_t data_ = 0;  // where the next tensor's is
};

}  // namespace

bool is_hfq(const std::string& path) {
    std::string start(kMagic.size(), '\0');
    return InputFile(path).read_at(0, std::as_writable_bytes(std::span(start))) == start.size() &&
           start == kMagic;
}

Hfq open_hfq(const std::string& path) {
    Hfq hfq = {std::make_shared<ModelFile>(path), nullptr, {}};
    Parser(*hfq.file).parse(hfq);
    return hfq;
}

}  // namespace sparkinfer
