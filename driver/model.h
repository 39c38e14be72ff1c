// A model that has been opened, with as much of its compilation as has been asked for.
#ifndef SHARDC_DRIVER_MODEL_H
#define SHARDC_DRIVER_MODEL_H

#include "driver/options/settings.h"
#include "frontend/hub/hub.h"
#include "plan/planner.h"

// A function that takes one and no context allocates in the model's, and throws to it.
typedef struct {
    Context *context;
    Settings settings; // with the planner's choice in them
    const char *path;
    const Source *source, *plan;  // NULL for a compiled program
    const HubModel *hub;          // NULL unless it is a Hugging Face model
    const char *folder;           // that holds its weights, or NULL
    const TensorSet *own_weights; // those of the folder, once they have been opened
    bool has_target;              // model_target has been asked
    Graph *logical, *sharded;
    Executables executables; // those built so far, or those of a compiled program
} LoadedModel;

// Reads the path, unless `text` is given, and plans and shards a source. `plan` is NULL unless the file of
// --plan has been read already, and `settings` may be NULL.
LoadedModel *model_open(Context *context, const char *path, Bytes text, const Source *plan,
                        const Settings *settings);
// The same source and settings on one rank. It ends with its owner.
LoadedModel *model_unsharded(Context *owner, const LoadedModel *model);
// Throws bad usage for a compiled program. `lack` completes "a compiled program, which ...".
void model_require_source(const LoadedModel *model, const char *lack);
// Shards the logical graph by the settings and the layers' styles.
void model_shard(LoadedModel *model);
bool same_recipe(const Recipe *a, const Recipe *b);
// Builds the executable when it is first needed, or finds it in a compiled program.
Executable *model_compile(LoadedModel *model, Recipe recipe, Target target);
// That of the settings' recipe. Where they ask for nothing, a compiled program gives the first that it holds.
Executable *model_executable(LoadedModel *model, Target target);
// The device that the settings and the machine choose. It is looked for once.
Target model_target(LoadedModel *model);
// Names the techniques of compression that have not begun at that step.
void model_report_schedule(const LoadedModel *model, const Executable *executable, int64_t step);

// What --for names, or else what the other flags and the model suggest.
Purpose planned_purpose(const LoadedModel *model);
// Of a source or of a compiled program. What the planner has chosen counts as given.
Workload model_workload(LoadedModel *model, Purpose purpose);
PlanningProblem planning_problem(LoadedModel *model);
// Settles the styles, and under --devices the settings. It leaves the model sharded if it had to compile it.
void model_plan(LoadedModel *model);

// For a model that is a compiled program. They throw bad usage if it does not fit what is asked.
void program_load(LoadedModel *model, Bytes bytes);
void program_require_target(const LoadedModel *model, Target target);
Executable *program_find(const LoadedModel *model, const Recipe *recipe);
// Throws if it exceeds --memory or that of --machine.
void program_require_room(LoadedModel *model);
// The first executable for that purpose; NULL if there is none, or if the model is a source.
const Executable *program_holding(const LoadedModel *model, Purpose purpose);

// NCCL sums in an order of its own, and the CPU in rank order.
static inline bool target_needs_equalizing(Target target) {
    return target == TARGET_CUDA;
}

// A program keeps its source and options, so that it can be compiled again.
// For a model that is a source, once the executable is marked as pretrained if it is so.
void program_keep_source(const LoadedModel *model, Executable *executable);
// For a compiled program: its "source", "options", "plan" or "config", or NULL for any other kind.
const char *program_kept_text(const LoadedModel *model, const char *kind);

#endif
