// The ops that work on each row by itself, without a product.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "blocks/blocks.h"
#include "common/plan_facts.h"
#include "common/rotation.h"
#include "cpu/scalar_maths.h"
#include "cpu/steps/step.h"
#include "platform/error.h"

namespace sparkinfer::cpu {
namespace {

class EmbedStep : public Step {
public:
    explicit EmbedStep(const Site& site)
        : Step(site), op_(site.op.embed), table_(site.desc.weights[op_.weight]) {
        if (is_rotated(table_.type) || table_.factors != nullptr) {
            fail(SI_UNSUPPORTED, table_.name, ": an embedding can have no rotation or factors");
        }
        kernel = concat("portable ", type_name(table_.type));
        reason = "every kernel set shares it";
    }

    void run(const Pass& pass) override {
        const auto token = [&](uint32_t row) { return pass.rows[row].token(); };
        for (uint32_t row = 0; row < pass.row_count; ++row) {
            if (static_cast<uint32_t>(token(row)) >= table_.rows) {
                fail(SI_INVALID_ARGUMENT, "token ", token(row), " is outside the vocabulary of ",
                     table_.rows);
            }
        }
        const Value output = pass.value(op_.output);
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t) {
            read_row(table_, pass.weights[op_.weight], token(row), output.floats(row));
        });
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t rows, uint32_t /*length*/) const override {
        return rows * row_bytes(table_.type, table_.columns);
    }

private:
    const si_embed& op_;
    const si_weight& table_;
};

class NormStep : public Step {
public:
    explicit NormStep(const Site& site)
        : Step(site),
          op_(site.op.norm),
          width_(site.plan.values[op_.input].width),
          opens_head_(&site.op == site.plan.ops + site.plan.head_begin),
          normalised_(per_worker.reserve<float>(width_)) {}

    void run(const Pass& pass) override {
        const Value input = pass.value(op_.input);
        const Value outputs[] = {pass.value(op_.output), pass.value(op_.packed)};
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t worker) {
            float* normalised = normalised_.in(pass.scratch(worker));
            normalise(pass.kernels, input.floats(opens_head_ ? pass.draws[row].row : row),
                      pass.vector(op_.weight), width_, op_.epsilon, normalised);
            for (const Value& output : outputs) {
                if (output.data == nullptr) continue;
                output.store(pass.kernels, output.at(row), 0, width_, normalised);
            }
        });
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t /*rows*/, uint32_t /*length*/) const override {
        return width_ * sizeof(float);
    }

private:
    const si_norm& op_;
    uint32_t width_;
    bool opens_head_;
    Region<float> normalised_;
};

class GroupNormStep : public Step {
public:
    explicit GroupNormStep(const Site& site)
        : Step(site),
          op_(site.op.group_norm),
          width_(site.plan.values[op_.input].width),
          shares_weight_(op_.weight == SI_NONE || site.desc.weights[op_.weight].columns != width_),
          results_(per_worker.reserve<float>(width_)) {}

    void run(const Pass& pass) override {
        const Value gate = pass.value(op_.gate), output = pass.value(op_.output);
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t worker) {
            float* results = results_.in(pass.scratch(worker));
            std::copy_n(pass.value(op_.input).floats(row), width_, results);
            if (gate.data != nullptr) pass.kernels.activate(results, gate.floats(row), width_, {});
            for (uint32_t first = 0; first < width_; first += op_.size) {
                normalise(pass.kernels, results + first,
                          pass.vector(op_.weight) + (shares_weight_ ? 0 : first), op_.size,
                          op_.epsilon, results + first);
            }
            output.store(pass.kernels, output.at(row), 0, width_, results);
        });
    }

private:
    const si_group_norm& op_;
    uint32_t width_;
    bool shares_weight_;
    Region<float> results_;
};

class PositionStep : public Step {
public:
    explicit PositionStep(const Site& site)
        : Step(site), op_(site.op.position), rotations_(per_worker.reserve<float>(op_.rope_size)) {}

    void run(const Pass& pass) override {
        const Value input = pass.value(op_.input);
        const uint32_t pairs = op_.rope_size / 2;
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t worker) {
            const uint32_t position = pass.rows[row].position,
                           periods = op_.period != 0 ? position / op_.period : 0;
            const float factor = 1 + op_.growth * std::log1p(static_cast<float>(periods));
            float* output = pass.value(op_.output).floats(row);
            for (uint32_t i = 0; i < input.width; ++i) output[i] = factor * input.floats(row)[i];
            float* rotations = rotations_.in(pass.scratch(worker));
            find_rotations(pass.vector(op_.frequencies), pairs, position, 1, rotations);
            for (uint32_t end = op_.head_size; end <= input.width; end += op_.head_size) {
                rotate(rotations, pairs, SI_ROPE_ADJACENT, output + end - op_.rope_size);
            }
        });
    }

private:
    const si_position& op_;
    Region<float> rotations_;
};

class QuantiseStep : public Step {
public:
    explicit QuantiseStep(const Site& site) : Step(site), op_(site.op.quantise) {
        if (op_.rotates == 0) return;
        if (const uint32_t width = site.plan.values[op_.input].width;
            width % rotation::kSize != 0) {
            fail(SI_UNSUPPORTED, "a value of width ", width, " cannot be rotated in blocks of 256");
        }
    }

    void run(const Pass& pass) override {
        const Value input = pass.value(op_.input);
        const Value output = pass.value(op_.output);
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t) {
            for (uint32_t slot = 0; slot < input.slots; ++slot) {
                if (op_.rotates != 0) {
                    store_rotated(pass, input.floats(row, slot), output, output.at(row, slot));
                } else {
                    output.store(pass.kernels, output.at(row, slot), 0, input.width,
                                 input.floats(row, slot));
                }
            }
        });
    }

private:
    void store_rotated(const Pass& pass, const float* input, const Value& output,
                       std::byte* vector) const {
        const float* divisors = pass.vector(op_.divisors);
        for (uint32_t first = 0; first < output.width; first += rotation::kSize) {
            float block[rotation::kSize];
            std::copy_n(input + first, rotation::kSize, block);
            if (divisors != nullptr) {
                for (uint32_t i = 0; i < rotation::kSize; ++i) block[i] /= divisors[first + i];
            }
            rotation::rotate(block);
            output.store(pass.kernels, vector, first, rotation::kSize, block);
        }
    }

    const si_quantise& op_;
};

class MixStep : public Step {
public:
    explicit MixStep(const Site& site) : Step(site), op_(site.op.mix) {}

    void run(const Pass& pass) override {
        const Value output = pass.value(op_.output);
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t) {
            const float* candidates[SI_MAX_CANDIDATES];
            float shares[SI_MAX_CANDIDATES];
            for (uint32_t c = 0; c < op_.count; ++c) {
                candidates[c] = pass.value(op_.candidates[c]).floats(row);
                shares[c] = score(pass, candidates[c], output.width);
            }
            const float total = pass.kernels.exponentiate(shares, op_.count,
                                                          pass.kernels.largest(shares, op_.count));
            float* result = output.floats(row);
            std::fill_n(result, output.width, 0.0F);
            for (uint32_t c = 0; c < op_.count; ++c) {
                const float share = shares[c] / total;
                for (uint32_t i = 0; i < output.width; ++i) result[i] += share * candidates[c][i];
            }
        });
    }

private:
    [[nodiscard]] float score(const Pass& pass, const float* candidate, uint32_t width) const {
        const double dot =
            std::inner_product(candidate, candidate + width, pass.vector(op_.scores), 0.0);
        const float mean =
            pass.kernels.sum_of_squares(candidate, width) / static_cast<float>(width);
        return static_cast<float>(dot) / std::sqrt(mean + op_.epsilon);
    }

    const si_mix& op_;
};

class JoinStep : public Step {
public:
    explicit JoinStep(const Site& site)
        : Step(site),
          op_(site.op.join),
          joined_(per_worker.reserve<float>(site.plan.values[op_.output].width)) {}

    void run(const Pass& pass) override {
        const Value output = pass.value(op_.output);
        const uint32_t width = output.width / op_.count;
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t worker) {
            float* joined = joined_.in(pass.scratch(worker));
            for (size_t i = 0; i < op_.count; ++i) {
                const si_part& part = op_.parts[i];
                const float* input = pass.value(part.input).floats(row) + part.first;
                if (const float* norm = pass.vector(part.norm)) {
                    normalise(pass.kernels, input, norm, width, op_.epsilon, joined + i * width);
                } else {
                    std::copy_n(input, width, joined + i * width);
                }
            }
            output.store(pass.kernels, output.at(row), 0, output.width, joined);
        });
    }

private:
    const si_join& op_;
    Region<float> joined_;
};

class RowOpStep : public Step {
public:
    explicit RowOpStep(const Site& site) : Step(site), op_(site.op.row) {
        kernel = portable_kernels().name;
        reason = "every kernel set shares it";
    }

    void run(const Pass& pass) override {
        constexpr uint32_t kTaskColumns = 1024;
        const Value input = pass.value(op_.input), factor = pass.value(op_.factor),
                    addend = pass.value(op_.addend), output = pass.value(op_.output);
        const uint32_t parts = divide_up(input.width, kTaskColumns);
        pass.pool.run(pass.row_count * parts, [&](uint32_t task, uint32_t) {
            const uint32_t row = task / parts, first = task % parts * kTaskColumns;
            for (uint32_t i = first; i < std::min(first + kTaskColumns, input.width); ++i) {
                float value = op_.scale * function(input.floats(row)[i]);
                if (factor.data != nullptr) value *= factor.floats(row)[i];
                if (addend.data != nullptr) value += addend.floats(row)[i];
                output.floats(row)[i] = value;
            }
        });
    }

private:
    [[nodiscard]] float function(float x) const {
        switch (op_.function) {
            case SI_FUNCTION_NONE: break;
            case SI_FUNCTION_SOFT_CAP: return op_.limit * std::tanh(x * (1 / op_.limit));
            case SI_FUNCTION_GELU: return gelu(x);
        }
        return x;
    }

    const si_row_op& op_;
};

class ExchangeStep : public Step {
public:
    explicit ExchangeStep(const Site& site) : Step(site), op_(site.op) {
        reason = "copies to or from the peer's memory";
    }

    void run(const Pass& pass) override {
        const bool sends = op_.kind == SI_OP_SEND;
        float* box = pointer_to<float>(sends ? pass.frame.outbox : pass.frame.inbox);
        for (const int32_t index : copied_values(op_)) {
            const Value value = pass.value(index);
            for (size_t row = 0; row < pass.row_count; ++row, box += value.width) {
                float* own = value.floats(row);
                std::copy_n(sends ? own : box, value.width, sends ? box : own);
            }
        }
    }

private:
    const si_op& op_;
};

}  // namespace

std::unique_ptr<Step> compile_row_op(const Site& site) {
    return std::make_unique<RowOpStep>(site);
}

std::unique_ptr<Step> compile_exchange(const Site& site) {
    return std::make_unique<ExchangeStep>(site);
}

std::unique_ptr<Step> compile_embed(const Site& site) {
    return std::make_unique<EmbedStep>(site);
}

std::unique_ptr<Step> compile_norm(const Site& site) {
    return std::make_unique<NormStep>(site);
}

std::unique_ptr<Step> compile_group_norm(const Site& site) {
    return std::make_unique<GroupNormStep>(site);
}

std::unique_ptr<Step> compile_position(const Site& site) {
    return std::make_unique<PositionStep>(site);
}

std::unique_ptr<Step> compile_quantise(const Site& site) {
    return std::make_unique<QuantiseStep>(site);
}

std::unique_ptr<Step> compile_mix(const Site& site) {
    return std::make_unique<MixStep>(site);
}

std::unique_ptr<Step> compile_join(const Site& site) {
    return std::make_unique<JoinStep>(site);
}

}  // namespace sparkinfer::cpu
