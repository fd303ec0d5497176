#include "split/composite.h"

#include <algorithm>
#include <utility>

#include "common/call.h"
#include "common/guard.h"

namespace sparkinfer::split {
namespace {

struct Shared {
    std::unique_ptr<Group> group;
    uint32_t vocabulary_size;
    uint32_t sequences_made = 0;
};

struct Model {
    std::shared_ptr<Shared> shared;
    uint32_t number;
    uint32_t steered = 0;  // of the pass that will wait for masks
    uint32_t steered_in_parts = 0;
    // Listed once, since state_bytes has no way to fail.
    std::vector<const Member*> holders = group().holders(number);

    [[nodiscard]] Group& group() const { return *shared->group; }
    [[nodiscard]] const si_backend& table() const { return group().leader().table(); }
    [[nodiscard]] si_model* inner() const { return group().leader().model(number); }

    uint32_t submit(Command command, const Local& local = {}, States states = {}) const {
        command.head.model = number;
        return group().submit(command, local, states);
    }
};

struct Sequence {
    const Model& model;
    uint32_t number;
    uint32_t length = 0;

    [[nodiscard]] Command command(Verb verb, uint32_t argument = 0, uint32_t bits = 0) const {
        return {{.verb = verb, .sequence = number, .number = argument, .bits = bits}};
    }
};

Model& unwrap(si_model* model) {
    return *reinterpret_cast<Model*>(model);
}
const Model& unwrap(const si_model* model) {
    return *reinterpret_cast<const Model*>(model);
}
Sequence& unwrap(si_sequence* sequence) {
    return *reinterpret_cast<Sequence*>(sequence);
}

uint64_t token_bytes(uint32_t parts, uint32_t length) {
    return (parts & SI_STATE_CACHE) != 0 ? sizeof(int32_t) * length : 0;
}

uint64_t bytes_held(const Member& holder, uint32_t model, uint32_t parts, uint32_t length) {
    return holder.table().state_bytes(holder.model(model), parts, length);
}

uint64_t state_bytes(const si_model* handle, uint32_t parts, uint32_t length) {
    const Model& model = unwrap(handle);
    uint64_t total = token_bytes(parts, length);
    for (const Member* holder : model.holders) {
        total += bytes_held(*holder, model.number, parts, length) - token_bytes(parts, length);
    }
    return total;
}

void move_state(const Sequence& sequence, Verb verb, uint32_t parts, uint32_t length,
                std::byte* whole) {
    const Model& model = sequence.model;
    const std::vector<const Member*>& holders = model.holders;
    const uint64_t tokens = token_bytes(parts, length);
    const bool in_place = holders.size() == 1 || tokens == 0;
    std::vector<std::vector<std::byte>> copies;
    std::vector<std::span<std::byte>> states;
    std::vector<uint64_t> recurrent;
    std::byte* next = whole;
    for (const Member* holder : holders) {
        const uint64_t bytes = bytes_held(*holder, model.number, parts, length);
        states.emplace_back(
            in_place ? std::exchange(next, next + bytes) : copies.emplace_back(bytes).data(),
            bytes);
        recurrent.push_back(bytes_held(*holder, model.number, parts & SI_STATE_RECURRENT, length));
    }
    const auto rearrange = [&] {
        const auto move = [&](std::span<std::byte> piece) {
            verb == Verb::kExport ? std::ranges::copy(piece, next).out
                                  : std::copy_n(next, piece.size(), piece.data());
        };
        const auto append = [&](std::span<std::byte> piece) {
            move(piece);
            next += piece.size();
        };
        for (size_t i = 0; i < states.size(); ++i) append(states[i].first(recurrent[i]));
        // Each holder takes the tokens, but only the leader, which comes last here, knows them.
        for (size_t i = states.size(); i-- > 0;) move(states[i].subspan(recurrent[i], tokens));
        next += tokens;
        for (size_t i = 0; i < states.size(); ++i) append(states[i].subspan(recurrent[i] + tokens));
    };
    if (!in_place && verb == Verb::kImport) rearrange();
    model.submit(sequence.command(verb, length, parts), {}, states);
    if (!in_place && verb == Verb::kExport) rearrange();
}

void start_pass(Model& model, Verb verb, const si_pass& pass, Local local) {
    const si_pass_options& options = pass.options;
    Command command{{.verb = verb,
                     .number = pass.plan,
                     .in_parts = options.in_parts,
                     .steered = options.steered,
                     .detached = options.detached,
                     .first_register = options.first_register}};
    for (const si_row& row : std::span(pass.rows, pass.row_count)) {
        command.rows.push_back({unwrap(row.sequence).number, row.position, row.token});
    }
    command.outputs.assign(pass.outputs, pass.outputs + pass.output_count);
    local.tokens = pass.tokens;
    local.logits = pass.logits;
    local.top_count = options.top_count;
    local.logprobs = options.logprobs;
    local.row_tokens = options.row_tokens;
    model.submit(std::move(command), local);
    (options.in_parts != 0 ? model.steered_in_parts : model.steered) = options.steered;
}

void steer(const Model& model, const uint32_t* const* masks) {
    const uint32_t words = (model.shared->vocabulary_size + 31) / 32;
    Command command{{.verb = Verb::kSteer}};
    for (uint32_t i = 0; i < SI_NARROW_ROWS; ++i) {
        if ((model.steered >> i & 1) == 0 || masks[i] == nullptr) continue;
        command.head.bits |= 1U << i;
        command.masks.insert(command.masks.end(), masks[i], masks[i] + words);
    }
    model.submit(std::move(command));
}

Place place_of(const si_place& place) {
    return {place.sequence != nullptr ? unwrap(place.sequence).number : kNothing,
            place.model != nullptr ? unwrap(place.model).number : kNothing, place.plan, place.value,
            place.row};
}

void close_sequence(si_sequence* handle) {
    const std::unique_ptr<Sequence> sequence(reinterpret_cast<Sequence*>(handle));
    si_error ignored{};
    if (sequence)
        guarded(&ignored, [&] { sequence->model.submit(sequence->command(Verb::kClose)); });
}

si_sequence* open_sequence(const Model& model) {
    std::unique_ptr<si_sequence, void (*)(si_sequence*)> handle(
        reinterpret_cast<si_sequence*>(new Sequence{model, model.shared->sequences_made++}),
        close_sequence);
    model.submit(unwrap(handle.get()).command(Verb::kOpen));
    return handle.release();
}

si_status refuse(si_error* error) {
    return guarded(error, [] { fail(SI_INTERNAL, "a split model does not take this call"); });
}

constexpr si_backend make_table(uint32_t asynchronous) {
    return {
        .version = SI_BACKEND_VERSION,
        .traits = {.max_rows = 0, .wide_f16 = 0, .asynchronous = asynchronous, .host_memory = 0},
        .list_devices = [](si_device*, uint32_t, uint32_t*,
                           si_error* error) { return refuse(error); },
        .measure = [](const si_model_desc*, si_memory*, si_error* error) { return refuse(error); },
        .create_model =
            [](const si_model_desc* desc, si_model** model, si_error* error) {
                if (desc->companion.target == nullptr) return refuse(error);
                return guarded(error, [&] {
                    *model = reinterpret_cast<si_model*>(
                        new Model{unwrap(desc->companion.target).shared, kCompanion});
                });
            },
        .destroy_model = [](si_model* model) { delete reinterpret_cast<Model*>(model); },
        .load_weight =
            [](si_model* model, uint32_t weight, const void* data, uint32_t lasting,
               si_error* error) {
                return guarded(error, [&] {
                    unwrap(model).submit(
                        {{.verb = Verb::kLoad, .number = weight}},
                        {.weight = static_cast<const uint8_t*>(data), .lasting = lasting != 0});
                });
            },
        .path_declined =
            [](const si_model* model, uint64_t path) {
                return unwrap(model).table().path_declined(unwrap(model).inner(), path);
            },
        .list_stages =
            [](si_model* handle, uint32_t plan, uint32_t rows, si_stage_callback callback,
               void* user, si_error* error) {
                const Model& model = unwrap(handle);
                if (model.number == kCompanion) {
                    return model.table().list_stages(model.inner(), plan, rows, callback, user,
                                                     error);
                }
                return guarded(error, [&] {
                    model.group().list_stages(plan, rows, {.on_stage = callback, .user = user});
                });
            },
        .create_sequence =
            [](si_model* model, si_sequence** sequence, si_error* error) {
                return guarded(error, [&] { *sequence = open_sequence(unwrap(model)); });
            },
        .destroy_sequence = close_sequence,
        .set_bias =
            [](si_sequence* sequence, const float* bias, si_error* error) {
                return guarded(error, [&] {
                    const Model& model = unwrap(sequence).model;
                    Command command = unwrap(sequence).command(Verb::kSetBias);
                    if (bias != nullptr)
                        command.bias.assign(bias, bias + model.shared->vocabulary_size);
                    model.submit(std::move(command));
                });
            },
        .run =
            [](si_model* model, const si_pass* pass, si_error* error) {
                return guarded(error, [&] { start_pass(unwrap(model), Verb::kRun, *pass, {}); });
            },
        .advance =
            [](si_model* handle, uint32_t drain, uint32_t* finished, si_error* error) {
                return guarded(error, [&] {
                    Model& model = unwrap(handle);
                    *finished = model.submit({{.verb = Verb::kAdvance, .number = drain}});
                    if (*finished != 0) model.steered = model.steered_in_parts;
                });
            },
        .steer =
            [](si_model* model, const uint32_t* const* masks, si_error* error) {
                return guarded(error, [&] { steer(unwrap(model), masks); });
            },
        .wait =
            [](si_model* model, si_error* error) {
                return guarded(error, [&] { unwrap(model).submit({{.verb = Verb::kWait}}); });
            },
        // No later row names the token that this replaces, so the other ranks need not know of it.
        .resample =
            [](si_model* model, uint32_t output, const uint32_t* mask, si_error* error) {
                return unwrap(model).table().resample(unwrap(model).inner(), output, mask, error);
            },
        .commit =
            [](si_sequence* handle, uint32_t rows, si_error* error) {
                return guarded(error, [&] {
                    Sequence& sequence = unwrap(handle);
                    sequence.model.submit(sequence.command(Verb::kCommit, rows));
                    sequence.length += rows;
                });
            },
        .profile =
            [](si_model* model, const si_pass* pass, si_stage_callback callback, void* user,
               si_error* error) {
                return guarded(error, [&] {
                    start_pass(unwrap(model), Verb::kProfile, *pass,
                               {.on_stage = callback, .user = user});
                });
            },
        .rewind =
            [](si_sequence* handle, uint32_t length, si_error* error) {
                return guarded(error, [&] {
                    Sequence& sequence = unwrap(handle);
                    sequence.model.submit(sequence.command(Verb::kRewind, length));
                    sequence.length = length;
                });
            },
        .state_bytes = state_bytes,
        .export_state =
            [](si_sequence* handle, uint32_t parts, void* data, si_error* error) {
                return guarded(error, [&] {
                    const Sequence& sequence = unwrap(handle);
                    move_state(sequence, Verb::kExport, parts, sequence.length,
                               static_cast<std::byte*>(data));
                });
            },
        .import_state =
            [](si_sequence* handle, uint32_t parts, uint32_t length, const void* data,
               si_error* error) {
                return guarded(error, [&] {
                    auto* only_read = static_cast<std::byte*>(const_cast<void*>(data));
                    move_state(unwrap(handle), Verb::kImport, parts, length, only_read);
                    unwrap(handle).length = length;
                });
            },
        .write_value = [](si_model*, uint32_t, uint32_t, uint32_t, const float*,
                          si_error* error) { return refuse(error); },
        .read_value = [](si_model*, uint32_t, uint32_t, uint32_t, float*,
                         si_error* error) { return refuse(error); },
        .copy_rows =
            [](si_model* model, const si_place* from, const si_place* to, uint32_t rows,
               si_error* error) {
                return guarded(error, [&] {
                    unwrap(model).submit({{.verb = Verb::kCopyRows,
                                           .number = rows,
                                           .from = place_of(*from),
                                           .to = place_of(*to)}});
                });
            },
        .kernel_notice =
            [](const si_model* model) { return unwrap(model).group().kernel_notice(); },
    };
}

constexpr si_backend kInStep = make_table(0), kAsynchronous = make_table(1);

}  // namespace

const si_backend& composite_backend(bool asynchronous) {
    return asynchronous ? kAsynchronous : kInStep;
}

si_model* make_composite(std::unique_ptr<Group> group, uint32_t vocabulary_size) {
    auto shared = std::make_shared<Shared>(Shared{std::move(group), vocabulary_size});
    return reinterpret_cast<si_model*>(new Model{std::move(shared), kTarget});
}

}  // namespace sparkinfer::split
