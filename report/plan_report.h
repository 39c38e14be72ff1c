// What `plan` reports, and its forms.
#ifndef SHARDC_REPORT_PLAN_REPORT_H
#define SHARDC_REPORT_PLAN_REPORT_H

#include "plan/forecast/forecast.h"
#include "plan/planning.h"

// Collectives that differ only in their indices in layer arrays.
typedef struct {
    const char *type, *mesh_axis, *layer;
    int64_t times, bytes;
    double seconds; // of all of them
} FoldedCollective;

typedef struct {
    VEC(FoldedCollective) rows;
    int64_t times, bytes; // of all
} Collectives;

typedef struct {
    const Executable *executable;
    Workload workload;
    int threads; // 0 on GPUs
    Forecast forecast;
    const Collectives *collectives; // by group
    const char *flags;              // that give this program again, beside the shard lines
} PlanReport;

const char *memory_kind_name(MemoryKind kind);
const char *purpose_name(Purpose purpose);
// "h.7.mlp" gives "h.*.mlp".
const char *path_pattern(Context *context, const char *path);

// Such as "26.9 ms".
const char *short_seconds(Context *context, double seconds);
// Such as "a training step", "batch = 8 (assumed), seq = 128" and "0 to 6 in steps of 2".
const char *plan_work_name(const Recipe *recipe);
const char *plan_dims_text(Context *context, const PlanReport *report);
const char *plan_ranks_text(Context *context, const Ints *ranks);

// Shard lines that give every layer its style.
void print_shard_lines(Text *text, const Executable *executable);
const char *plan_text(Context *context, const PlanReport *report);
const char *plan_json(Context *context, const PlanReport *report);
// The sharded graph of a run, or of what the option "for" names. It lasts as long as the model.
const char *model_dot(LoadedModel *model);

#endif
