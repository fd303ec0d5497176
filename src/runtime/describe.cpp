#include <algorithm>
#include <map>

#include "blocks/blocks.h"
#include "formats/json_text.h"
#include "runtime/loaded_model.h"

namespace sparkinfer {
namespace {

using Json = JsonText;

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
        types.add(type_name(type),
                  Json::object({{"tensors", total.tensors}, {"bytes", total.bytes}}));
    }
    return types;
}

// One note for each reason, which often holds for every layer.
Json describe_notes(const WeightTable& weights) {
    std::map<std::string, std::vector<int32_t>> by_reason;
    for (const WeightNote& note : weights.notes()) by_reason[note.reason].push_back(note.weight);
    Json notes = Json::array();
    for (const auto& [reason, indices] : by_reason) {
        notes.add(
            concat(weights[indices.front()].name, ": ", reason,
                   indices.size() > 1 ? concat(" (and ", indices.size() - 1, " more alike)") : ""));
    }
    return notes;
}

Json describe_paths(std::span<const PathReport> reports) {
    constexpr std::array kStates = {"off", "active", "declined"};
    Json paths = Json::object();
    for (size_t bit = 0; bit < reports.size(); ++bit) {
        paths.add(kPathNames[bit],
                  Json::object({{"state", kStates[static_cast<size_t>(reports[bit].state)]},
                                {"reason", reports[bit].reason}}));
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
        kernels.add(Json::object({{"stage", first->name},
                                  {"kernel", first->kernel},
                                  {"reason", first->reason},
                                  {"count", count},
                                  {"bytes", bytes}}));
    }
    return kernels;
}

Json describe_parts(const Arrangement& arrangement) {
    Json parts = Json::array();
    for (size_t i = 0; i < arrangement.parts.size(); ++i) {
        const PlannedModel& part = arrangement.parts[i];
        std::string holds = part.holds;
        if (i >= arrangement.holders && arrangement.layout.streams) {
            holds += concat(", streamed for passes of more than ", short_pass_rows(), " tokens");
        }
        parts.add(Json::object({{"backend", backend_name(part.device.backend)},
                                {"device", part.device.index},
                                {"holds", holds},
                                {"weight_bytes", part.memory.weight_bytes},
                                {"scratch_bytes", part.memory.scratch_bytes},
                                {"sequence_bytes", part.memory.sequence_bytes}}));
    }
    return parts;
}

Json describe_sampling(const SamplingDefaults& defaults) {
    return Json::object({{"temperature", defaults.temperature},
                         {"top_k", defaults.top_k},
                         {"top_p", defaults.top_p},
                         {"min_p", defaults.min_p},
                         {"repetition_penalty", defaults.repetition_penalty},
                         {"presence_penalty", defaults.presence_penalty},
                         {"frequency_penalty", defaults.frequency_penalty},
                         {"penalty_window", defaults.penalty_window}});
}

void describe_engine(Json& json, Engine& engine, uint32_t width) {
    const ModelDescription& model = engine.model();
    const Placement& placement = engine.placement();
    json.add("name", model.name);
    json.add("layers", model.layers.size());
    json.add("context_length", engine.context_length());
    json.add("planned_context_length", placement.arrangement().layout.tokens);
    json.add("trained_context_length", model.trained_context);
    json.add("parameters", count_parameters(model.weights));
    json.add("backend", backend_name(engine.device().backend));
    json.add("device", engine.device().name);
    json.add("kernel_set", kernels_name(placement.desc().kernels));
    if (const char* notice = engine.device_model().kernel_notice()) {
        json.add("kernel_notice", notice);
    }
    json.add("weight_types", describe_types(model.weights));
    json.add("notes", describe_notes(model.weights));
    json.add("weight_bytes", placement.memory().weight_bytes);
    json.add("scratch_bytes", placement.memory().scratch_bytes);
    json.add("sequence_bytes", placement.memory().sequence_bytes);
    json.add("state_bytes", engine.state_bytes());
    json.add("device_bytes", placement.device_bytes(1));
    json.add("host_bytes", engine.host_bytes());
    json.add("checkpoint_bytes", engine.device_model().image_bytes(exec::kCheckpointState, 0));
    json.add("checkpoints", engine.most_checkpoints());
    json.add("draft", engine.drafting().name());
    if (engine.drafting().model() != nullptr) {
        const exec::Footprint& drafter = placement.drafter().memory;
        json.add("draft_vocabulary_size", engine.drafting().vocabulary_size());
        json.add("draft_bytes",
                 drafter.weight_bytes + drafter.scratch_bytes + drafter.sequence_bytes);
    }
    json.add("max_width", engine.max_rows());
    json.add("width", width);
    json.add("quantise_ops", count_ops(placement.plan(plan_for(width)), SI_OP_QUANTISE));
    json.add("placement", describe_parts(placement.arrangement()));
    json.add("paths", describe_paths(engine.paths()));
    json.add("kernels", describe_kernels(engine.list_stages(width)));
}

}  // namespace

std::string describe_model(const LoadedModel& model, std::span<const char* const> capabilities,
                           uint32_t width) {
    if (width == 0) fail(SI_INVALID_ARGUMENT, "the width must be at least 1");
    Json json = Json::object(
        {{"architecture", model.architecture}, {"vocabulary_size", model.vocabulary_size}});
    Json names = Json::array();
    for (const char* name : capabilities) names.add(name);
    json.add("capabilities", names);
    json.add("sampling", describe_sampling(model.sampling));
    if (model.engine) {
        describe_engine(json, *model.engine, std::min(width, model.engine->max_rows()));
    }
    return json.text();
}

}  // namespace sparkinfer
