#include "runtime/placement/arrangement.h"

#include <algorithm>
#include <numeric>

#include "common/plan_walk.h"
#include "cpu_backend.h"
#include "plan/lower_drafter.h"
#include "platform/cpu_features.h"
#include "runtime/drafting/tap_drafter.h"
#include "runtime/placement/weight_staging.h"

namespace sparkinfer {
namespace {

// Code, stacks, plans and heap.
constexpr uint64_t kLibraryBytes = 8 << 20;
// A token's spelling and bytes, and up to two merges. A plan does not read the tokenizer.
constexpr uint64_t kBytesPerToken = 160;

std::string name_layers(LayerRange range) {
    if (range.begin == range.end) return "no layer";
    if (range.begin + 1 == range.end) return concat("layer ", range.begin);
    return concat("layers ", range.begin, " to ", range.end - 1);
}

// A part that is the whole model keeps its numbering of the weights.
void take_weights(PlannedModel& part, const ModelDescription& model, const RankModel* rank,
                  bool is_whole = false) {
    std::vector<uint32_t> indices(model.weights.entries().size());
    std::iota(indices.begin(), indices.end(), 0);
    if (!is_whole) indices = drop_unused_weights(part.plans);
    for (const uint32_t index : indices) {
        const si_weight& weight = part.weights.emplace_back(model.weights.entries()[index]);
        part.shares.push_back(rank != nullptr ? rank->shares[index] : split::Share{index, weight});
    }
}

// The matrices that the narrow plan leaves to the CPU.
void mark_streamed(PlannedModel& part) {
    std::vector<bool> resident(part.weights.size());
    for (const si_op& op : part.plans[0].ops) {
        for_each<Use::kWeight>(op, [&](int32_t weight) { resident[weight] = true; });
    }
    for (size_t i = 0; i < resident.size(); ++i) {
        si_weight& weight = part.weights[i];
        if (!resident[i] && weight.role == SI_WEIGHT_MATRIX) weight.role = SI_WEIGHT_STREAMED;
    }
}

void run_passes_over(PlannedModel& part, const ModelDescription& model, PathVerdicts& verdicts) {
    const PassTarget target{model.weights.entries(), part.device.table->traits, part.desc.paths};
    for (Plan& plan : part.plans) run_passes(plan, target, verdicts);
}

void measure(PlannedModel& part) {
    for (const Plan& plan : part.plans) part.views.push_back(view_of(plan));
    part.desc.plans = part.views.data();
    part.desc.plan_count = static_cast<uint32_t>(part.views.size());
    part.desc.weights = part.weights.data();
    part.desc.weight_count = static_cast<uint32_t>(part.weights.size());
    part.memory = exec::measure(part.setup());
}

// To the plans from `first` on of the part that is about to be added.
void add_link(Arrangement& arrangement, uint32_t link, const PlannedModel& part, uint32_t first,
              uint32_t count) {
    split::Link& added =
        arrangement.links[link] = {static_cast<uint32_t>(arrangement.parts.size()), {}};
    for (uint32_t plan = first; plan < first + count; ++plan) {
        added.answers.push_back({plan, part.plans[plan].given, part.plans[plan].returned});
    }
}

// A weight that the first part lacks, or has only a share of, is not lent.
int32_t find_lender(const PlannedModel& first, int32_t source) {
    const auto found = std::ranges::find_if(first.shares, [&](const split::Share& share) {
        return share.source == static_cast<uint32_t>(source) && share.axis == split::Axis::kWhole;
    });
    return found != first.shares.end() ? static_cast<int32_t>(found - first.shares.begin())
                                       : SI_NONE;
}

}  // namespace

LayerRange Layout::layers_of(size_t device) const {
    const auto first = layer_counts.begin();
    const uint32_t begin = std::accumulate(first, first + static_cast<ptrdiff_t>(device), 0U);
    return {begin, device < layer_counts.size() ? begin + layer_counts[device]
                                                : static_cast<uint32_t>(hosted.size())};
}

uint32_t Layout::hosted_count(LayerRange range) const {
    return static_cast<uint32_t>(
        std::count(hosted.begin() + range.begin, hosted.begin() + range.end, true));
}

bool Layout::offloads() const {
    const auto [begin, end] = layers_of(layer_counts.size());
    return begin != end || hosted_count({0, begin}) != 0;
}

uint64_t Arrangement::host_bytes(uint64_t sequences) const {
    uint64_t bytes = overhead_bytes + streamed_bytes;
    for (size_t i = 0; i < parts.size(); ++i) {
        bytes += i < devices ? parts[i].memory.host_bytes + parts[i].device.driver_host_bytes
                             : parts[i].bytes(i < holders ? sequences : 1);
    }
    return bytes;
}

uint32_t short_pass_rows() {
    return cpu_backend().traits.max_rows;
}

Arranger::Arranger(const ModelDescription& model, const DraftWeights& drafter,
                   std::vector<Device> devices, const Settings& settings)
    : model_(model),
      drafter_(drafter),
      devices_(std::move(devices)),
      base_{},
      cache_directory_(settings.cache_directory),
      file_access_(settings.file_access),
      chats_(settings.chats),
      ranks_are_processes_(settings.split == SplitKind::kMpi),
      has_drafts_(settings.draft != DraftKind::kNone) {
    base_.threads = settings.threads;
    base_.kernels = settings.kernels;
    base_.kv_type = settings.kv_type;
    base_.paths = settings.paths;
    if (!cache_directory_.empty()) base_.cache_directory = cache_directory_.c_str();
    const auto count = static_cast<uint32_t>(devices_.size());
    for (uint32_t rank = 0; settings.split != SplitKind::kLayers && rank < count; ++rank) {
        ranks_.push_back(share_of(model, rank, count));
    }
    if (settings.split == SplitKind::kTensor) {
        base_.threads = std::max(threads_or_cores(base_.threads) / count, 1U);
    }
}

PlannedModel Arranger::open_part(const Device& device, const Arrangement& arrangement) const {
    const Layout& layout = arrangement.layout;
    PlannedModel part;
    part.device = device;
    part.desc = base_;
    part.desc.device = device.index;
    part.desc.capacity = layout.tokens;
    part.guarantee = {chats_, layout.tokens};
    if (device.table != devices_[0].table) part.desc.kernels = SI_KERNELS_BEST;
    part.desc.paths &= ~arrangement.barred_paths;
    return part;
}

void Arranger::add_layers(Arrangement& arrangement, const Device& device) const {
    const Layout& layout = arrangement.layout;
    const auto number = static_cast<uint32_t>(arrangement.parts.size());
    const RankModel* rank = has_ranks() ? &ranks_[number] : nullptr;
    const ModelDescription& model = has_ranks() ? rank->model : model_;
    const LayerRange range = layout.layers_of(has_ranks() ? 0 : number);
    const bool has_head = number == 0 || has_ranks();
    Division division{.rank = has_ranks() ? number : 0,
                      .ranks = static_cast<uint32_t>(ranks_.size())};
    for (size_t other = 1; other <= layout.layer_counts.size(); ++other) {
        const LayerRange theirs = layout.layers_of(other);
        if (theirs.begin != theirs.end) division.elsewhere.push_back(theirs);
    }

    PlannedModel part = open_part(device, arrangement);
    const auto add_plan = [&](uint32_t rows, bool hosts) {
        const bool f16 = device.table->traits.wide_f16 != 0;
        division.hosted = hosts ? layout.hosted : std::vector<bool>();
        part.plans.push_back(has_head ? lower(model, rows, f16, division)
                                      : lower_layers(model, range, rows, f16, division));
    };
    const bool streams = layout.streams && layout.hosted_count(range) != 0;
    add_plan(SI_RUN_ROWS, true);
    part.plans[0].max_rows = batch_rows(layout);
    if (layout.widest > SI_RUN_ROWS) add_plan(layout.widest, !streams);
    if (streams) add_plan(short_pass_rows(), true);
    run_passes_over(part, model, arrangement.verdicts);
    take_weights(part, model, rank, devices_.size() == 1 && !has_ranks() && !layout.offloads());
    if (streams) mark_streamed(part);
    measure(part);

    part.holds = has_ranks() ? concat("rank ", number, " of ", ranks_.size()) : name_layers(range);
    if (!has_head) {
        add_link(arrangement, layers_link(range), part, 0, part.desc.plan_count);
    }
    arrangement.parts.push_back(std::move(part));
    ++arrangement.holders;
}

uint32_t Arranger::batch_rows(const Layout& layout) const {
    uint32_t rows = layout.has_large_batch && !layout.offloads() ? SI_NARROW_ROWS : SI_RUN_ROWS;
    for (const Device& device : devices_) rows = std::min(rows, device.table->traits.batch_rows);
    return rows;
}

void Arranger::add_hosted(Arrangement& arrangement, const Device& cpu) const {
    const Layout& layout = arrangement.layout;
    const uint32_t rows = std::min(layout.widest, short_pass_rows()),
                   plans_each = rows > SI_RUN_ROWS ? 2 : 1;
    PlannedModel part = open_part(cpu, arrangement);
    part.desc.capacity = std::max<uint32_t>(rows, SI_RUN_ROWS);
    part.guarantee = {1, part.desc.capacity};
    std::vector<uint32_t> layers;
    for (uint32_t layer = 0; layer < layout.hosted.size(); ++layer) {
        if (!layout.hosted[layer]) continue;
        layers.push_back(layer);
        part.plans.push_back(lower_hosted(model_, layer, SI_RUN_ROWS));
        if (plans_each > 1) part.plans.push_back(lower_hosted(model_, layer, rows));
    }
    if (layers.empty()) return;
    run_passes_over(part, model_, arrangement.verdicts);
    take_weights(part, model_, nullptr);
    measure(part);
    bool are_routed = true;
    for (uint32_t i = 0; i < layers.size(); ++i) {
        add_link(arrangement, hosted_link(layers[i]), part, i * plans_each, plans_each);
        are_routed &= find_body<RoutedFeedForward>(model_.layers[layers[i]]) != nullptr;
    }
    part.holds = concat(are_routed ? "the routed experts of " : "the feed-forward weights of ",
                        layers.size(), layers.size() == 1 ? " layer" : " layers");
    arrangement.parts.push_back(std::move(part));
}

void Arranger::add_drafter(Arrangement& arrangement) const {
    const ModelDescription* model = model_of(drafter_);
    if (model == nullptr) return;
    PlannedModel& part = arrangement.drafter = open_part(devices_[0], arrangement);
    take_weights(part, *model, nullptr, true);
    const auto* tapping = std::get_if<DrafterDescription>(&drafter_);
    if (tapping != nullptr) {
        part.lenders.assign(part.weights.size(), SI_NONE);
        for (const Loan& loan : tapping->loans) {
            part.lenders[loan.weight] = find_lender(arrangement.parts[0], loan.lender);
        }
        part.desc.companion = {nullptr, part.lenders.data()};
        part.stash = {kStashRows, tapping->tap_width()};
        part.plans.push_back(lower_draft(*tapping));
    }
    const auto add_plan = [&](uint32_t rows) {
        const bool f16 = devices_[0].table->traits.wide_f16 != 0;
        part.plans.push_back(tapping != nullptr ? lower_context(*tapping, rows, f16)
                                                : lower(*model, rows, f16));
    };
    add_plan(SI_RUN_ROWS);
    if (arrangement.layout.widest > SI_RUN_ROWS) add_plan(arrangement.layout.widest);
    PathVerdicts ignored;
    run_passes_over(part, *model, ignored);
    measure(part);
}

Arrangement Arranger::arrange_devices(const Layout& layout) const {
    Arrangement arrangement;
    arrangement.layout = layout;
    arrangement.devices = devices_.size();
    arrangement.has_ranks = has_ranks();
    arrangement.overhead_bytes = kLibraryBytes + kBytesPerToken * model_.vocabulary_size;
    if (has_drafts_ || layout.offloads()) {
        arrangement.barred_paths = SI_PATH_MOE_PREPARED_A8W4;
        arrangement.verdicts[SI_PATH_MOE_PREPARED_A8W4] =
            has_drafts_ ? "there is a drafter, and it would read the experts once for each row"
                        : "experts are on the CPU";
    }
    for (const Device& device : devices_) add_layers(arrangement, device);
    add_drafter(arrangement);
    count_host_weights(arrangement);
    return arrangement;
}

void Arranger::add_host_parts(Arrangement& arrangement) const {
    if (!arrangement.layout.offloads()) return;
    const Device cpu = cpu_device();
    const auto [begin, end] = arrangement.layout.layers_of(devices_.size());
    if (begin != end) add_layers(arrangement, cpu);
    add_hosted(arrangement, cpu);
    count_host_weights(arrangement);
}

void Arranger::count_host_weights(Arrangement& arrangement) const {
    sparkinfer::count_host_weights(arrangement, model_, draft_model(), file_access_,
                                   ranks_are_processes_ ? std::optional<size_t>(0) : std::nullopt);
}

}  // namespace sparkinfer
