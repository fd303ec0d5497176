#include "runtime/context.h"

#include "api/boundary.h"
#include "api/inputs.h"

struct sparkinfer_context {
    sparkinfer::Context context;
    sparkinfer::SamplingDefaults sampling;
    sparkinfer::Origin origin = {};
};

using namespace sparkinfer;
using namespace sparkinfer::api;

namespace {

void report_stages(const std::vector<Stage>& stages, sparkinfer_stage_callback callback,
                   void* user) {
    for (const Stage& stage : stages) {
        const sparkinfer_stage report{.size = sizeof(sparkinfer_stage),
                                      .reserved = 0,
                                      .name = stage.name.c_str(),
                                      .name_length = stage.name.size(),
                                      .kernel = stage.kernel.c_str(),
                                      .kernel_length = stage.kernel.size(),
                                      .bytes = stage.bytes,
                                      .seconds = stage.seconds};
        callback(user, &report);
    }
}

}  // namespace

sparkinfer_status sparkinfer_context_create(sparkinfer_model* model, sparkinfer_context** context,
                                            sparkinfer_error** error) {
    return guard(error, [&] {
        require(context, "the pointer for the context") = nullptr;
        *context = new sparkinfer_context{Context(require_engine(require(model, "model").loaded)),
                                          model->loaded.sampling};
    });
}

void sparkinfer_context_free(sparkinfer_context* context) {
    free_handle(context);
}

sparkinfer_status sparkinfer_context_eval(sparkinfer_context* context, const int32_t* tokens,
                                          uint64_t count, uint64_t logit_rows, float* logits,
                                          uint64_t logits_capacity, sparkinfer_error** error) {
    return guard(error, [&] {
        require(context, "context")
            .context.eval(array_argument(tokens, count, "tokens"), logit_rows,
                          array_argument(logits, logits_capacity, "logits"));
    });
}

sparkinfer_status sparkinfer_context_generate(sparkinfer_context* context, const int32_t* tokens,
                                              uint64_t count, const sparkinfer_sampling* sampling,
                                              int32_t* generated, uint64_t generate,
                                              sparkinfer_error** error) {
    return guard(error, [&] {
        Context& target = require(context, "context").context;
        target.generate(array_argument(tokens, count, "tokens"),
                        read_sampling(sampling, context->sampling),
                        array_argument(generated, generate, "generated"),
                        read_bias(sampling, target.vocabulary_size()));
    });
}

sparkinfer_status sparkinfer_context_profile(sparkinfer_context* context, const int32_t* tokens,
                                             uint64_t count, sparkinfer_stage_callback callback,
                                             void* user, sparkinfer_error** error) {
    return guard(error, [&] {
        Context& profiled = require(context, "context").context;
        require(callback, "callback");
        report_stages(profiled.profile(array_argument(tokens, count, "tokens")), callback, user);
    });
}

sparkinfer_status sparkinfer_context_profile_step(sparkinfer_context* const* contexts,
                                                  const int32_t* tokens, uint64_t count,
                                                  sparkinfer_stage_callback callback, void* user,
                                                  sparkinfer_error** error) {
    return guard(error, [&] {
        std::vector<Context*> profiled;
        for (sparkinfer_context* context : array_argument(contexts, count, "contexts")) {
            profiled.push_back(&require(context, "context").context);
        }
        require(callback, "callback");
        report_stages(Context::profile_step(profiled, array_argument(tokens, count, "tokens")),
                      callback, user);
    });
}

sparkinfer_status sparkinfer_context_length(const sparkinfer_context* context, uint64_t* length,
                                            sparkinfer_error** error) {
    return guard(error, [&] {
        require(length, "the pointer for the length") =
            require(context, "context").context.length();
    });
}

sparkinfer_status sparkinfer_context_reset(sparkinfer_context* context, sparkinfer_error** error) {
    return guard(error, [&] { require(context, "context").context.reset(); });
}

sparkinfer_status sparkinfer_context_cancel(sparkinfer_context* context) {
    return guard(nullptr, [&] { require(context, "context").context.cancel(); });
}
