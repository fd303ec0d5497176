#include "runtime/placement/layout_search.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "platform/error.h"

namespace sparkinfer {
namespace {

// The least number from `low` to `high` that passes the test, given that `high` does.
template <class Test>
uint32_t least(uint32_t low, uint32_t high, const Test& passes) {
    while (low < high) {
        const uint32_t middle = low + (high - low) / 2;
        passes(middle) ? high = middle : low = middle + 1;
    }
    return low;
}

uint64_t free_host_bytes(const std::vector<Device>& devices) {
    if (devices[0].backend != BackendKind::kCpu) return cpu_device().free_bytes;
    uint64_t bytes = 0;
    for (const Device& device : devices) bytes += device.free_bytes;
    return bytes;
}

uint64_t sequence_bytes(const PlannedModel& part, uint32_t tokens) {
    if (part.plans.empty()) return 0;
    return exec::sequence_bytes(StateSpec(part.desc, part.device.table->traits.state_form),
                                part.desc, part.stash, tokens);
}

class Search {
public:
    Search(const Arranger& arranger, const Settings& settings, uint32_t tokens)
        : arranger_(arranger),
          settings_(settings),
          devices_(arranger.devices()),
          layers_(static_cast<uint32_t>(arranger.model().layers.size())),
          preferred_(std::min(devices_[0].table->traits.max_rows, tokens)),
          host_free_(free_host_bytes(devices_)),
          base_{.tokens = tokens, .hosted = std::vector<bool>(layers_)} {
        const auto count = static_cast<uint32_t>(arranger.has_ranks() ? 1 : devices_.size());
        if (count > layers_) {
            fail(SI_INVALID_ARGUMENT, "the model's ", layers_, " layers cannot be split across ",
                 count, " devices");
        }
        for (uint32_t i = 0; i < count; ++i) base_.layer_counts.push_back((layers_ + i) / count);
    }

    Found run(uint32_t most_tokens) {
        Arrangement nearest = stay_resident();
        if (!fits(nearest) && settings_.offload && !arranger_.has_ranks() &&
            devices_[0].backend != BackendKind::kCpu) {
            try {
                nearest = offload();
            } catch (const Error& failure) {
                if (failure.status() != SI_UNSUPPORTED) throw;
                settings_.log(LogLevel::kWarning, concat("cannot offload: ", failure.what()));
            }
        }
        arranger_.add_host_parts(nearest);
        const std::optional<Shortage> shortage = shortage_of(nearest);
        if (!shortage && most_tokens > base_.tokens) lengthen_context(nearest, most_tokens);
        return {std::move(nearest), shortage};
    }

private:
    // A GPU always keeps its reserve, since Windows silently pages one that is nearly full.
    [[nodiscard]] uint64_t limit(size_t device, const Arrangement& arrangement,
                                 bool is_growing = false) const {
        uint64_t bytes = devices_[device].free_bytes;
        if (is_growing || devices_[device].backend != BackendKind::kCpu)
            bytes -= std::min(devices_[device].reserve_bytes(), bytes);
        bytes += arrangement.mapped_on(device);  // they need no free memory
        bytes += devices_[device].taken_bytes;   // the plan counts them too
        return settings_.memory_budget != 0 ? std::min(settings_.memory_budget, bytes) : bytes;
    }

    [[nodiscard]] double fullness(const Arrangement& arrangement, size_t device) const {
        return static_cast<double>(arrangement.bytes_on(device, settings_.chats)) /
               static_cast<double>(std::max<uint64_t>(limit(device, arrangement), 1));
    }

    [[nodiscard]] auto fullest_and_emptiest(const Arrangement& arrangement) const {
        return std::ranges::minmax(std::views::iota(size_t{0}, devices_.size()), std::greater{},
                                   [&](size_t device) { return fullness(arrangement, device); });
    }

    [[nodiscard]] size_t fullest(const Arrangement& arrangement) const {
        return fullest_and_emptiest(arrangement).min;
    }

    [[nodiscard]] bool fits_on(const Arrangement& arrangement, size_t device) const {
        return arrangement.bytes_on(device, settings_.chats) <= limit(device, arrangement);
    }

    [[nodiscard]] bool fits(const Arrangement& arrangement) const {
        return fits_on(arrangement, fullest(arrangement));
    }

    [[nodiscard]] uint64_t host_need(const Arrangement& arrangement, uint32_t chats) const {
        uint64_t needed = arrangement.host_bytes(chats);
        for (size_t i = 0; i < devices_.size(); ++i) {
            if (devices_[i].shares_host_memory()) needed += arrangement.bytes_on(i, chats);
        }
        for (size_t i = 0; i < arrangement.parts.size(); ++i) needed -= arrangement.mapped_on(i);
        return needed;
    }

    // Whether one chat could grow to that length, beside the others' guarantees and each memory's
    // reserve.
    [[nodiscard]] bool could_grow_to(const Arrangement& arrangement, uint32_t tokens) const {
        const uint32_t others = settings_.chats - 1;
        uint64_t on_host = host_need(arrangement, others);
        for (size_t i = 0; i < arrangement.holders; ++i) {
            const Device& device = arrangement.parts[i].device;
            const uint64_t bytes =
                sequence_bytes(arrangement.parts[i], tokens) +
                (arrangement.has_drafter(i) ? sequence_bytes(arrangement.drafter, tokens) : 0);
            if (device.shares_host_memory()) on_host += bytes;
            if (i < devices_.size() &&
                arrangement.bytes_on(i, others) + bytes > limit(i, arrangement, true)) {
                return false;
            }
        }
        return settings_.split == SplitKind::kMpi || on_host + host_reserve_bytes() <= host_free_;
    }

    // No backend's scratch memory grows with the context beyond the length that is planned for.
    void lengthen_context(Arrangement& arrangement, uint32_t most_tokens) const {
        constexpr uint32_t kStep = 1024;
        uint32_t tokens = most_tokens;
        if (!could_grow_to(arrangement, tokens)) {
            const uint32_t too_long = least(
                1, most_tokens, [&](uint32_t tried) { return !could_grow_to(arrangement, tried); });
            tokens = std::max(base_.tokens, (too_long - 1) / kStep * kStep);
        }
        for (size_t i = 0; i < arrangement.holders; ++i)
            arrangement.parts[i].desc.capacity = tokens;
        arrangement.drafter.desc.capacity = tokens;
    }

    [[nodiscard]] std::optional<Shortage> shortage_of(const Arrangement& arrangement) const {
        if (!fits(arrangement)) {
            const size_t device = fullest(arrangement);
            const uint64_t available = limit(device, arrangement);
            return Shortage{arrangement.bytes_on(device, settings_.chats), available, device,
                            settings_.memory_budget != 0 && available == settings_.memory_budget};
        }
        if (settings_.split == SplitKind::kMpi) return std::nullopt;  // its ranks share no host
        const uint64_t needed = host_need(arrangement, settings_.chats) + arrangement.passing_bytes;
        if (needed <= host_free_) return std::nullopt;
        return Shortage{needed, host_free_, std::nullopt, false};
    }

    // Moves layers from the fullest device to the emptiest for as long as that helps.
    [[nodiscard]] Arrangement balanced(const Layout& layout) const {
        Arrangement best = arranger_.arrange_devices(layout);
        while (layout.layer_counts.size() > 1) {
            const auto [from, to] = fullest_and_emptiest(best);
            Layout next = best.layout;
            if (next.layer_counts[from] == 1) break;
            --next.layer_counts[from];
            ++next.layer_counts[to];
            Arrangement moved = arranger_.arrange_devices(next);
            if (fullness(moved, fullest(moved)) >= fullness(best, from)) break;
            best = std::move(moved);
        }
        return best;
    }

    // A large batch needs room for its logits and serves only many chats, so it is given up first.
    Arrangement stay_resident() {
        base_.widest = preferred_;
        if (Arrangement roomy = balanced(base_); !shortage_of(roomy)) return roomy;
        base_.has_large_batch = false;
        for (base_.widest = preferred_;; base_.widest /= 2) {
            Arrangement arrangement = balanced(base_);
            base_.layer_counts = arrangement.layout.layer_counts;
            if (!shortage_of(arrangement) || base_.widest <= SI_RUN_ROWS) return arrangement;
        }
    }

    // Hosts `count` of a device's layers: routed ones before dense ones, and later before earlier.
    void host(Layout& layout, size_t device, uint32_t count) const {
        const auto [begin, end] = layout.layers_of(device);
        std::vector<uint32_t> order(end - begin);
        std::iota(order.rbegin(), order.rend(), begin);
        std::ranges::stable_partition(order, [&](uint32_t layer) {
            return find_body<RoutedFeedForward>(arranger_.model().layers[layer]) != nullptr;
        });
        for (uint32_t i = 0; i < order.size(); ++i) layout.hosted[order[i]] = i < count;
    }

    [[nodiscard]] Layout all_hosted(uint32_t widest, uint32_t cpu_layers = 0) const {
        Layout layout = base_;
        layout.widest = widest;
        layout.layer_counts[0] -= cpu_layers;
        std::fill_n(layout.hosted.begin(), layers_ - cpu_layers, true);
        return layout;
    }

    [[nodiscard]] Arrangement host_fewest(Layout layout) const {
        for (size_t device = 0; device < devices_.size(); ++device) {
            const uint32_t count = least(0, layout.layer_counts[device], [&](uint32_t tried) {
                host(layout, device, tried);
                return fits_on(arranger_.arrange_devices(layout), device);
            });
            host(layout, device, count);
        }
        return arranger_.arrange_devices(layout);
    }

    // Streaming costs the same for a pass of any length, so wide passes are worth a part of the
    // memory that could hold more experts.
    [[nodiscard]] std::optional<Arrangement> stream(const Arrangement& narrow) const {
        for (uint32_t widest = preferred_; widest > short_pass_rows(); widest /= 2) {
            Layout layout = all_hosted(widest);
            layout.streams = true;
            const Arrangement wide = arranger_.arrange_devices(layout);
            const uint64_t extra = wide.bytes_on(0, 0) - narrow.bytes_on(0, 0);
            if (fits(wide) && extra <= limit(0, wide) / 2) return host_fewest(layout);
        }
        return std::nullopt;
    }

    [[nodiscard]] Arrangement offload() const {
        const Arrangement narrow = arranger_.arrange_devices(all_hosted(SI_RUN_ROWS));
        if (std::optional<Arrangement> streaming = stream(narrow)) return std::move(*streaming);
        const uint32_t most_layers = devices_.size() == 1 ? layers_ : 0;
        for (uint32_t widest = std::min(preferred_, short_pass_rows());; widest /= 2) {
            const auto with_layers = [&](uint32_t count) {
                return arranger_.arrange_devices(all_hosted(widest, count));
            };
            if (Arrangement leanest = with_layers(most_layers); !fits(leanest)) {
                if (widest <= SI_RUN_ROWS) return leanest;
                continue;
            }
            const uint32_t count =
                least(0, most_layers, [&](uint32_t tried) { return fits(with_layers(tried)); });
            return host_fewest(all_hosted(widest, count));
        }
    }

    const Arranger& arranger_;
    const Settings& settings_;
    const std::vector<Device>& devices_;
    uint32_t layers_, preferred_;
    uint64_t host_free_;
    Layout base_;  // with nothing on the CPU
};

}  // namespace

Found find_layout(const Arranger& arranger, const Settings& settings, uint32_t tokens,
                  uint32_t most_tokens) {
    return Search(arranger, settings, tokens).run(most_tokens);
}

uint32_t longest_context(const Arranger& arranger, const Settings& settings, uint32_t tokens) {
    Settings quiet = settings;
    quiet.log = Settings().log;
    const auto is_too_long = [&](uint32_t tried) {
        return find_layout(arranger, quiet, tried).shortage.has_value();
    };
    return is_too_long(1) ? 0 : least(2, tokens, is_too_long) - 1;
}

}  // namespace sparkinfer
