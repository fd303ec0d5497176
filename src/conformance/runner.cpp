#include "conformance/runner.h"

#include <algorithm>
#include <limits>

#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

constexpr float kPoison = std::numeric_limits<float>::quiet_NaN();
constexpr int32_t kPoisonToken = -99;
// Weights are promised an even address and no more.
constexpr size_t kMisalignment = 2;

Random row_random(std::string_view name, Place place, bool decoy) {
    return Random(name, (uint64_t{place.sequence} << 33) + (uint64_t{place.position} << 1) +
                            static_cast<uint64_t>(decoy));
}

}  // namespace

Runner::Runner(const Target& target, const Network& network)
    : backend_(*target.backend),
      network_(network),
      plans_{network.plans[kNarrowPlan].view(), network.plans[kWidePlan].view()},
      model_(nullptr, backend_.destroy_model) {
    for (const Weight& weight : network.weights) weights_.push_back(weight.shape);
    desc_ = {
        .device = target.device,
        .threads = target.threads,
        .kernels = target.kernels,
        .kv_type = network.kv_type,
        .paths = network.paths,
        .capacity = network.capacity,
        .weight_count = static_cast<uint32_t>(weights_.size()),
        .plan_count = static_cast<uint32_t>(plans_.size()),
        .weights = weights_.data(),
        .plans = plans_.data(),
        .companion = {},
        .cache_directory = target.cache_directory,
    };
    si_model* model = nullptr;
    call_backend(backend_.create_model, &desc_, &model);
    model_.reset(model);
    for (uint32_t i = 0; i < desc_.weight_count; ++i) {
        std::vector<std::byte> copy(kMisalignment + network.weights[i].data.size());
        std::ranges::copy(network.weights[i].data, &copy[kMisalignment]);
        const bool lasting = i % 2 == 0 || weights_[i].role == SI_WEIGHT_STREAMED;
        call_backend(backend_.load_weight, model, i, &copy[kMisalignment], lasting);
        if (!lasting) std::ranges::fill(copy, std::byte{0xff});
        loaded_.push_back(std::move(copy));
    }
}

std::set<std::string> Runner::kernels(uint32_t plan, uint32_t rows) const {
    std::set<std::string> names;
    const si_stage_callback note = [](void* user, const si_stage* stage) {
        static_cast<std::set<std::string>*>(user)->insert(stage->kernel);
    };
    call_backend(backend_.list_stages, model(), plan, rows, note, &names);
    return names;
}

Runner::Slot& Runner::slot(uint32_t sequence) {
    if (!sequences_.contains(sequence)) {
        si_sequence* handle = nullptr;
        call_backend(backend_.create_sequence, model(), &handle);
        sequences_.emplace(sequence, Slot{{handle, backend_.destroy_sequence}});
    }
    return sequences_.at(sequence);
}

int32_t Runner::token_at(Place place, bool decoy) const {
    return static_cast<int32_t>(row_random("token", place, decoy).below(network_.token_range));
}

void Runner::write_ports(uint32_t plan, const std::vector<RowSource>& rows) {
    for (const Port& port : network_.plans[plan].ports()) {
        const size_t width = network_.plans[plan].width(port.value);
        std::vector<float> data(rows.size() * width, kPoison);
        for (size_t row = 0; port.fill && row < rows.size(); ++row) {
            Random random = row_random(port.name, rows[row].place, rows[row].decoy);
            port.fill(random, std::span(data).subspan(row * width, width));
        }
        call_backend(backend_.write_value, model(), plan, port.value, rows.size(), data.data());
    }
}

void Runner::record_ports(uint32_t plan, const std::vector<RowSource>& rows) {
    for (const Port& port : network_.plans[plan].ports()) {
        if (port.fill) continue;
        const size_t width = network_.plans[plan].width(port.value);
        std::vector<float> data(rows.size() * width, kPoison);
        call_backend(backend_.read_value, model(), plan, port.value, rows.size(), data.data());
        for (size_t row = 0; row < rows.size(); ++row) {
            const float* first = &data[row * width];
            if (!rows[row].decoy) trace_[port.name][rows[row].place].assign(first, first + width);
        }
    }
}

void Runner::run(si_pass request, const PassOptions& options) {
    std::vector<const uint32_t*> masks(request.output_count);
    for (const auto& [output, mask] : options.masks) {
        request.options.steered |= 1U << output;
        if (!mask.empty()) masks[output] = mask.data();
    }
    request.options.in_parts = options.between_parts ? 1 : 0;
    call_backend(backend_.run, model(), &request);
    for (uint32_t part = 0, finished = 0; options.between_parts && finished == 0; ++part) {
        if (!options.between_parts()) return;
        call_backend(backend_.advance, model(), part % 2, &finished);
    }
    if (!options.masks.empty()) call_backend(backend_.steer, model(), masks.data());
    call_backend(backend_.wait, model());
}

Samples Runner::pass(uint32_t plan, const std::vector<Chunk>& chunks,
                     const std::vector<si_output>& outputs, const PassOptions& options) {
    std::vector<RowSource> sources;
    std::vector<si_row> rows;
    for (const Chunk& chunk : chunks) {
        for (uint32_t i = 0; i < chunk.rows; ++i) {
            const Place place{chunk.sequence, length(chunk.sequence) + i};
            const bool decoy = chunk.decoy || i >= chunk.keep;
            sources.push_back({place, decoy});
            rows.push_back({sequence(chunk.sequence), place.position, token_at(place, decoy)});
        }
    }
    const si_op& last = plans_[plan].ops[plans_[plan].op_count - 1];
    const size_t vocabulary = outputs.empty() ? 0 : network_.plans[plan].width(last.sample.logits);
    Samples samples{std::vector(outputs.size(), kPoisonToken),
                    std::vector(outputs.size() * vocabulary, kPoison),
                    std::vector(outputs.size(), si_logprobs{kPoison, {}, {}})};
    const si_pass request{plan,
                          static_cast<uint32_t>(rows.size()),
                          static_cast<uint32_t>(outputs.size()),
                          rows.data(),
                          outputs.data(),
                          samples.tokens.data(),
                          samples.logits.data(),
                          {0, 0, options.top_count.value_or(0),
                           options.top_count ? samples.logprobs.data() : nullptr, nullptr, 0, 0}};
    write_ports(plan, sources);
    run(request, options);
    record_ports(plan, sources);
    for (size_t i = 0; i < outputs.size(); ++i) {
        const RowSource& source = sources[outputs[i].row];
        const float* first = &samples.logits[i * vocabulary];
        if (!source.decoy) trace_["logits"][source.place].assign(first, first + vocabulary);
    }
    for (const Chunk& chunk : chunks) {
        const uint32_t kept = std::min(chunk.keep, chunk.rows);
        call_backend(backend_.commit, sequence(chunk.sequence), kept);
        slot(chunk.sequence).length += kept;
    }
    return samples;
}

void Runner::narrow(const std::vector<uint32_t>& widths) {
    for (const uint32_t width : widths) pass(kNarrowPlan, {{width}});
}

void Runner::wide(uint32_t rows, uint32_t sequence) {
    while (rows > 0) {
        const uint32_t width = std::min(rows, plans_[kWidePlan].max_rows);
        pass(kWidePlan, {{width, kAllRows, sequence}});
        rows -= width;
    }
}

void Runner::set_bias(uint32_t sequence, std::vector<float> bias) {
    call_backend(backend_.set_bias, slot(sequence).handle.get(),
                 bias.empty() ? nullptr : bias.data());
    slot(sequence).bias = std::move(bias);
}

void Runner::rewind(uint32_t sequence, uint32_t length) {
    call_backend(backend_.rewind, slot(sequence).handle.get(), length);
    slot(sequence).length = length;
}

std::vector<std::byte> Runner::export_state(uint32_t sequence, uint32_t parts) {
    std::vector<std::byte> state(backend_.state_bytes(model(), parts, length(sequence)));
    call_backend(backend_.export_state, slot(sequence).handle.get(), parts, state.data());
    return state;
}

void Runner::import_state(uint32_t sequence, uint32_t parts, uint32_t length,
                          const std::vector<std::byte>& state) {
    call_backend(backend_.import_state, slot(sequence).handle.get(), parts, length, state.data());
    slot(sequence).length = length;
}

}  // namespace sparkinfer::conformance
