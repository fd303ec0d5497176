#include "runtime/placement/assembly.h"

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/fingerprint.h"
#include "split/mpi_team.h"
#include "split/thread_team.h"

namespace sparkinfer {
namespace {

std::vector<split::Part> parts_of(const Arrangement& arrangement) {
    std::vector<split::Part> parts;
    for (const PlannedModel& part : arrangement.parts) {
        const bool drafts =
            !arrangement.drafter.plans.empty() && arrangement.has_drafter(parts.size());
        parts.push_back({part.device.table, part.desc, part.shares,
                         drafts ? &arrangement.drafter.desc : nullptr});
    }
    return parts;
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

DeviceModel assemble(const Placement& placement, const Settings& settings, WeightFeed& feed,
                     std::shared_ptr<split::Mpi> mpi) {
    placement.require_fit();
    const Arrangement& arrangement = placement.arrangement();
    const std::vector<split::Part> parts = parts_of(arrangement);
    if (!placement.is_split()) return {*parts[0].table, placement.desc()};

    std::unique_ptr<split::Group> group;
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
    return {split::composite_backend(asynchronous), placement.desc(),
            split::make_composite(std::move(group), placement.model().vocabulary_size)};
}

void follow(const Placement& placement, const Settings& settings, split::Mpi& mpi) {
    placement.require_fit();
    require_agreement(placement, settings, mpi);
    WeightFeed feed(placement, settings, mpi.rank());
    split::follow_mpi_team(parts_of(placement.arrangement())[mpi.rank()], mpi, weight_reader(feed));
}

std::vector<Device> devices_of_ranks(Settings settings, split::Mpi& mpi) {
    if (!settings.devices.empty())
        settings.devices = {settings.devices[mpi.rank() % settings.devices.size()]};
    Device device = choose_device(settings);
    device.free_bytes = std::ranges::min(mpi.collect(device.free_bytes));
    std::vector<Device> devices(mpi.size(), device);
    return devices;
}

}  // namespace sparkinfer
