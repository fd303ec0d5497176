#include "runtime/placement.h"

#include <algorithm>

#include "common/plan_facts.h"
#include "platform/byte_count.h"
#include "platform/error.h"
#include "runtime/checkpoints.h"
#include "runtime/drafting/companion_drafter.h"

namespace sparkinfer {
namespace {

constexpr uint32_t kDefaultPlannedTokens = 8192;

uint32_t planned_tokens(const ModelDescription& model, const Settings& settings) {
    if (settings.context_length == 0) return std::min(model.trained_context, kDefaultPlannedTokens);
    if (settings.context_length > model.trained_context) {
        settings.log(LogLevel::kWarning,
                     concat("the context of ", settings.context_length, " tokens exceeds the ",
                            model.trained_context, " that the model was trained for"));
    }
    return settings.context_length;
}

bool fits_if_mapped(const Arranger& arranger, const DraftWeights& drafter, Settings settings,
                    uint32_t tokens) {
    settings.file_access = FileAccess::kMap;
    settings.log = Settings().log;
    const Arranger mapping(arranger.model(), drafter, arranger.devices(), settings);
    return !find_layout(mapping, settings, tokens).shortage;
}

}  // namespace

Placement::Placement(const ModelDescription& model, const DraftWeights& drafter,
                     std::vector<Device> devices, const Settings& settings)
    : draft_model_(model_of(drafter)),
      checkpoint_budget_(settings.checkpoint_budget),
      chats_(settings.chats),
      arranger_(model, drafter, std::move(devices), settings),
      found_(find_layout(arranger_, settings, planned_tokens(model, settings),
                         settings.context_length == 0 ? model.trained_context : 0)) {
    if (shortage()) {
        fitting_context_ = longest_context(arranger_, settings, desc().capacity);
        fits_if_mapped_ = settings.file_access != FileAccess::kMap &&
                          fits_if_mapped(arranger_, drafter, settings, desc().capacity);
    } else {
        log_layout(settings);
    }
}

void Placement::log_layout(const Settings& settings) const {
    const Layout& layout = arrangement().layout;
    const uint32_t preferred = std::min(target().device.table->traits.max_rows, layout.tokens);
    for (const PlannedModel& part : std::span(arrangement().parts).subspan(arrangement().devices)) {
        settings.log(LogLevel::kWarning, concat("memory is tight, so the CPU has ", part.holds));
    }
    if (layout.widest != preferred) {
        settings.log(LogLevel::kWarning,
                     concat("memory is tight, so prompts are read ", longest_run(desc()),
                            " tokens at a time instead of ", preferred));
    }
}

void Placement::require_fit() const {
    if (!found_.shortage) return;
    const Shortage& lack = *found_.shortage;
    std::string need = describe_bytes(lack.needed), have = describe_bytes(lack.available), sizes;
    if (lack.device) {
        const PlannedModel& part = arrangement().parts[*lack.device];
        const exec::Footprint other =
            arrangement().has_drafter(*lack.device) ? drafter().memory : exec::Footprint{};
        if (arrangement().devices > 1) need += concat(" for ", part.holds);
        if (arrangement().layout.offloads()) need += " with all that it can on the CPU";
        have = lack.is_budget ? "the budget is " + have
                              : concat(part.device.name, " has only ", have, " free");
        sizes = concat("; its weights take ",
                       describe_bytes(part.memory.weight_bytes + other.weight_bytes),
                       " and its context of ", desc().capacity, " tokens ",
                       describe_bytes(part.memory.sequence_bytes + other.sequence_bytes),
                       chats_ > 1 ? concat(" for each of ", chats_, " chats") : "");
        if (part.device.driver_bytes != 0) {
            sizes += concat("; the driver takes ", describe_bytes(part.device.driver_bytes));
        }
    } else {
        need += " of host memory";
        if (arrangement().layout.offloads()) need += " for what the device cannot hold";
        have = concat("the host has only ", have, " free");
    }
    fail(SI_OUT_OF_MEMORY, "too little memory: the model ",
         draft_model_ != nullptr ? "with its drafter " : "", "needs ", need, ", but ", have, sizes,
         fitting_context_ != 0 ? concat("; a context of ", fitting_context_, " tokens would fit")
                               : "; no context would fit",
         fits_if_mapped_ ? "; it would fit with its files mapped: set the file access to map, and "
                           "leave the files unchanged while it is loaded"
                         : "");
}

exec::Footprint Placement::memory() const {
    exec::Footprint sum{};
    const auto add = [&](const exec::Footprint& part) {
        sum.weight_bytes += part.weight_bytes;
        sum.scratch_bytes += part.scratch_bytes;
        sum.sequence_bytes += part.sequence_bytes;
    };
    for (size_t i = 0; i < arrangement().devices; ++i) {
        add(arrangement().parts[i].memory);
        if (arrangement().has_drafter(i)) add(drafter().memory);
    }
    return sum;
}

uint64_t Placement::device_bytes(uint64_t sequences) const {
    uint64_t sum = 0;
    for (size_t i = 0; i < arrangement().devices; ++i) sum += arrangement().bytes_on(i, sequences);
    return sum;
}

uint64_t Placement::host_bytes(uint64_t sequences) const {
    uint64_t checkpoint = 0, drafter_checkpoint = 0;
    for (size_t i = 0; i < arrangement().holders; ++i) {
        checkpoint += arrangement().parts[i].memory.checkpoint_bytes;
        if (arrangement().has_drafter(i)) drafter_checkpoint += drafter().memory.checkpoint_bytes;
    }
    const uint64_t each =
        arrangement().layout.tokens * sizeof(int32_t) +
        count_checkpoints(checkpoint, checkpoint_budget_, desc().capacity) * checkpoint +
        kDrafterCheckpoints * drafter_checkpoint;
    return arrangement().host_bytes(sequences) +
           std::max(sequences * each, arrangement().passing_bytes);
}

}  // namespace sparkinfer
