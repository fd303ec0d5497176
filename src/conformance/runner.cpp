#include "conformance/runner.h"

#include <algorithm>
#include <limits>

#include "plan/passes.h"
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

Runner::Runner(const Target& target, const Network& network) : network_(network) {
    for (const Weight& weight : network.weights) weights_.push_back(weight.shape);
    for (const uint32_t plan : {kNarrowPlan, kWidePlan}) {
        fused_[plan] = network.plans[plan].built();
        if (network.is_fused)
            run_fusions(fused_[plan], {weights_, target.backend->traits, network.paths});
        plans_[plan] = view_of(fused_[plan]);
    }
    const si_model_desc desc = {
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
    model_ = std::make_unique<exec::Executor>(
        exec::Setup{.table = target.backend, .desc = desc, .peer = network.plans[0].peer});
    for (uint32_t i = 0; i < desc.weight_count; ++i) {
        std::vector<std::byte> copy(kMisalignment + network.weights[i].data.size());
        std::ranges::copy(network.weights[i].data, &copy[kMisalignment]);
        const bool lasting = i % 2 == 0 || weights_[i].role == SI_WEIGHT_STREAMED;
        model_->load_weight(i, &copy[kMisalignment], lasting);
        if (!lasting) std::ranges::fill(copy, std::byte{0xff});
        loaded_.push_back(std::move(copy));
    }
}

std::set<std::string> Runner::kernels(uint32_t plan, uint32_t rows) const {
    std::set<std::string> names;
    const si_stage_callback note = [](void* user, const si_stage* stage) {
        static_cast<std::set<std::string>*>(user)->insert(stage->kernel);
    };
    model_->list_stages(plan, rows, note, &names);
    return names;
}

Runner::Slot& Runner::slot(uint32_t sequence) {
    if (!sequences_.contains(sequence))
        sequences_.emplace(sequence, Slot{model_->create_sequence()});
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
        model_->write_value(plan, port.value, rows.size(), data.data());
    }
}

void Runner::record_ports(uint32_t plan, const std::vector<RowSource>& rows) {
    for (const Port& port : network_.plans[plan].ports()) {
        if (port.fill) continue;
        const size_t width = network_.plans[plan].width(port.value);
        std::vector<float> data(rows.size() * width, kPoison);
        model_->read_value(plan, port.value, rows.size(), data.data());
        for (size_t row = 0; row < rows.size(); ++row) {
            const float* first = &data[row * width];
            if (!rows[row].decoy) trace_[port.name][rows[row].place].assign(first, first + width);
        }
    }
}

void Runner::run(exec::Pass request, const PassOptions& options) {
    std::vector<const uint32_t*> masks(request.outputs.size());
    std::vector outputs(request.outputs.begin(), request.outputs.end());
    request.outputs = outputs;
    for (const auto& [output, mask] : options.masks) {
        outputs.at(output).is_steered = true;
        if (!mask.empty()) masks[output] = mask.data();
    }
    request.options.in_parts = options.between_parts != nullptr;
    model_->run(request);
    for (uint32_t part = 0; options.between_parts; ++part) {
        if (!options.between_parts()) return;
        if (model_->advance(part % 2 != 0)) break;
    }
    if (!options.masks.empty()) model_->steer(masks);
    model_->wait();
}

Samples Runner::pass(uint32_t plan, const std::vector<Chunk>& chunks,
                     const std::vector<exec::Output>& outputs, const PassOptions& options) {
    std::vector<RowSource> sources;
    std::vector<exec::Row> rows;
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
    const exec::Pass request{plan,
                             rows,
                             outputs,
                             samples.tokens.data(),
                             samples.logits.data(),
                             {.top_count = options.top_count.value_or(0),
                              .logprobs = options.top_count ? samples.logprobs.data() : nullptr}};
    write_ports(plan, sources);
    run(request, options);
    record_ports(plan, sources);
    for (size_t i = 0; i < outputs.size(); ++i) {
        const RowSource& source = sources[outputs[i].row];
        const float* first = &samples.logits[i * vocabulary];
        if (!source.decoy) trace_["logits"][source.place].assign(first, first + vocabulary);
    }
    for (const Chunk& chunk : chunks) {
        sequence(chunk.sequence)->commit(std::min(chunk.keep, chunk.rows));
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
    slot(sequence).handle->set_bias(bias);
    slot(sequence).bias = std::move(bias);
}

std::vector<std::byte> Runner::export_state(uint32_t sequence, exec::StateParts parts) {
    std::vector<std::byte> state(model_->image_bytes(parts, length(sequence)));
    slot(sequence).handle->export_state(parts, state);
    return state;
}

void Runner::import_state(uint32_t sequence, exec::StateParts parts, uint32_t length,
                          const std::vector<std::byte>& state) {
    slot(sequence).handle->import_state(parts, length, state);
}

IdleModel::IdleModel(const Target& target)
    : network(target.backend->traits,
              [](Sketch& plan) { plan.show("idle", plan.input("input", 32), SI_TYPE_F32); }),
      runner(target, network) {}

}  // namespace sparkinfer::conformance
