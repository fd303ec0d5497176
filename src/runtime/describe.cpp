#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "formats/blocks.h"
#include "runtime/loaded_model.h"

namespace sparkinfer {
namespace {

using Json = nlohmann::ordered_json;

uint64_t count_parameters(const WeightTable& weights) {
    uint64_t parameters = 0;
    for (const si_weight& weight : weights.entries()) {
        parameters += uint64_t{weight.columns} * weight.rows * weight.slabs;
    }
    return parameters;
}

Json describe_types(const WeightTable& weights) {
    struct Total {
        uint64_t tensors = 0, bytes = 0;
    };
    std::map<si_type, Total> totals;
    for (const si_weight& weight : weights.entries()) {
        ++totals[weight.type].tensors;
        totals[weight.type].bytes += weight_bytes(weight);
    }
    Json types = Json::object();
    for (const auto& [type, total] : totals) {
        types[type_name(type)] = {{"tensors", total.tensors}, {"bytes", total.bytes}};
    }
    return types;
}

// One note for each reason, which often holds for every layer.
std::vector<std::string> describe_notes(const WeightTable& weights) {
    std::map<std::string, std::vector<int32_t>> by_reason;
    for (const WeightNote& note : weights.notes()) by_reason[note.reason].push_back(note.weight);
    std::vector<std::string> notes;
    for (const auto& [reason, indices] : by_reason) {
        notes.push_back(concat(weights[indices.front()].name, ": ", reason));
        if (indices.size() > 1)
            notes.back() += concat(" (and ", indices.size() - 1, " more alike)");
    }
    return notes;
}

Json describe_paths(std::span<const PathReport> reports) {
    constexpr std::array kStates = {"off", "active", "declined"};
    Json paths = Json::object();
    for (size_t bit = 0; bit < reports.size(); ++bit) {
        paths[kPathNames[bit]] = {{"state", kStates[static_cast<size_t>(reports[bit].state)]},
                                  {"reason", reports[bit].reason}};
    }
    return paths;
}

Json describe_kernels(const std::vector<Stage>& stages) {
    struct Group {
        const Stage* first;
        uint64_t count = 0, bytes = 0;
    };
    std::vector<Group> groups;
    for (const Stage& stage : stages) {
        auto group = std::ranges::find_if(groups, [&](const Group& known) {
            return known.first->name == stage.name && known.first->kernel == stage.kernel &&
                   known.first->reason == stage.reason;
        });
        if (group == groups.end()) group = groups.insert(group, {&stage});
        ++group->count;
        group->bytes += stage.bytes;
    }
    Json kernels = Json::array();
    for (const auto& [first, count, bytes] : groups) {
        kernels.push_back({{"stage", first->name},
                           {"kernel", first->kernel},
                           {"reason", first->reason},
                           {"count", count},
                           {"bytes", bytes}});
    }
    return kernels;
}

Json describe_parts(const Arrangement& arrangement) {
    Json parts = Json::array();
    for (const PlannedModel& part : arrangement.parts) {
        std::string holds = part.holds;
        if (parts.size() >= arrangement.holders && arrangement.layout.streams) {
            holds += concat(", streamed for passes of more than ", short_pass_rows(), " tokens");
        }
        parts.push_back({{"backend", backend_name(part.device.backend)},
                         {"device", part.device.index},
                         {"holds", holds},
                         {"weight_bytes", part.memory.weight_bytes},
                         {"scratch_bytes", part.memory.scratch_bytes},
                         {"sequence_bytes", part.memory.sequence_bytes}});
    }
    return parts;
}

void describe_engine(Json& json, Engine& engine, uint32_t width) {
    const ModelDescription& model = engine.model();
    const Placement& placement = engine.placement();
    json["name"] = model.name;
    json["layers"] = model.layers.size();
    json["context_length"] = engine.context_length();
    json["trained_context_length"] = model.trained_context;
    json["parameters"] = count_parameters(model.weights);
    json["backend"] = backend_name(engine.device().backend);
    json["device"] = engine.device().name;
    json["kernel_set"] = kernels_name(placement.desc().kernels);
    if (const std::string notice = engine.device_model().kernel_notice(); !notice.empty()) {
        json["kernel_notice"] = notice;
    }
    json["weight_types"] = describe_types(model.weights);
    json["notes"] = describe_notes(model.weights);
    json["weight_bytes"] = placement.memory().weight_bytes;
    json["scratch_bytes"] = placement.memory().scratch_bytes;
    json["sequence_bytes"] = placement.memory().sequence_bytes;
    json["device_bytes"] = placement.device_bytes(1);
    json["host_bytes"] = engine.host_bytes();
    json["checkpoint_bytes"] = engine.state_bytes(SI_STATE_RECURRENT, 0);
    json["checkpoints"] = engine.most_checkpoints();
    json["draft"] = engine.drafting().name();
    if (engine.drafting().model() != nullptr) {
        const si_memory& drafter = placement.drafter().memory;
        json["draft_vocabulary_size"] = engine.drafting().vocabulary_size();
        json["draft_bytes"] = drafter.weight_bytes + drafter.scratch_bytes + drafter.sequence_bytes;
    }
    json["max_width"] = engine.max_rows();
    json["width"] = width;
    json["quantise_ops"] = count_ops(placement.plan(plan_for(width)), SI_OP_QUANTISE);
    json["placement"] = describe_parts(placement.arrangement());
    json["paths"] = describe_paths(engine.paths());
    json["kernels"] = describe_kernels(engine.list_stages(width));
}

}  // namespace

std::string describe_model(const LoadedModel& model, uint32_t width) {
    if (width == 0) fail(SI_INVALID_ARGUMENT, "the width must be at least 1");
    Json json = {{"architecture", model.architecture}, {"vocabulary_size", model.vocabulary_size}};
    if (model.engine) {
        describe_engine(json, *model.engine, std::min(width, model.engine->max_rows()));
    }
    // Names come from the model's file, and need not be UTF-8.
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace sparkinfer
