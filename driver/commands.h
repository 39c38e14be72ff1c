// The commands that start no lasting session. Those that take a context `work` leave their result and their
// temporary memory, files and devices in it, for the caller to destroy.
#ifndef SHARDC_DRIVER_COMMANDS_H
#define SHARDC_DRIVER_COMMANDS_H

#include "driver/model.h"

// `stage`, `kind` and `format` take the words of the command line.
Listing model_list_ops(LoadedModel *model, const char *stage);
const char *model_ops_json(LoadedModel *model, const char *stage);
const char *model_emit(LoadedModel *model, const char *kind);
// Writes that text or, if `kind` is NULL, a compiled program.
void model_save(LoadedModel *model, const char *kind, const char *path);
// The sharded graph of a run, or of what --for names, in Graphviz's language.
const char *model_dot(LoadedModel *model);
// The plan is also written to `path`, unless that is NULL.
const char *model_report_plan(Context *work, LoadedModel *model, const char *format, const char *path);

typedef struct {
    int64_t parameters_before, parameters_after, bytes_before, bytes_after;
} ExportSizes;

// Without `given` weights, it takes the model's own or draws them.
ExportSizes model_export(Context *work, LoadedModel *model, const TensorSet *given, const char *folder);

typedef struct {
    const char *name; // lasts as long as the model
    double error, tolerance;
} Comparison;

typedef VEC(Comparison) Comparisons;

// Compares a sharded run with an unsharded one; in a job, only on rank 0. Weights and inputs may be NULL.
Comparisons model_verify(Context *work, LoadedModel *model, const TensorSet *weights,
                         const TensorSet *inputs);

// The text of a machine file for this CPU, which is also written to `path`, unless that is NULL.
const char *measure_machine(Context *work, const Settings *settings, const char *path);

// A number that is 0, or a list that is NULL, has its default.
typedef struct {
    const char *collectives;
    int64_t min_bytes, max_bytes, factor, iterations;
    const char *format;
    const char *machine_path; // NULL unless a machine file is wanted
} CommRequest;

// Sets `text`, in the memory of `owner`, as soon as there are times, even if it then throws.
void measure_collectives(Context *work, const Settings *settings, const CommRequest *request, Context *owner,
                         const char **text);

typedef void FindingHandler(void *user, const char *subject, int found, const char *detail);
// Reports each device, library and compiler: what was found, or how to get it.
void examine_system(Context *work, FindingHandler *handler, void *user);

#endif
