#include "chat/chat_file.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "blocks/blocks.h"
#include "chat/fields.h"
#include "chat/old_state.h"
#include "chat/section_file.h"
#include "platform/byte_count.h"
#include "text/utf8.h"

namespace sparkinfer {
namespace {

constexpr std::string_view kMessages = "MSGS";
constexpr std::string_view kOrigin = "ORIG";
constexpr std::string_view kTokens = "TOKS";
constexpr std::string_view kState = "STAT";
constexpr std::string_view kCheckpoint = "CKPT";
constexpr std::array kKnownTags = {kMessages, kOrigin, kTokens, kState, kCheckpoint};

// Raise it when the bytes of a state's image change, and convert the older ones on load.
constexpr uint32_t kStateVersion = 2;
// Its fingerprint only samples large weights, and its layout is the backend's own.
constexpr uint32_t kSampledVersion = 1;
constexpr uint64_t kMostMessageBytes = uint64_t{64} << 20;
constexpr uint64_t kMostOriginBytes = uint64_t{64} << 10;
constexpr size_t kMostNameBytes = 256;

// What made a state. The model's name and `quantise` only explain a fingerprint that differs.
struct Origin {
    std::string backend;
    std::string kv_type;
    uint64_t fingerprint = 0;
    std::string model_name;
    std::string quantise;
};

std::string printable_name(std::string_view name) {
    return Utf8Decoder().push(name.substr(0, kMostNameBytes));
}

Origin origin_of(const Engine& engine, uint32_t version) {
    const Fingerprint& fingerprint = engine.fingerprint();
    const std::optional<si_type> quantise = engine.quantised_on_load();
    return {.backend = backend_name(engine.device().backend),
            .kv_type = engine.placement().desc().kv_type == SI_KV_Q8 ? "q8" : "f16",
            .fingerprint = version == kSampledVersion ? fingerprint.sampled() : fingerprint.whole(),
            .model_name = printable_name(engine.model().name),
            .quantise = quantise ? type_name(*quantise) : "none"};
}

std::string encode_origin(const Origin& origin, const WarmState& state) {
    std::string bytes;
    append_number(bytes, kStateVersion);
    append_text(bytes, origin.backend);
    append_text(bytes, origin.kv_type);
    append_number(bytes, origin.fingerprint);
    append_text(bytes, origin.model_name);
    append_text(bytes, origin.quantise);
    append_number(bytes, static_cast<uint32_t>(state.tokens.size()));
    append_number(bytes, static_cast<uint32_t>(state.checkpoints.size()));
    for (const StateCheckpoint& checkpoint : state.checkpoints) {
        append_number(bytes, checkpoint.length);
        append_number(bytes, checkpoint.opens_turn ? 1U : 0U);
    }
    return bytes;
}

// Readers of the messages may recurse, and expect objects. Takes a valid JSON array.
void require_shallow_objects(const SectionFile& file, std::string_view json) {
    constexpr size_t kMostDepth = 128;  // a request's, and its tool arguments'
    size_t depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < json.size(); ++i) {
        const char byte = json[i];
        if (depth == 1 && std::string_view("{,] \t\r\n").find(byte) == std::string_view::npos) {
            file.fail_damaged("one of its messages is not a JSON object");
        }
        if (byte == '\\') ++i;
        if (byte == '"') in_string = !in_string;
        if (in_string) continue;
        if (byte == ']' || byte == '}') --depth;
        if ((byte == '[' || byte == '{') && ++depth > kMostDepth) {
            file.fail_damaged("its messages are nested more than 128 levels deep");
        }
    }
}

std::string read_messages(const SectionFile& file) {
    std::string messages = file.read_up_to(file.only(kMessages), kMostMessageBytes);
    if (!messages.starts_with('[') || !nlohmann::json::accept(messages)) {
        file.fail_damaged("its messages are not a JSON array");
    }
    require_shallow_objects(file, messages);
    return messages;
}

// Sizes come from the engine, so that a file cannot ask for more memory than a chat may hold.
class StateReader {
public:
    StateReader(const SectionFile& file, const Engine& engine) : file_(file), engine_(engine) {}

    WarmState read() && {
        read_origin();
        verify_unknown_sections();
        read_tokens_and_state();
        read_checkpoints();
        return std::move(state_);
    }

private:
    template <class... Parts>
    [[noreturn]] void fail_mismatch(const Parts&... reason) const {
        fail(SI_STATE_MISMATCH, "the state in '", file_.path(), "' does not fit: ", reason...);
    }

    void require_same(const Origin& saved, const Origin& own) const {
        if (saved.fingerprint != own.fingerprint) {
            if (saved.model_name == own.model_name && saved.quantise != own.quantise) {
                fail_mismatch("it was saved with quantise-on-load ", saved.quantise, ", not ",
                              own.quantise);
            }
            fail_mismatch("it was saved from another model, named '", saved.model_name, "'");
        }
        if (saved.kv_type != own.kv_type) {
            fail_mismatch("it was saved with the KV type ", saved.kv_type, ", not ", own.kv_type);
        }
    }

    void read_origin() {
        const std::string bytes = file_.read_up_to(file_.only(kOrigin), kMostOriginBytes);
        FieldReader fields(bytes);
        const auto version = fields.number<uint32_t>();
        if (version == 0 || version > kStateVersion) {
            fail_mismatch("it has version ", version, ", but this release reads 1 to ",
                          kStateVersion);
        }
        const Origin saved{.backend = printable_name(fields.text()),
                           .kv_type = printable_name(fields.text()),
                           .fingerprint = fields.number<uint64_t>(),
                           .model_name = printable_name(fields.text()),
                           .quantise = printable_name(fields.text())};
        const auto length = fields.number<uint32_t>();
        const auto count = fields.number<uint32_t>();
        if (count > Checkpoints::kMostVital) file_.fail_damaged("it has too many checkpoints");
        uint32_t previous = 0;
        state_.checkpoints.resize(count);
        for (StateCheckpoint& checkpoint : state_.checkpoints) {
            checkpoint.length = fields.number<uint32_t>();
            checkpoint.opens_turn = (fields.number<uint32_t>() & 1U) != 0;
            if (checkpoint.length <= previous || checkpoint.length > length) {
                file_.fail_damaged("a checkpoint is out of place");
            }
            previous = checkpoint.length;
        }
        if (fields.has_overrun()) file_.fail_damaged(concat("section ", kOrigin, " is too short"));

        require_same(saved, origin_of(engine_, version));
        if (version == kSampledVersion) {
            old_ = OldState::of(saved.backend, model_.shape());
            if (!old_) fail_mismatch("it was saved on an unknown backend, ", saved.backend);
        }
        if (length > engine_.context_length()) {
            fail_mismatch("it has ", length, " tokens, but the context holds ",
                          engine_.context_length());
        }
        state_.tokens.resize(length);
    }

    void verify_unknown_sections() const {
        for (const Section& section : file_.sections()) {
            if (std::ranges::count(kKnownTags, section.tag) != 0) continue;
            if (section.is_essential)
                fail_mismatch("section ", section.tag, " needs a later release");
            file_.verify(section);
        }
    }

    void read_image(const Section& section, exec::StateParts parts, uint32_t length,
                    std::span<std::byte> image) const {
        if (!old_) return file_.read(section, image);
        std::vector<std::byte> stored(old_->bytes(parts, length));
        file_.read(section, stored);
        old_->convert(parts, length, stored, image);
    }

    void read_tokens_and_state() {
        const std::span tokens(state_.tokens);
        file_.read(file_.only(kTokens), std::as_writable_bytes(tokens));
        const auto is_known = [&](int32_t token) {
            return static_cast<uint32_t>(token) < engine_.model().vocabulary_size;
        };
        if (!std::ranges::all_of(tokens, is_known)) {
            file_.fail_damaged("a token is outside the vocabulary");
        }
        const auto length = static_cast<uint32_t>(tokens.size());
        const Section& section = file_.only(kState);
        if (old_) old_->fit_context_to(section.size, length);
        state_.image.resize(model_.image_bytes(exec::kWholeState, length));
        read_image(section, exec::kWholeState, length, state_.image);
        // A backend indexes with its own copy of the tokens, unchecked.
        const std::span copy =
            std::span(state_.image).subspan(checkpoint_bytes_, tokens.size_bytes());
        if (!std::ranges::equal(copy, std::as_bytes(tokens))) {
            file_.fail_damaged("its state is not that of its tokens");
        }
    }

    void read_checkpoints() {
        if (std::cmp_not_equal(std::ranges::count(file_.sections(), kCheckpoint, &Section::tag),
                               state_.checkpoints.size())) {
            file_.fail_damaged("its checkpoints are not those that it lists");
        }
        auto checkpoint = state_.checkpoints.begin();
        for (const Section& section : file_.sections()) {
            if (section.tag != kCheckpoint) continue;
            checkpoint->state = std::make_unique_for_overwrite<std::byte[]>(checkpoint_bytes_);
            read_image(section, exec::kCheckpointState, checkpoint->length,
                       {checkpoint->state.get(), checkpoint_bytes_});
            ++checkpoint;
        }
    }

    const SectionFile& file_;
    const Engine& engine_;
    const exec::Model& model_ = engine_.device_model();
    size_t checkpoint_bytes_ = model_.image_bytes(exec::kCheckpointState, 0);
    std::optional<OldState> old_;
    WarmState state_;
};

}  // namespace

void write_chat_file(const std::string& path, const SavedChat& chat, const Engine& engine) {
    if (chat.messages.size() > kMostMessageBytes) {
        fail(SI_UNSUPPORTED, "the messages take ", describe_bytes(chat.messages.size()),
             ", but a chat file holds ", describe_bytes(kMostMessageBytes));
    }
    const std::string origin = encode_origin(origin_of(engine, kStateVersion), chat.state);
    std::vector<SectionContent> sections = {{kMessages, bytes_of(chat.messages)},
                                            {kOrigin, bytes_of(origin)},
                                            {kTokens, std::as_bytes(std::span(chat.state.tokens))},
                                            {kState, chat.state.image}};
    const size_t checkpoint_bytes = engine.device_model().image_bytes(exec::kCheckpointState, 0);
    for (const StateCheckpoint& checkpoint : chat.state.checkpoints) {
        sections.push_back({kCheckpoint, {checkpoint.state.get(), checkpoint_bytes}});
    }
    write_section_file(path, sections);
}

SavedChat read_chat_file(const std::string& path, const Engine& engine) {
    const SectionFile file(path);
    file.verify_end();
    return {read_messages(file), StateReader(file, engine).read()};
}

std::string read_chat_file_messages(const std::string& path) {
    return read_messages(SectionFile(path));
}

}  // namespace sparkinfer
