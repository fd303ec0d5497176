// What the runtime asks of a model that is ready to run: passes over sequences of tokens.
//
// A pass only *stages* its rows. The caller then commits as many of each sequence's rows as it
// wants to keep, which is how both cancelling and speculation work. Executor does this on one
// device, and src/split on several. The calls on a model, its companion and their sequences come
// one at a time, from any thread, and failures are thrown as Error.
#pragma once

#include <memory>
#include <span>

#include "common/state_spec.h"

namespace sparkinfer::exec {

class Model;
class Sequence;

// A sequence's rows in a pass are adjacent, and their positions count up from its length.
struct Row {
    Sequence* sequence;
    uint32_t position;
    int32_t token;
};

// A row whose logits are wanted. A pass lists these by ascending row.
struct Output {
    uint32_t row;
    si_sampler sampler;
    bool is_steered = false;  // it waits for a mask, which steer gives
};

// A pass that is steered, or has `logprobs`, takes only the outputs that its head takes at a time.
struct PassOptions {
    bool in_parts = false;   // of a wide pass: run only stages it, and advance does the work
    uint32_t top_count = 0;  // tokens to rank, if the vocabulary has as many
    si_logprobs* logprobs = nullptr;  // a result, for each output
    int32_t* row_tokens = nullptr;    // a narrow pass's result: the token that each row had
    // A detached pass is never collected, and has no other option and no results for the host.
    // Output i's token goes to register first_register + i, which later rows can name.
    bool detached = false;
    uint32_t first_register = 0;
};

// The rows and outputs are copied by run. The results are complete once the pass is collected.
struct Pass {
    uint32_t plan;
    std::span<const Row> rows;
    std::span<const Output> outputs = {};
    int32_t* tokens = nullptr;  // one for each output
    float* logits = nullptr;    // a row for each output, before bias and penalties
    PassOptions options = {};
};

// Rows from `row` on: of the sequence's stash, where they wrap around, or else of the model's
// exposed value. With neither they are zeros.
struct Place {
    Sequence* sequence = nullptr;
    Model* model = nullptr;
    uint32_t plan = 0, value = 0, row = 0;
};

// The parts of a sequence's state, as bits. state_image.h has their layout on the host.
enum StateParts : uint32_t {
    kCheckpointState = 1,  // what later tokens overwrite: recurrent state and sliding windows
    kWholeState = 3        // also the tokens, and the caches that forget nothing
};

// A sliding window keeps this many tokens more than it needs, so that it can be cut back by as
// many.
constexpr uint32_t kWindowMargin = 256;

// This base class keeps the rules that depend on lengths alone.
class Sequence {
public:
    virtual ~Sequence() = default;
    Sequence(const Sequence&) = delete;
    Sequence& operator=(const Sequence&) = delete;

    [[nodiscard]] uint32_t length() const { return length_; }
    [[nodiscard]] bool can_rewind_to(uint32_t length) const;

    // Copies what to add to each logit of later outputs: a finite value, or minus infinity. An
    // empty one adds nothing. It is no part of the state.
    virtual void set_bias(std::span<const float> bias) = 0;
    // Keeps the first `rows` staged rows and drops the rest, so 0 aborts. It follows each run, and
    // may come before the wait. Of a wide pass it keeps all rows or none.
    void commit(uint32_t rows);

    // The rest need a sequence with nothing staged.

    // Takes the memory that a pass of so many rows needs, which run would otherwise do. If there is
    // none it fails with SI_OUT_OF_MEMORY, and the sequence is as good as before.
    virtual void reserve(uint32_t rows) = 0;
    // Gives back the memory that only passes need. An empty sequence also forgets its bias.
    virtual void rest() = 0;
    void rewind(uint32_t length);
    // Takes on the state of another sequence of the model. Their memory is copied only when one of
    // them writes to it.
    void share(Sequence& source);
    // Equal committed rows give equal bytes, however they were cut into narrow passes.
    virtual void export_state(StateParts parts, std::span<std::byte> image) = 0;
    // Takes what was exported at `length`, which becomes the sequence's. For a checkpoint, the
    // sequence must still hold those tokens. After a failure it may be tried again, or rewound to
    // 0.
    void import_state(StateParts parts, uint32_t length, std::span<const std::byte> image);

protected:
    explicit Sequence(const Model& model) : model_(model) {}

    // The shortest length, other than 0, that sliding windows can still go back to.
    [[nodiscard]] uint32_t window_floor() const { return window_floor_; }

private:
    // These come before the length changes.
    virtual void keep_staged(uint32_t rows) = 0;
    virtual void cut_to(uint32_t length) = 0;
    virtual void take_state_of(Sequence& source) = 0;
    virtual void take_image(StateParts parts, uint32_t length,
                            std::span<const std::byte> image) = 0;

    const Model& model_;
    uint32_t length_ = 0, window_floor_ = 0;
};

class Model {
public:
    virtual ~Model() = default;
    Model(const Model&) = delete;
    Model& operator=(const Model&) = delete;

    // Any thread may ask these.
    [[nodiscard]] uint32_t max_rows() const { return max_rows_; }      // of one sequence in a pass
    [[nodiscard]] uint32_t batch_rows() const { return batch_rows_; }  // of a narrow pass
    [[nodiscard]] uint32_t capacity() const { return capacity_; }      // of one sequence
    [[nodiscard]] uint32_t vocabulary_size() const { return vocabulary_size_; }
    // Whether run returns before the pass is done, so that queueing a second one pays.
    [[nodiscard]] bool is_asynchronous() const { return is_asynchronous_; }
    // Whether sequences can share a wide pass without changing each other's bits.
    [[nodiscard]] virtual bool has_independent_rows() const { return false; }
    [[nodiscard]] const StateShape& shape() const { return shape_; }
    [[nodiscard]] bool has_recurrence() const { return has_recurrence_; }
    [[nodiscard]] uint32_t shortest_window() const { return shortest_window_; }  // or 0
    // Whether a sequence may need a checkpoint to go back to an earlier length.
    [[nodiscard]] bool needs_checkpoints() const {
        return has_recurrence_ || shortest_window_ != 0;
    }
    // A checkpoint has one size at every length.
    [[nodiscard]] uint64_t image_bytes(StateParts parts, size_t length) const;

    // `data` is the whole weight in its file layout, at any even address. If it is `lasting`, it
    // outlives the model and may be used in place. Each weight is loaded once, before the first
    // pass.
    virtual void load_weight(uint32_t index, const void* data, bool lasting) = 0;
    // Null if a path that is on is active, and otherwise why it declines.
    [[nodiscard]] virtual const char* path_declined(uint64_t path) const = 0;
    // Null, or why slower kernels serve in place of those asked for.
    [[nodiscard]] virtual const char* kernel_notice() const = 0;
    virtual void list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback,
                             void* user) = 0;

    // The size of the pages and recurrent state that its sequences hold now.
    [[nodiscard]] virtual uint64_t state_bytes() const = 0;

    // It must be destroyed before the model.
    virtual std::unique_ptr<Sequence> create_sequence() = 0;

    // Queues a pass. At most two may be waiting to be collected; detached ones do not count.
    virtual void run(const Pass& pass) = 0;
    // Does the next op of the pass in parts, and says whether the pass is now queued as run would
    // have queued it. With `drain` it returns only once the device is idle. Between parts, narrow
    // passes may run and other sequences may be used. Committing 0 rows of any of its sequences
    // drops the pass, and the others can then keep no rows either.
    virtual bool advance(bool drain) = 0;
    // A steered pass stops at its logits, and until this call the model takes only commits and
    // waits for earlier passes. `masks` has an entry for each output, which is null unless that is
    // steered. Null allows every token, and otherwise bit t % 32 of word t / 32 allows token t.
    virtual void steer(std::span<const uint32_t* const> masks) = 0;
    // Collects the oldest pass.
    virtual void wait() = 0;
    // Samples an output of the last pass again, under a mask, and waits for its results. That pass
    // is narrow, unsteered and collected, and none of its rows is committed yet. Its sequences'
    // next rows may not be SI_TOKEN_SAMPLED.
    virtual void resample(uint32_t output, const uint32_t* mask) = 0;
    // Like run and wait together, and reports each stage's time. Nothing else may be queued.
    virtual void profile(const Pass& pass, si_stage_callback callback, void* user) = 0;
    // Queues a copy between two places of one width, which belong to the model or its companions.
    virtual void copy_rows(const Place& from, const Place& to, uint32_t rows) = 0;

protected:
    Model(const si_model_desc& desc, StateShape shape, bool is_asynchronous);

private:
    StateShape shape_;
    uint32_t max_rows_, batch_rows_, capacity_, vocabulary_size_, shortest_window_ = 0;
    bool is_asynchronous_, has_recurrence_ = false;
};

}  // namespace sparkinfer::exec
