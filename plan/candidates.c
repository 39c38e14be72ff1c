#include "plan/candidates.h"

#include <sys/param.h>

struct Basis {
    CostContext costing;
    Usage usage;
    double samples;
};

// What is derived from it goes into `context`. The layers are shared.
static Graph *graph_in(Context *context, const Graph *original) {
    Graph *graph = duplicate(context, original, 1, sizeof *graph);
    graph->model = duplicate(context, original->model, 1, sizeof(Model));
    graph->context = graph->model->context = context;
    graph->model->requirements.capacity = graph->model->requirements.count;
    return graph;
}

static Graph *planned_graph(Context *context, const PlanningProblem *problem) {
    const Recipe *recipe = &problem->workload.recipe;
    const Graph *logical = graph_in(context, problem->logical);
    Graph *graph = recipe->generates ? select_logits(logical) : copy_graph(logical, LEVEL_LOGICAL);
    if (recipe->trains) {
        select_loss(graph);
    } else if (!recipe->generates) {
        Names outputs = outputs_behind(logical, recipe, problem->fetched);
        select_outputs(graph, &outputs);
    }
    return pass_inherit_styles(pass_prune(graph));
}

Planner *planner_create(Context *context, const PlanningProblem *problem) {
    const Graph *graph = planned_graph(context, problem);
    Planner planner = {context,
                       problem,
                       problem->workload.memory_limit,
                       outline_create(context, graph, problem->frees_layers),
                       block_shares(graph, problem->workload.dims),
                       chunked_classes(graph, &problem->strategy),
                       .correction = 1};
    return duplicate(context, &planner, 1, sizeof planner);
}

Arrangement arrangement_on(const Planner *planner, Mesh mesh, bool is_free) {
    return (Arrangement){mesh_completed(mesh), planner->problem->strategy, .is_free = is_free};
}

Workload workload_in(const Planner *planner, const Arrangement *arrangement) {
    const PlanningProblem *problem = planner->problem;
    Workload workload = problem->workload;
    TrainSettings training = {.micro_batches = 1};
    if (workload.recipe.trains) {
        training = problem->training(planner->context, problem->owner, arrangement);
        workload.recipe = training_recipe(&training);
    }
    int ranks = arrangement->is_free ? mesh_ranks(arrangement->mesh) : arrangement->mesh.dp;
    workload_settle(planner->context, &workload, training.batch, training.micro_batches, ranks);
    return workload;
}

void print_mesh_flags(Text *text, Mesh mesh, const Strategy *strategy) {
    text_add(text, mesh_flags(text->context, mesh));
    if (strategy->zero)
        text_printf(text, " --zero %d", strategy->zero);
    if (strategy->sequence_parallel)
        text_add(text, " --sequence-parallel");
}

const char *arrangement_flags(Context *context, const Arrangement *arrangement) {
    Text text = {.context = context};
    print_mesh_flags(&text, arrangement->mesh, &arrangement->strategy);
    print_recompute_flags(&text, &(Recipe){.recomputes = arrangement->recomputes,
                                           .recomputed_blocks = arrangement->recomputed_blocks});
    if (arrangement->micro_batches > 1)
        text_printf(&text, " --accumulate %d", arrangement->micro_batches);
    return text_string(&text);
}

int64_t useful_data_ranks(const Workload *workload) {
    return workload_may_be_one_text(workload) ? 1 : workload->batching.samples;
}

static int64_t samples_of_rank(const Workload *workload, const Arrangement *arrangement) {
    return howmany(useful_data_ranks(workload), arrangement->mesh.dp);
}

static double spared_share(const Planner *planner, int recomputed_blocks) {
    return recomputed_blocks ? planner->blocks.spared[MIN(recomputed_blocks, planner->blocks.count)] : 0;
}

static int64_t *dims_with(const Planner *planner, const int64_t *dims, int dim, int64_t value) {
    size_t count = (size_t)planner->problem->logical->model->dims.count;
    int64_t *copy = duplicate(planner->context, dims, count, sizeof *dims);
    copy[dim] = value;
    return copy;
}

static void add_generation(const Planner *planner, const Workload *workload, int64_t texts,
                           CostContext *costing) {
    const Continuation *continuation = &workload->continuation;
    GenerationCosting generation = {1, (double)MAX(continuation->tokens - 1, 0), .cache_growth = 1};
    if (continuation->length_dim >= 0 && !workload->recipe.forbids_cache) {
        generation.passes = continuation_passes(continuation, workload->target, texts);
        int64_t length = MAX(howmany(continuation->prompt, generation.passes), 1);
        costing->dims = dims_with(planner, costing->dims, continuation->length_dim, length);
        generation.token_dims = dims_with(planner, costing->dims, continuation->length_dim, 1);
        generation.positions = (double)continuation_mean_positions(continuation);
        generation.cache_growth = (double)continuation->positions / (double)length;
    }
    costing->generation = duplicate(planner->context, &generation, 1, sizeof generation);
}

// `workload` may be that of any arrangement on the same mesh.
static CostContext costing_of(const Planner *planner, const Workload *workload,
                              const Arrangement *arrangement) {
    CostContext costing = {
        &workload->machine,
        arrangement->mesh,
        arrangement->strategy,
        workload->recipe,
        workload->dims,
        1,
        arrangement->micro_batches ? arrangement->micro_batches : workload->batching.micro_batches,
        planner->blocks.largest,
        planner->byte_price * (double)workload->batching.samples,
        spared_share(planner, arrangement->recomputes ? arrangement->recomputed_blocks
                                                      : workload->recipe.recomputed_blocks),
        .chunked_classes = planner->chunked_classes};
    costing.recipe.recomputes |= arrangement->recomputes;
    int64_t samples = howmany(samples_of_rank(workload, arrangement), costing.micro_batches);
    if (workload->batch_dim < 0)
        costing.batch_share = (double)samples / (double)workload->batching.samples;
    else
        costing.dims = dims_with(planner, workload->dims, workload->batch_dim, samples);
    if (workload->recipe.generates)
        add_generation(planner, workload, samples, &costing);
    return costing;
}

static void add_candidate(const Planner *planner, const Workload *workload, Candidate candidate,
                          const Usage *usage, Candidates *candidates) {
    CostContext costing = costing_of(planner, workload, &candidate.arrangement);
    Estimate estimate = usage_estimate(&costing, usage);
    candidate.seconds = estimate.seconds / (double)workload->batching.samples;
    candidate.bytes = estimate.bytes;
    if (candidate.arrangement.recomputes) {
        Basis basis = {costing, *usage, (double)workload->batching.samples};
        basis.costing.machine = &planner->problem->workload.machine;
        candidate.basis = duplicate(planner->context, &basis, 1, sizeof basis);
    }
    VEC_PUSH(planner->context, candidates, candidate);
}

// The choices outlive the search, which may be large.
static Plans search_in(Context *scratch, const Planner *planner, const CostContext *costing,
                       SearchDepth depth) {
    Plans plans = search_plans(scratch, planner->outline, costing, depth);
    size_t count = (size_t)planner->outline->free_weights.count;
    VEC_EACH (plan, &plans)
        plan->weight_axes = duplicate(planner->context, plan->weight_axes, count, sizeof(int));
    return plans;
}

void add_searched(Planner *planner, const Arrangement *arrangement, SearchDepth depth,
                  Candidates *candidates) {
    Workload workload = workload_in(planner, arrangement);
    CostContext costing = costing_of(planner, &workload, arrangement);
    Context *scratch = context_child(planner->context);
    Plans plans = search_in(scratch, planner, &costing, depth);
    VEC_EACH (plan, &plans) {
        Usage usage = plan_usage(plan, &costing);
        add_candidate(planner, &workload, (Candidate){*arrangement, .weight_axes = plan->weight_axes}, &usage,
                      candidates);
    }
    context_destroy(scratch);
}

// Styles depend little on the rest of an arrangement, so one search serves all with the same tensor
// parallelism.
static const Plans *rough_plans(Planner *planner, const Workload *workload, const Arrangement *arrangement) {
    if (planner->rough_degree != arrangement->mesh.tp) {
        planner->rough_degree = arrangement->mesh.tp;
        context_renew(planner->context, &planner->rough_context);
        memset(planner->rough_plans, 0, sizeof planner->rough_plans);
    }
    Plans *plans = &planner->rough_plans[arrangement->strategy.sequence_parallel];
    if (plans->count == 0) {
        CostContext costing = costing_of(planner, workload, arrangement);
        *plans = search_in(planner->rough_context, planner, &costing, SEARCH_ROUGH);
    }
    return plans;
}

// The variants that share a usage: stages of ZeRO, with and without recomputation. Plainer ones come first,
// and so win ties.
static void add_savings(const Planner *planner, const Workload *workload, const Arrangement *variant,
                        const Plan *plan, Candidates *candidates) {
    Candidate candidate = {*variant, .weight_axes = plan->weight_axes};
    Arrangement *arrangement = &candidate.arrangement;
    CostContext costing = costing_of(planner, workload, arrangement);
    Usage usage = plan_usage(plan, &costing);
    bool picks_zero = arrangement->is_free && !planner->problem->fixes_zero && arrangement->mesh.dp > 1;
    bool may_recompute = arrangement->is_free && workload->recipe.trains && !workload->recipe.recomputes &&
                         usage.block_kept_bytes > 0 && planner->blocks.count > 0;
    for (int recomputes = 0; recomputes <= may_recompute; recomputes++) {
        arrangement->recomputes = recomputes;
        for (int zero = 0; zero <= (picks_zero ? 3 : 0); zero++) {
            arrangement->strategy.zero = picks_zero ? zero : planner->problem->strategy.zero;
            add_candidate(planner, workload, candidate, &usage, candidates);
        }
    }
}

// The next count after `count` that about halves a micro-batch, or 0.
static int more_micro_batches(int64_t samples, int count) {
    int64_t size = howmany(samples, count), half = 1;
    while (2 * half < size)
        half *= 2;
    int64_t more = MIN(howmany(samples, half), MAX_MICRO_BATCHES);
    return more > count ? (int)more : 0;
}

void add_variants(Planner *planner, const Arrangement *arrangement, Candidates *candidates) {
    Workload workload = workload_in(planner, arrangement);
    Arrangement variant = *arrangement;
    bool trains = variant.is_free && workload.recipe.trains, is_given = variant.strategy.sequence_parallel;
    bool cuts_batch = trains && !planner->problem->fixes_micro_batches;
    for (int scatters = is_given; scatters <= (is_given || (trains && variant.mesh.tp > 1)); scatters++) {
        variant.strategy.sequence_parallel = scatters;
        variant.micro_batches = cuts_batch;
        const Plans *plans = rough_plans(planner, &workload, &variant);
        do {
            VEC_EACH (plan, plans)
                add_savings(planner, &workload, &variant, plan, candidates);
            if (cuts_batch)
                variant.micro_batches =
                    more_micro_batches(samples_of_rank(&workload, &variant), variant.micro_batches);
        } while (variant.micro_batches);
    }
}

// From none to all of them.
static void recompute_blocks(const Planner *planner, Candidate *candidate, int count) {
    Arrangement *arrangement = &candidate->arrangement;
    CostContext costing = candidate->basis->costing;
    costing.recipe.recomputes = arrangement->recomputes = count > 0;
    arrangement->recomputed_blocks = count < planner->blocks.count ? count : 0;
    costing.spared_share = spared_share(planner, arrangement->recomputed_blocks);
    Estimate estimate = usage_estimate(&costing, &candidate->basis->usage);
    candidate->seconds = estimate.seconds / candidate->basis->samples;
    candidate->bytes = estimate.bytes;
}

// At least one, and all if even that is unlikely to fit.
static int likely_blocks(const Planner *planner, Candidate candidate) {
    int low = 1, high = planner->blocks.count;
    while (low < high) {
        int middle = (low + high) / 2;
        recompute_blocks(planner, &candidate, middle);
        if (candidate.bytes <= (double)planner->limit / planner->correction)
            high = middle;
        else
            low = middle + 1;
    }
    return high;
}

void spare_blocks(const Planner *planner, const Candidates *candidates) {
    VEC_EACH (each, candidates)
        if (each->basis && !each->is_measured)
            recompute_blocks(planner, each, likely_blocks(planner, *each));
}

Candidate *fastest_within(const Candidates *candidates, double limit) {
    Candidate *best = NULL;
    VEC_EACH (each, candidates)
        if (!each->is_measured && (limit == 0 || each->bytes <= limit) &&
            (!best || each->seconds < best->seconds))
            best = each;
    return best;
}

Candidate *leanest(const Candidates *candidates) {
    Candidate *best = NULL;
    VEC_EACH (each, candidates)
        if (!each->is_measured && (!best || each->bytes < best->bytes))
            best = each;
    return best;
}

int64_t candidate_measure(Planner *planner, Candidate *candidate, CompiledCandidate *kept) {
    const PlanningProblem *problem = planner->problem;
    outline_apply(planner->outline, candidate->weight_axes);
    Workload workload = workload_in(planner, &candidate->arrangement);
    // A program that does not fit leaves no memory behind.
    Context *context = context_child(problem->logical->context);
    CompiledCandidate compiled = problem->compile(problem->owner, graph_in(context, problem->logical),
                                                  &candidate->arrangement, &workload);
    int64_t bytes = workload_peak_bytes(context, &workload, compiled.executable);
    candidate->is_measured = true;
    candidate->advice = executable_memory_advice(planner->context, compiled.executable);
    planner->correction = (double)MAX(bytes, 1) / MAX(candidate->bytes, 1);
    if (kept && bytes <= planner->limit)
        *kept = compiled;
    else
        context_destroy(context);
    return bytes;
}

// A block that is not recomputed adds what it keeps, so a large program need not be compiled again to see
// that it has no room for one. A quarter of the block is left as a margin for the estimate.
static bool lacks_room_for_block(Planner *planner, Candidate candidate, int count,
                                 const Executable *program) {
    if (count == 0 || planner->outline->graph->ops.count <= FEW_OPS)
        return false;
    Workload workload = workload_in(planner, &candidate.arrangement);
    double bytes = candidate.bytes;
    recompute_blocks(planner, &candidate, count - 1);
    workload.memory_limit = MAX(planner->limit - (int64_t)(0.75 * (candidate.bytes - bytes)), 1);
    return workload_peak_bytes(planner->context, &workload, program) > workload.memory_limit;
}

// Each measurement corrects the estimate, which gives the next count. That is usually right at once, and
// the strides grow in case it is not.
int64_t candidate_settle(Planner *planner, Candidate *candidate, CompiledCandidate *kept) {
    if (!candidate->basis)
        return candidate_measure(planner, candidate, kept);
    int all = planner->blocks.count, too_few = -1, enough = all + 1;
    int count = candidate->arrangement.recomputed_blocks ? candidate->arrangement.recomputed_blocks : all;
    int64_t bytes = 0;
    for (int tries = 0; enough - too_few > 1; tries++) {
        recompute_blocks(planner, candidate, count);
        CompiledCandidate compiled = {0};
        int64_t measured = candidate_measure(planner, candidate, &compiled);
        bool fits = measured <= planner->limit;
        if (fits && enough <= all)
            context_destroy(kept->logical->context);
        if (fits)
            *kept = compiled;
        bytes = fits || enough > all ? measured : bytes;
        *(fits ? &enough : &too_few) = count;
        if (fits && count - too_few > 1 && lacks_room_for_block(planner, *candidate, count, kept->executable))
            break;
        int stride = 1 << MAX(tries - 1, 0), likely = likely_blocks(planner, *candidate);
        count = fits ? MAX(MIN(likely, count - stride), 0) : MIN(MAX(likely, count + stride), all);
        if (count <= too_few || count >= enough)
            count = (too_few + enough) / 2;
    }
    recompute_blocks(planner, candidate, MIN(enough, all));
    return bytes;
}
