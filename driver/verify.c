#include "api/internal.h"
#include "driver/compare.h"

#include "ops/ops.h"
#include "runtime/inputs.h"

typedef struct {
    shardc_model *model;
    const shardc_tensors *weights, *inputs;
    Context *work;
    shardc_comparison *comparisons;
    int count;
} Verification;

static void release_tensors(void *tensors) {
    shardc_tensors_free(tensors);
}

// The session ends here, so that the two runs do not hold their memory at once.
static const TensorSet *run_once(const Verification *verification, shardc_model *model) {
    shardc_session *session = NULL;
    shardc_tensors *outputs = NULL;
    rethrow(verification->work, shardc_session_create(model, verification->weights, &session));
    shardc_error *error = shardc_session_run(session, verification->inputs, &outputs);
    shardc_session_free(session);
    rethrow(verification->work, error);
    defer(verification->work, release_tensors, outputs);
    return outputs->set;
}

static void explain_differences(Context *context, const Executable *executable,
                                const Verification *verification) {
    bool differs = false, quantizes = false;
    for (int i = 0; i < verification->count; i++)
        differs |= !(verification->comparisons[i].error <= verification->comparisons[i].tolerance);
    VEC_EACH (op, &executable->sharded_ops)
        quantizes |= strcmp(op->type, op_quantize.name) == 0;
    if (differs && quantizes)
        notify(context,
               "a quantiser turns a difference in rounding into a whole step where a value lies between two "
               "levels, which can exceed the tolerance; verify the model without it too");
}

static void verify(Context *context, void *argument) {
    Verification *verification = argument;
    shardc_model *model = verification->model;
    Context *work = verification->work = context_child(context);
    const Job *job = model->settings.session.job;
    shardc_model *unsharded = model_unsharded(work, model);
    const Executable *executable = model_runnable(model);
    // The unsharded model knows only the source, and not the folder.
    shardc_tensors weights = {
        work, .set = (TensorSet *)model_session_options(model, verification->weights).weights};
    verification->weights = weights.set ? &weights : NULL;

    if (mesh_ranks(executable->mesh) == 1)
        notify(context, "on one rank both runs are unsharded; --tp and --dp set the mesh to verify");
    if (!verification->inputs) {
        shardc_tensors *drawn = NEW(work, shardc_tensors);
        *drawn = (shardc_tensors){work, .set = tensor_set_create(work)};
        const int64_t *dims = sample_dims(work, executable);
        if (!job)
            require_room_to_run(work, executable, dims);
        add_random_inputs(work, executable, dims, model->settings.session.seed, drawn->set);
        verification->inputs = drawn;
    }
    const TensorSet *sharded = run_once(verification, model);
    if (job_rank(job) != 0)
        return;
    const TensorSet *reference = run_once(verification, unsharded);
    verification->comparisons = compare_outputs(context, executable, reference, sharded);
    verification->count = tensor_set_count(reference);
    explain_differences(context, executable, verification);
}

shardc_error *shardc_model_verify(shardc_model *model, const shardc_tensors *weights,
                                  const shardc_tensors *inputs, const shardc_comparison **comparisons,
                                  int *count) {
    Verification verification = {model, weights, .inputs = inputs};
    Recipe *recipe = &model->settings.recipe, usual = *recipe;
    if (recipe->gradient == GRADIENT_NONE)
        recipe->gradient = GRADIENT_OF_ALL;
    shardc_error *error =
        attempt_together(model->settings.session.job, model->context, verify, &verification);
    *recipe = usual;
    context_destroy(verification.work);
    *comparisons = verification.comparisons;
    *count = verification.count;
    return error;
}
