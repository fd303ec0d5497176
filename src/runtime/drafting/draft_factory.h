// An engine's drafter: its companion model on the device, and a Drafter for each sequence.
#pragma once

#include <memory>

#include "runtime/drafting/tap_drafter.h"
#include "runtime/placement/assembly.h"

namespace sparkinfer {

class DraftFactory {
public:
    // The arguments must outlive this, and this its drafters.
    DraftFactory(DraftKind kind, const DraftWeights& weights, const Placement& placement,
                 const Assembly& models, const Reclaimer& reclaimer);

    // "none", "ngram", "model", "mtp", "dflash" or "dspark"
    [[nodiscard]] std::string name() const;
    // Null if the drafter has no weights.
    [[nodiscard]] exec::Model* model() const { return home_ ? &home_->model : nullptr; }
    [[nodiscard]] SequenceHome* home() const { return home_.get(); }
    // Null unless it reads the target's taps.
    [[nodiscard]] const DrafterDescription* tapping() const { return tapping_; }
    // How many of the target's tokens the drafter can guess among.
    [[nodiscard]] uint32_t vocabulary_size() const;
    [[nodiscard]] std::unique_ptr<Drafter> make_drafter() const;

private:
    DraftKind kind_;
    const DrafterDescription* tapping_;
    exec::Model& target_;
    std::unique_ptr<SequenceHome> home_;
    TapWiring wiring_;
};

}  // namespace sparkinfer
