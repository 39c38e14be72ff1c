#include "passes/passes.h"

#include "ir/verify.h"

typedef struct {
    const char *name;
    Graph *(*run)(Graph *graph);
} Pass;

static const Pass SHARDING[] = {
    {"pruning", pass_prune},
    {"inheriting styles", pass_inherit_styles},
    {"sharding", pass_shard},
};

static const Pass LOWERING[] = {
    {"guarding ids", pass_guard_ids},
    {"decomposing", pass_decompose},
    {"merging equal ops", pass_merge_equal},
    {"pruning", pass_prune},
};

static Graph *run_passes(Graph *graph, const Pass *passes, int count) {
    for (int i = 0; i < count; i++) {
        graph = passes[i].run(graph);
        graph_verify(graph, passes[i].name);
    }
    return graph;
}

Graph *pipeline_shard(Graph *graph) {
    return run_passes(graph, SHARDING, COUNT_OF(SHARDING));
}

Graph *pipeline_lower(Graph *graph) {
    return run_passes(graph, LOWERING, COUNT_OF(LOWERING));
}
