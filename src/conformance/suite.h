// What the files of cases share.
#pragma once

#include "conformance/compare.h"

namespace sparkinfer::conformance {

using Script = std::function<void(Runner&)>;

class Suite {
public:
    Suite(const Target& under_test, Filter filter, const std::function<void(const Result&)>& report)
        : target(under_test),
          traits(target.backend->traits),
          filter_(std::move(filter)),
          report_(report) {}

    // Runs the case if the filter takes it. `body` returns its detail, or throws to fail.
    void check(const std::string& name, const std::function<std::string()>& body);

    [[nodiscard]] Trace play(const Network& network, const Script& script) const;
    [[nodiscard]] static Trace play_reference(const Network& network, const Script& script);
    [[nodiscard]] std::string expect_reference(const Network& network, const Script& script,
                                               Tolerance tolerance) const;
    // Rows have the same bits in a pass of 16 as in every narrower one.
    [[nodiscard]] std::string expect_equal_widths(const Network& network) const;
    // The same for rows that cross position 256, where any backend's fixed splits are likely to
    // meet.
    [[nodiscard]] std::string expect_equal_deep_widths(const Network& network) const;
    // The cases NAME/narrow and NAME/wide, against the reference. A wide plan that takes F16 inputs
    // is allowed kF16Operands.
    void check_both_plans(const std::string& name, const Recipe& recipe, Tolerance tolerance,
                          const std::vector<uint32_t>& wide_rows = {37});
    // The case NAME/widths.
    void check_widths(const std::string& name, const Recipe& recipe);
    // NAME/fold: the producer's packed output gives the bits of its floats and a quantise op.
    void check_fold(const std::string& name,
                    const std::function<void(Sketch&, bool folded)>& recipe);

    // NAME/fused: the fusions that the backend takes change no bit.
    void check_fusions(const std::string& name, const Recipe& recipe);

    [[nodiscard]] Tolerance for_wide(Tolerance tolerance) const;

    // The test emulator would take many minutes over a case of full size.
    [[nodiscard]] bool is_emulated() const;

    const Target target;
    const si_traits traits;
    Totals totals;

private:
    Filter filter_;
    const std::function<void(const Result&)>& report_;
};

void check_rowwise(Suite& suite);
void check_matmul(Suite& suite);
void check_many_rows(Suite& suite);
void check_range(Suite& suite);
void check_experts(Suite& suite);
void check_attention(Suite& suite);
void check_delta_rule(Suite& suite);
void check_activation(Suite& suite);
void check_mix(Suite& suite);
void check_prepared_experts(Suite& suite);
void check_window(Suite& suite);
void check_latent_attention(Suite& suite);
void check_drafting(Suite& suite);
void check_exchange(Suite& suite);
void check_state(Suite& suite);
void check_sampling(Suite& suite);
void check_steering(Suite& suite);

}  // namespace sparkinfer::conformance
