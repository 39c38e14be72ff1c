// Plans, op lists and timings of collectives, as text and JSON.
#pragma once

#include "plan/forecast/forecast.h"
#include "plan/links/links.h"
#include "plan/planner.h"
#include "plan/utilization.h"

// plan_report.c: what `plan` reports, and its forms.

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

// What a rank does to give each text one more token.
typedef struct {
    Times seconds;
    int64_t collectives, collective_bytes;
} TokenWork;

typedef struct {
    const Executable *executable;
    Workload workload;
    int threads; // 0 on GPUs
    Forecast forecast;
    const Collectives *collectives; // by group
    const char *flags;              // that give this program again, beside the shard lines
    Throughput throughput;
    // Of generation only, where the rest is of the prompts.
    const TokenWork *tokens; // by group
    double token_seconds;    // the longest of any rank
} PlanReport;

PlanReport plan_report_create(Context *context, const Executable *executable, const Workload *workload,
                              int threads);

const char *memory_kind_name(MemoryKind kind);
// "h.7.mlp" gives "h.*.mlp".
const char *path_pattern(Context *context, const char *path);

// Such as "26.9 ms".
const char *short_seconds(Context *context, double seconds);
// Such as "a training step", "batch = 8 (assumed), seq = 128" and "0 to 6 in steps of 2".
const char *plan_work_name(const Recipe *recipe);
const char *plan_dims_text(Context *context, const PlanReport *report);
const char *plan_ranks_text(Context *context, const Ints *ranks);
// Of generation, such as "143 tokens/s in all, and 1.84 s for the prompt and 256 new tokens (assumed)".
const char *plan_tokens_text(Context *context, const PlanReport *report);

// Shard lines that give every layer its style.
void print_shard_lines(Text *text, const Executable *executable);
const char *plan_text(Context *context, const PlanReport *report);
const char *plan_json(Context *context, const PlanReport *report);

// A rank's memory as SVG for the page. It stretches to any width, and takes its colours from the page's
// classes.
const char *memory_chart(Context *context, const PlanReport *report, const RankForecast *group);

// These draw `forward`, the forward graph from which the report's executable was derived.
// In Graphviz's language, with a caption and a legend.
const char *picture_dot(Context *context, const PlanReport *report, const Graph *forward);
// One HTML file that needs no other, of the model at `path`. Graphviz gets `seconds` for the layout.
const char *picture_page(Context *context, const PlanReport *report, const Graph *forward, const char *path,
                         double seconds);

// Graphviz's `dot` is a program on the PATH.
// The <svg> element of a graph, whose first number is its width in points. Throws if that takes more than
// `seconds`.
const char *graphviz_layout(Context *context, const char *graph, double seconds);
// Its version. Throws if it is missing.
const char *graphviz_describe(Context *context);

// comm_report.c: what `shardc bench-comm` prints and writes.

typedef struct {
    const CommBench *bench;
    const Machine *base;   // NULL unless a machine file is wanted
    const MachineFit *fit; // NULL until the links are fitted for that file
} CommReport;

const char *comm_report_text(Context *context, const CommReport *report);
const char *comm_report_json(Context *context, const CommReport *report);
// It needs a fit. A comment says which figures were measured.
const char *comm_report_machine(Context *context, const CommReport *report);

// Reports build JSON from the root down, so that a throw loses nothing that the root's context does not own.

// A member for each axis, with its degree.
static inline void add_mesh(Context *context, json_t *object, Mesh mesh) {
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        add_member(context, object, mesh_axis_name(axis), json_integer(mesh_degree(mesh, axis)));
}

// What `shardc ops --json` prints: with the groups and the parameters' shapes of that rank, and the
// compression that has begun at that step.
const char *ops_json(Context *context, const Executable *executable, const Listing *listing, int rank,
                     int64_t step);
