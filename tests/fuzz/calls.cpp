// The target for sequences of API calls, on a model and two chats and contexts, any of them freed.
#include <array>
#include <bit>
#include <vector>

#include "fuzz/harness.h"

namespace fuzz {
namespace {

using Context = std::unique_ptr<sparkinfer_context, decltype(&sparkinfer_context_free)>;

constexpr int kMostCalls = 24;
constexpr uint64_t kMostLogits = 2048;

class Application {
public:
    explicit Application(Input& input) : input_(input) {}

    void load_model() {
        sparkinfer_config config = small_config();
        const uint8_t choices = input_.byte();
        config.context_length = 48 - input_.byte() % 48;
        config.threads = 1 + (choices & 1);
        config.kv_type = choices >> 1 & 1;
        config.draft = choices >> 2 & 3;
        if (config.draft == SPARKINFER_DRAFT_MODEL) config.draft_path = sound_model_path().c_str();
        config.draft_width = input_.byte() % 18;
        config.disable_paths = choices >> 4 & 3;
        if ((choices >> 6 & 1) != 0) config.file_access = SPARKINFER_FILE_ACCESS_MAP;
        if (choices >= 128) config.checkpoint_budget = 1;
        model_ = load(sound_model_path(), config);
    }

    void call() {
        const uint8_t choice = input_.byte();
        if (choice % 16 < 11) return call_chat(choice % 16, choice >> 7);
        call_context(choice % 16, contexts_.at(choice >> 7));
    }

    [[nodiscard]] bool has_replied() const { return has_replied_; }

private:
    // Mostly of the vocabulary, and often repeated.
    std::vector<int32_t> tokens() {
        std::vector<int32_t> chosen(input_.byte() % 24);
        for (int32_t& token : chosen) {
            token = input_.byte();
            if (token == 255) token = static_cast<int32_t>(input_.word());
        }
        return chosen;
    }

    sparkinfer_sampling sampling() {
        sparkinfer_sampling chosen = *short_request().sampling;
        const uint8_t changed = input_.byte();
        const std::array fields = {&chosen.temperature,
                                   &chosen.top_p,
                                   &chosen.min_p,
                                   &chosen.repetition_penalty,
                                   &chosen.presence_penalty,
                                   &chosen.frequency_penalty};
        for (size_t i = 0; i < fields.size(); ++i) {
            if ((changed >> i & 1) != 0) *fields[i] = std::bit_cast<float>(input_.word());
        }
        if ((changed & 64) != 0) chosen.penalty_window = chosen.top_k = input_.word();
        if (changed < 128) return chosen;
        biased_ = tokens();
        biases_.assign(biased_.size(), std::bit_cast<float>(input_.word()));
        chosen.bias_tokens = biased_.data();
        chosen.bias_values = biases_.data();
        chosen.bias_count = biased_.size();
        return chosen;
    }

    void send(sparkinfer_chat* chat) {
        sparkinfer_request request = short_request();
        const sparkinfer_sampling chosen = sampling();
        const uint8_t choices = input_.byte();
        request.sampling = &chosen;
        request.flags = input_.byte() % 17;
        request.max_tokens = input_.byte() % 12;
        request.think_budget = choices >> 6;
        request.top_logprobs = input_.byte() % 22;
        request.chat_template =
            "{{ tools[0].name if tools }}{% for m in messages %}{{ m.content }}.{% endfor %}"
            "{% if add_generation_prompt %}>{% endif %}";
        const std::vector<int32_t> raw = tokens();
        const std::string text = input_.text(), stop = input_.text();
        std::string history(1024, '\0');
        uint64_t length = 0;
        if (choices % 4 == 0) {
            request.raw_tokens = raw.data();
            request.raw_token_count = raw.size();
        } else if (choices % 4 == 1) {
            request.raw_text = text.c_str();
        } else {
            succeeds(sparkinfer_chat_messages, chat, history.data(), history.size(), &length);
            history = (choices % 4 == 2 && length > 2 ? history.substr(0, length - 1) + ',' : "[") +
                      R"({"role": "user", "content": ")" + text + "\"}]";
            request.messages_json = history.c_str();
        }
        const char* stops[] = {stop.c_str()};
        request.stops = stops;
        request.stop_count = choices >> 2 & 1;
        if ((choices & 8) != 0)
            request.schema_json = R"({"type": "array", "items": {"type": "integer"}})";
        if ((choices & 16) != 0) request.tools_json = R"([{"name": "wait"}])";
        if ((choices & 32) == 0) {
            has_replied_ |= ask(chat, request);
        } else {
            succeeds(sparkinfer_chat_send, chat, &request);
        }
    }

    void call_chat(int action, size_t slot) {
        sparkinfer_chat* chat = chats_.at(slot).get();
        sparkinfer_chat* fork = nullptr;
        const std::string path = scratch_path("saved.chat");
        sparkinfer_event event{};
        event.size = sizeof event;
        switch (action) {
            case 0: chats_.at(slot) = open_chat(model_.get()); break;
            case 1:
            case 2: send(chat); break;
            case 3: succeeds(sparkinfer_chat_next, chat, input_.byte() % 3 - 1, &event); break;
            case 4: sparkinfer_chat_cancel(chat); break;
            case 5: sparkinfer_chat_stop(chat); break;
            case 6:
                succeeds(sparkinfer_chat_fork, chat, &fork);
                chats_.at(1 - slot).reset(fork);
                break;
            case 7: has_saved_ |= succeeds(sparkinfer_chat_save, chat, path.c_str(), kNul); break;
            case 8:
                succeeds(sparkinfer_chat_load, chat, has_saved_ ? path.c_str() : "", kNul);
                break;
            case 9: chats_.at(slot).reset(); break;
            default: slot == 0 ? model_.reset() : load_model();
        }
    }

    void call_context(int action, Context& context) {
        sparkinfer_context* created = nullptr;
        if (action == 11) {
            succeeds(sparkinfer_context_create, model_.get(), &created);
            return context.reset(created);
        }
        const std::vector<int32_t> given = tokens();
        if (action == 12) {
            std::vector<float> logits(kMostLogits);
            succeeds(sparkinfer_context_eval, context.get(), given.data(), given.size(),
                     input_.byte() % 24, logits.data(), logits.size());
        } else if (action == 13) {
            const sparkinfer_sampling chosen = sampling();
            std::vector<int32_t> generated(input_.byte() % 12);
            succeeds(sparkinfer_context_generate, context.get(), given.data(), given.size(),
                     &chosen, generated.data(), generated.size());
        } else if (action == 14) {
            succeeds(
                sparkinfer_context_profile, context.get(), given.data(), given.size(),
                +[](void*, const sparkinfer_stage*) {}, nullptr);
        } else {
            sparkinfer_context_cancel(context.get());
            succeeds(sparkinfer_context_reset, context.get());
        }
    }

    Input& input_;
    Model model_{nullptr, sparkinfer_model_free};
    std::array<Chat, 2> chats_{{{nullptr, sparkinfer_chat_free}, {nullptr, sparkinfer_chat_free}}};
    std::array<Context, 2> contexts_{
        {{nullptr, sparkinfer_context_free}, {nullptr, sparkinfer_context_free}}};
    std::vector<int32_t> biased_;
    std::vector<float> biases_;
    bool has_replied_ = false, has_saved_ = false;
};

}  // namespace

bool calls(Input input) {
    Application application(input);
    application.load_model();
    for (int i = 0; i < kMostCalls && !input.is_spent(); ++i) application.call();
    return application.has_replied();
}

}  // namespace fuzz
