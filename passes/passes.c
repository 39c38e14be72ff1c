#include "passes/passes.h"

#include "ir/verify.h"

// A pass has one of the two functions.
typedef struct {
    const char *name;
    Graph *(*run)(Graph *graph);
    Graph *(*run_for)(Graph *graph, const Recipe *recipe);
} Pass;

static const Pass SHARDING[] = {
    {"pruning", .run = pass_prune},
    {"inheriting styles", .run = pass_inherit_styles},
    {"sharding", .run = pass_shard},
    {"compressing", .run = pass_compress},
};

static const Pass SPREADING[] = {
    {"calibrating", .run_for = pass_calibrate},
    {"rewriting collectives", .run_for = pass_rewrite_collectives},
    {"distributing the batch", .run_for = pass_shard_data},
};

static const Pass DERIVING[] = {
    {"cutting the batch", .run_for = pass_shard_batch},
    {"differentiating", .run_for = pass_autodiff},
    {"recomputing", .run_for = pass_recompute},
    {"adding the update", .run_for = pass_optimizer},
    {"applying ZeRO", .run_for = pass_zero},
    {"gathering again", .run_for = pass_regather},
};

static const Pass LOWERING[] = {
    {"decomposing", .run_for = pass_decompose},
    {"rounding products", .run_for = pass_round_products},
    {"merging equal ops", .run = pass_common_subexpressions},
    {"pruning", .run = pass_prune},
    {"equalizing replicas", .run_for = pass_equalize},
};

// The caller keeps its graph, and those between the passes are released.
static Graph *run_passes(Graph *graph, const Recipe *recipe, const Pass *passes, int count) {
    const Context *given = graph->storage;
    for (const Pass *pass = passes; pass < passes + count; pass++) {
        int ops = graph->ops.count;
        Graph *next = pass->run ? pass->run(graph) : pass->run_for(graph, recipe);
        if (pass->run || next != graph || next->ops.count != ops)
            graph_verify(next, pass->name);
        if (graph->storage != given && graph->storage != next->storage)
            graph_release(graph);
        graph = next;
    }
    return graph;
}

#define RUN_PASSES(graph, recipe, passes) run_passes(graph, recipe, passes, COUNT_OF(passes))

Graph *sharded_graph(const Graph *logical, const Names *outputs) {
    Graph *graph = copy_graph(logical, LEVEL_LOGICAL);
    select_outputs(graph, outputs);
    return RUN_PASSES(graph, NULL, SHARDING);
}

static void add_routine(Sections *sections, Graph *derived, const Recipe *recipe, Routine routine) {
    int first = sections->count;
    add_sections(sections, RUN_PASSES(derived, recipe, LOWERING), routine);
    for (int i = first; i < sections->count; i++) {
        Graph *section = sections->items[i].graph;
        int ops = section->ops.count;
        if (pass_merge_collectives(section)->ops.count != ops || sections->count > first + 1)
            graph_verify(section, "cutting into sections and merging collectives");
    }
}

static Graph *spread(Graph *sharded, const Recipe *recipe) {
    Graph *graph = RUN_PASSES(sharded, recipe, SPREADING);
    for (int i = 0; i < graph->ops.count; i++)
        graph->ops.items[i]->origin = i + 1;
    return graph;
}

static Graph *derive(Graph *sharded, const Recipe *recipe) {
    return RUN_PASSES(spread(sharded, recipe), recipe, DERIVING);
}

static Graph *shard_for_run(const Graph *logical, const Recipe *recipe, const Names *fetched) {
    Names needed = outputs_behind(logical, recipe, fetched);
    return pass_guard_ids(sharded_graph(logical, &needed));
}

Graph *derived_graph(const Graph *logical, const Recipe *recipe, const Names *fetched) {
    Graph *graph = derive(shard_for_run(logical, recipe, fetched), recipe);
    select_with_gradients(graph, fetched);
    return pass_prune(graph);
}

Sections run_sections(Graph *graph, const Recipe *recipe) {
    Sections sections = {0};
    add_routine(&sections, graph->level == LEVEL_SHARDED ? derive(pass_guard_ids(graph), recipe) : graph,
                recipe, ROUTINE_RUN);
    return sections;
}

static Graph *shard_for_loss(const Graph *logical) {
    Graph *graph = copy_graph(logical, LEVEL_LOGICAL);
    select_loss(graph);
    return RUN_PASSES(graph, NULL, SHARDING);
}

static void require_unpacked(const Model *model) {
    VEC_EACH (parameter, &model->parameters)
        if ((*parameter)->packing)
            throw_at(model->context, (*parameter)->site,
                     "%s is packed, so it cannot be trained; train the model that it was exported from",
                     (*parameter)->name);
}

static Recipe recipe_of_step(Recipe recipe) {
    recipe.trains = recipe.drops_out = true;
    recipe.gradient = GRADIENT_OF_OUTPUT;
    recipe.differentiated = OUTPUT_LOSS;
    return recipe;
}

Sections training_sections(const Graph *logical, Recipe recipe) {
    require_unpacked(logical->model);
    Sections sections = {0};
    Graph *sharded = shard_for_loss(logical), *checked = pass_guard_ids(sharded);
    Recipe forward = {recipe.precision, .equalizes = recipe.equalizes, .accumulates = recipe.accumulates};

    checked->outputs.items++; // past the loss
    checked->outputs.capacity = --checked->outputs.count;
    add_routine(&sections, RUN_PASSES(checked, &forward, SPREADING), &forward, ROUTINE_CHECK);

    if (recipe.evaluates) {
        add_routine(&sections, derive(sharded, &forward), &forward, ROUTINE_EVALUATE);
        sections.items[sections.count - 1].graph->outputs.items[0].name = OUTPUT_HELD_OUT_LOSS;
    }

    recipe = recipe_of_step(recipe);
    add_routine(&sections, derive(sharded, &recipe), &recipe, ROUTINE_STEP);
    return sections;
}

static Graph *shard_for_text(Graph *logits) {
    return pass_limit_positions(pass_guard_ids(RUN_PASSES(logits, NULL, SHARDING)));
}

Sections generation_sections(const Graph *logical, Recipe *recipe) {
    Graph *graph = select_logits(logical);
    recipe->decoding = is_causal(graph) ? DECODING_CAUSAL : DECODING_MIXED;
    graph = pass_cache(spread(shard_for_text(graph), recipe), recipe);
    graph_verify(graph, "adding the cache");
    graph = pass_pick_position(graph);
    graph_verify(graph, "picking the position");
    return run_sections(graph, recipe);
}

Graph *forward_graph(const Graph *logical, Recipe recipe, const Names *fetched) {
    if (recipe.generates)
        return spread(shard_for_text(select_logits(logical)), &recipe);
    if (!recipe.trains)
        return spread(shard_for_run(logical, &recipe, fetched), &recipe);
    recipe = recipe_of_step(recipe);
    return spread(shard_for_loss(logical), &recipe);
}
