#include "runtime/placement/assembly.h"

#include <algorithm>
#include <set>
#include <utility>

#include "conformance/load_check.h"
#include "platform/threads.h"
#include "runtime/fingerprint.h"
#include "split/mpi_team.h"
#include "split/thread_team.h"

namespace sparkinfer {
namespace {

std::shared_ptr<exec::Budget> make_host_budget(uint64_t limit = UINT64_MAX) {
    return std::make_shared<exec::Budget>(
        exec::Budget::Terms{.limit = limit, .reserve = host_reserve_bytes(), .is_lazy = true});
}

// The config's budget bounds each device, so what the model itself leaves of it is for sequences.
std::shared_ptr<exec::Budget> make_budget(const Arrangement& arrangement, size_t part,
                                          const Settings& settings) {
    const Device& device = arrangement.parts[part].device;
    const uint64_t limit = settings.memory_budget != 0
                               ? settings.memory_budget - arrangement.bytes_on(part, 0)
                               : UINT64_MAX;
    if (device.backend == BackendKind::kCpu) return make_host_budget(limit);
    return std::make_shared<exec::Budget>(
        exec::Budget::Terms{device.name, limit, device.reserve_bytes()});
}

// Sets the host's budget, which is that of the first device if that is the CPU.
std::vector<split::Part> parts_of(const Arrangement& arrangement, const Settings& settings,
                                  std::shared_ptr<exec::Budget>& host) {
    std::vector<split::Part> parts;
    for (const PlannedModel& planned : arrangement.parts) {
        const size_t index = parts.size();
        split::Part& part = parts.emplace_back(split::Part{planned.setup(), planned.shares});
        part.setup.budget =
            index < arrangement.devices ? make_budget(arrangement, index, settings) : host;
        if (index == 0)
            host = planned.device.backend == BackendKind::kCpu ? part.setup.budget
                                                               : make_host_budget();
        if (arrangement.drafter.plans.empty() || !arrangement.has_drafter(index)) continue;
        exec::Setup& companion = part.companion.emplace(arrangement.drafter.setup());
        companion.budget = part.setup.budget;
        companion.desc.device = planned.desc.device;
    }
    return parts;
}

// The result keeps the devices open for the real models.
std::vector<std::shared_ptr<void>> check_devices(std::span<const PlannedModel> parts,
                                                 const PlannedModel& drafter) {
    std::vector<std::shared_ptr<void>> open;
    const auto check = [&](const PlannedModel& part) {
        const Device& device = part.device;
        if (!device.needs_check) return;
        on_own_thread([&] {
            open.push_back(conformance::check_at_load(*device.table, part.desc, device.name));
        });
    };
    std::ranges::for_each(parts, check);
    if (!drafter.plans.empty()) check(drafter);
    return open;
}

StateShape shape_of(const PlannedModel& part) {
    return state_shape(part.views[0], part.desc.kv_type);
}

split::DividedState divide_state(const Placement& placement) {
    const Arrangement& arrangement = placement.arrangement();
    const Plan whole = lower(placement.model(), SI_RUN_ROWS, false);
    split::DividedState state{state_shape(view_of(whole), placement.desc().kv_type), {}};
    const auto holders = static_cast<uint32_t>(arrangement.holders);
    for (uint32_t i = 0, first = 0; i < holders; ++i) {
        const auto count = static_cast<uint32_t>(shape_of(arrangement.parts[i]).size());
        state.shares.push_back(arrangement.has_ranks
                                   ? exec::StateShare{0, count, i, holders}
                                   : exec::StateShare{std::exchange(first, first + count), count});
    }
    return state;
}

// Every rank has the whole drafter.
split::DividedState repeat_drafter_state(const Arrangement& arrangement) {
    const StateShape whole = shape_of(arrangement.drafter);
    return {whole, {arrangement.has_ranks ? arrangement.devices : 1, {0, whole.size()}}};
}

// Null where the ranks add in host memory.
std::unique_ptr<split::Nccl> open_nccl(const Arrangement& arrangement, const Settings& settings) {
    const BackendKind backend = arrangement.parts[0].device.backend;
    std::vector<uint32_t> devices(arrangement.devices);
    for (size_t i = 0; i < devices.size(); ++i) devices[i] = arrangement.parts[i].device.index;
    const bool repeats = std::set(devices.begin(), devices.end()).size() != devices.size();
    if (repeats || (backend != BackendKind::kCuda && backend != BackendKind::kHip)) return nullptr;
    const char* library = backend == BackendKind::kCuda ? "libnccl.so.2" : "librccl.so.1";
    try {
        auto nccl = std::make_unique<split::Nccl>(library, devices);
        settings.log(LogLevel::kInfo, concat("the ranks use ", library));
        return nccl;
    } catch (const Error& failure) {
        settings.log(LogLevel::kWarning,
                     concat("the ranks add in host memory, which is slower, since ", library,
                            " is unusable: ", failure.what()));
        return nullptr;
    }
}

// Every rank samples for itself, so all must compute alike.
void require_agreement(const Placement& placement, const Settings& settings, split::Mpi& mpi) {
    const si_model_desc& desc = placement.desc();
    const uint64_t own = std::hash<std::string>{}(
        concat(hash_settings(placement.model()), ' ', placement.model().weights.entries().size(),
               ' ', placement.drafter().weights.size(), ' ', placement.target().device.name, ' ',
               static_cast<int>(desc.kernels), ' ', static_cast<int>(desc.kv_type), ' ', desc.paths,
               ' ', desc.capacity, ' ', placement.arrangement().layout.widest, ' ',
               static_cast<int>(settings.file_access)));
    const std::vector<uint64_t> all = mpi.collect(own);
    const auto other = std::ranges::find_if(all, [&](uint64_t theirs) { return theirs != all[0]; });
    if (other == all.end()) return;
    fail(SI_INVALID_ARGUMENT, "rank ", other - all.begin(),
         " has another model, config or kind of device than rank 0");
}

// Rank 0 is called while its feed gives a weight. The others take the same one from their own.
split::ReadWeight weight_reader(WeightFeed& feed) {
    return [&feed](uint32_t model, uint32_t weight, const split::Local& known, const auto& use) {
        if (known.weight != nullptr) {
            use(known);
            return feed.digest();
        }
        const WeightStep* step = feed.next();
        if (step == nullptr || step->model != model || std::cmp_not_equal(step->index, weight))
            fail(SI_INVALID_ARGUMENT, "this rank has other weights than rank 0");
        feed.give([&](const uint8_t* bytes, bool lasting) {
            use(split::Local{.weight = bytes, .lasting = lasting});
        });
        if (feed.next() == nullptr) feed.finish();
        return feed.digest();
    };
}

}  // namespace

Assembly assemble(const Placement& placement, const Settings& settings, WeightFeed& feed,
                  std::shared_ptr<split::Mpi> mpi) {
    placement.require_fit();
    const Arrangement& arrangement = placement.arrangement();
    Assembly made;
    const std::vector<split::Part> parts = parts_of(arrangement, settings, made.host_budget);
    const auto open_devices = check_devices(
        std::span(arrangement.parts).first(mpi ? 1 : arrangement.devices), arrangement.drafter);
    if (!placement.is_split()) {
        auto target = std::make_unique<exec::Executor>(parts[0].setup);
        const exec::Executor* lender = target.get();
        made.target = std::move(target);
        if (parts[0].companion)
            made.companion = std::make_unique<exec::Executor>(*parts[0].companion, lender);
        return made;
    }

    std::shared_ptr<split::Group> group;
    bool asynchronous = false;
    if (mpi) {
        require_agreement(placement, settings, *mpi);
        group = split::make_mpi_team(parts[0], std::move(mpi), weight_reader(feed));
    } else if (arrangement.has_ranks) {
        std::unique_ptr<split::Nccl> nccl = open_nccl(arrangement, settings);
        asynchronous = nccl != nullptr;
        group = split::make_thread_team(parts, std::move(nccl));
    } else {
        group =
            split::make_relay(parts, arrangement.holders, arrangement.devices, arrangement.links);
    }
    made.target = split::make_composite(group, split::kTarget, placement.desc(),
                                        divide_state(placement), asynchronous);
    if (parts[0].companion) {
        made.companion = split::make_composite(group, split::kCompanion, arrangement.drafter.desc,
                                               repeat_drafter_state(arrangement), asynchronous);
    }
    return made;
}

void follow(const Placement& placement, const Settings& settings, split::Mpi& mpi) {
    placement.require_fit();
    require_agreement(placement, settings, mpi);
    WeightFeed feed(placement, settings, mpi.rank());
    const Arrangement& arrangement = placement.arrangement();
    const auto open_device =
        check_devices(std::span(arrangement.parts).subspan(mpi.rank(), 1), arrangement.drafter);
    std::shared_ptr<exec::Budget> host;
    split::follow_mpi_team(parts_of(arrangement, settings, host)[mpi.rank()], mpi,
                           weight_reader(feed));
}

std::vector<Device> devices_of_ranks(Settings settings, split::Mpi& mpi) {
    if (!settings.devices.empty())
        settings.devices = {settings.devices[mpi.rank() % settings.devices.size()]};
    Device device = choose_device(settings);
    device.free_bytes = std::ranges::min(mpi.collect(device.free_bytes));
    device.total_bytes = std::ranges::min(mpi.collect(device.total_bytes));
    std::vector<Device> devices(mpi.size(), device);
    return devices;
}

}  // namespace sparkinfer
