// What the handles of the public API hold. Each has a context of its own.
#ifndef SHARDC_API_INTERNAL_H
#define SHARDC_API_INTERNAL_H

#include "driver/options/settings.h"
#include "frontend/hub/hub.h"
#include "include/shardc.h"
#include "program/file.h"
#include "runtime/generate/generator.h"
#include "runtime/train/settings.h"

// Runs `body`, and turns what it throws into an error.
shardc_error *attempt(Context *context, void (*body)(Context *, void *), void *argument);
// The same in a new context, for a new handle. The context is destroyed if `body` throws.
shardc_error *attempt_new(NoticeHandler *handler, void *user, void (*body)(Context *, void *),
                          void *argument);
// The same in a context that ends with the call.
shardc_error *attempt_briefly(void (*body)(Context *, void *), void *argument);
// The first two for work that all processes of a job, which may be NULL, do together. The others learn of an
// error before anything is released, since releasing may wait for them.
shardc_error *attempt_together(Job *job, Context *context, void (*body)(Context *, void *), void *argument);
shardc_error *attempt_new_together(const shardc_model *model, void (*body)(Context *, void *),
                                   void *argument);
// Throws an error from another handle, and frees it. Accepts NULL.
void rethrow(Context *context, shardc_error *error);

shardc_usage usage_of(const Session *session, int index);
// `context` is the session's own. `table` may be NULL.
shardc_error *save_trace_of(Context *context, Session *session, const char **table);

// Metadata of safetensors files: whether they hold a run's outputs, or tensors that a program has saved.
#define KEY_SAVED "shardc.saved"
#define SAVED_OUTPUTS "outputs"
#define SAVED_TENSORS "tensors"

struct shardc_options {
    Context *context;
    Settings settings;
};

// Throws bad usage if writing `text`, which may be zeroed, to `path` would lose what is there. Tensors may
// replace those of their own `kind`, which is NULL for anything else.
void require_replaceable(Context *context, bool overwrites, const char *path, Bytes text, const char *kind);
// Throws now what write_result would throw at its start.
void require_result_writable(Context *context, const Settings *settings, const char *path);
void write_result(Context *context, const Settings *settings, const char *path, Bytes bytes);

struct shardc_tensors {
    Context *context;
    TensorSet *set;
    bool are_outputs, overwrites; // the second is from the options of the run
};

struct shardc_model {
    Context *context;
    Settings settings;
    const char *path;
    const Source *source, *plan;  // NULL for a compiled program
    const HubModel *hub;          // NULL unless it came from a folder
    const char *folder;           // that holds its weights, or NULL
    const TensorSet *own_weights; // opened when they are first needed
    bool has_target;              // model_target has been asked
    Graph *logical, *sharded;
    Executables executables; // those built so far, or those of a compiled program
};

// These throw to the model's context.
// Whether the planner is to style the layers that no `shard` line names.
bool model_has_free_layers(const shardc_model *model);
// Settles the styles, and under --devices the settings. It leaves the model sharded if it had to compile it.
void model_plan(shardc_model *model);
// By the settings and the styles.
void model_shard(shardc_model *model);
Sections model_sections(shardc_model *model, Recipe *recipe);
bool same_recipe(const Recipe *a, const Recipe *b);
// Built when it is first needed, by the recipe of the settings or by another. Where the settings ask for
// nothing, model_executable gives the first that a compiled program holds.
Executable *model_executable(shardc_model *model, Target target);
Executable *model_compile(shardc_model *model, Recipe recipe, Target target);
// By settings_target, which is asked once.
Target model_target(shardc_model *model);
// The one to run or to save, for the device that the settings and the machine choose.
Executable *model_runnable(shardc_model *model);
// For a path that is a Hugging Face model, or the folder of an export, whose source then becomes the path.
void model_find_folder(shardc_model *model);
// With the given weights, or else those of the model's folder.
SessionOptions model_session_options(shardc_model *model, const shardc_tensors *weights);
// Refuses to draw the weights of a pretrained model, and weights that were trained as another model. It gives
// the options the step of a compressed checkpoint.
void model_check_weights(const shardc_model *model, SessionOptions *options);
bool model_is_pretrained(const shardc_model *model);
// The consts for an export's weights to record, or NULL if they are neither trained with them nor set by -D.
json_t *export_metadata(Context *context, const shardc_model *model, const TensorSet *weights);
// These mark a model as one that needs its weights. `graph` is that of the text.
const char *source_marked_pretrained(Context *context, const Graph *graph, const char *text);
void program_mark_pretrained(const shardc_model *model, Executable *executable);
// The folders that may hold the model's tokenizer and end tokens, the nearest to the weights first. `weights`
// and `resumed` may be NULL.
Names model_homes(Context *context, const shardc_model *model, const TensorSet *weights, const char *resumed);
// A file that shows that the model's ids are not bytes, or NULL.
const char *model_tokenizer(Context *context, const shardc_model *model, const TensorSet *weights,
                            const char *resumed);
// Without a folder. Its companions are the tokenizer's files and the settings for generation, from the folder
// of the model or else of its weights, and the config or the source of the model's own folder.
Destination model_destination(Context *context, const shardc_model *model, const TensorSet *weights,
                              const char *resumed);
// Fills in the config of a Hugging Face model, or takes it out unless it `fits` the weights that are saved.
void destination_take_config(Context *context, Destination *destination, const shardc_model *model,
                             bool fits);
void destination_take_source(Context *context, Destination *destination, Bytes text);
// Names the techniques of compression that have not begun at that step.
void model_report_schedule(const shardc_model *model, const Executable *executable, int64_t step);
bool model_reads(Context *context, const shardc_model *model, const char *path);
// The same source and settings on one rank. It ends with its owner.
shardc_model *model_unsharded(Context *owner, shardc_model *model);

// For a model that is a compiled program. They throw bad usage if it does not fit what is asked.
void program_load(shardc_model *model, Bytes bytes);
void program_require_target(const shardc_model *model, Target target);
// Throws a plain error if it exceeds --memory or that of --machine.
void program_require_room(shardc_model *model);
Executable *program_find(const shardc_model *model, const Recipe *recipe);

#endif
