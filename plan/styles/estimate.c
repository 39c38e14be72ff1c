// From the usage of one micro-batch to a whole step: recomputation, the update, data parallelism and ZeRO.
#include "plan/styles/styles.h"

#include <math.h>

// Collectives and kernels do not line up perfectly.
static const double HIDDEN_AT_BEST = 0.8;

// In units of a rank's parameters before ZeRO.
typedef struct {
    double weights, moments, gradients;
} Copies;

// Times that the parameters go round the ring of data-parallel ranks in one step.
typedef struct {
    double gathers;      // before use
    double reductions;   // of gradients
    double publications; // of updated weights
} Rounds;

static double share_from_stage(const CostContext *costing, int stage) {
    bool applies = costing->recipe.trains || costing->strategy.zero == 3;
    return applies && costing->strategy.zero >= stage ? 1.0 / costing->mesh.dp : 1;
}

static bool accumulates(const CostContext *costing) {
    return costing->micro_batches > 1;
}

static double rounded_copies(const CostContext *costing) {
    return recipe_keeps_rounded_weights(&costing->recipe, &costing->strategy) ? 0.5 : 0;
}

static Copies copies_of(const CostContext *costing) {
    bool has_moments = costing->recipe.trains && costing->recipe.optimizer != OPTIMIZER_SGD;
    return (Copies){
        share_from_stage(costing, 3) * (1 + rounded_copies(costing)),
        has_moments ? 2 * share_from_stage(costing, 1) : 0,
        costing_differentiates(costing) ? share_from_stage(costing, accumulates(costing) ? 2 : 1) : 0,
    };
}

static Rounds rounds_of(const CostContext *costing) {
    int zero = costing->strategy.zero, passes = costing_differentiates(costing) ? 2 : 1;
    if (costing->mesh.dp == 1)
        return (Rounds){0};
    bool is_scattered = share_from_stage(costing, 1) < 1;
    return (Rounds){
        zero == 3 ? passes * costing->micro_batches : 0,
        passes == 1     ? 0
        : !is_scattered ? 2
        : zero == 1     ? 1
                        : costing->micro_batches,
        is_scattered && zero < 3,
    };
}

static double round_seconds(const CostContext *costing, double bytes) {
    return machine_ring_seconds(costing->machine, costing->mesh, MESH_DP, 1, bytes);
}

static double recomputed_share(const CostContext *costing) {
    return costing->recipe.recomputes ? 1 - costing->spared_share : 0;
}

static double pass_seconds(const CostContext *costing, const Usage *usage) {
    double repeated = usage->block_seconds - (costing->recipe.keeps_products ? usage->product_seconds : 0);
    return usage->forward_seconds + usage->backward_seconds + recomputed_share(costing) * repeated;
}

// The passes of all micro-batches, the running totals and the update.
static double local_seconds(const CostContext *costing, const Usage *usage) {
    Copies copies = copies_of(costing);
    // The gradient is read for its norm and again for the update; a weight and a moment are read and written.
    double traffic = costing->recipe.trains ? 4 * share_from_stage(costing, 1) + 2 * copies.moments : 0;
    if (accumulates(costing))
        traffic += 3 * costing->micro_batches * copies.gradients;
    return costing->micro_batches * pass_seconds(costing, usage) +
           traffic * usage->parameter_bytes / costing->machine->memory_bandwidth;
}

// The blocks that are spared come last, so they are gone when the first is computed again.
static double activation_bytes(const CostContext *costing, const Usage *usage) {
    double share = recomputed_share(costing);
    double held = usage->boundary_bytes + (costing->recipe.keeps_products ? usage->product_bytes : 0);
    return usage->kept_bytes + share * held + fmax(1 - share, costing->block_share) * usage->block_kept_bytes;
}

// Of a generation, from the time of a pass and that of a token. Anything else is one pass.
static double whole_seconds(const CostContext *costing, double pass, double token) {
    const GenerationCosting *generation = costing->generation;
    return generation ? generation->passes * pass + generation->later_tokens * token : pass;
}

Cost usage_cost(const CostContext *costing, const Usage *usage) {
    Copies copies = copies_of(costing);
    Rounds rounds = rounds_of(costing);
    double round = round_seconds(costing, usage->parameter_bytes) - round_seconds(costing, 0);
    double pass =
        local_seconds(costing, usage) + (rounds.gathers + rounds.reductions + rounds.publications) * round;
    double seconds = whole_seconds(costing, pass, usage->token_seconds + rounds.gathers * round);
    double bytes = (copies.weights + copies.moments + copies.gradients) * usage->parameter_bytes +
                   costing->micro_batches * usage->input_bytes + activation_bytes(costing, usage);
    return (Cost){seconds + costing->byte_price * bytes, bytes, usage->transient_bytes};
}

static bool overlaps(const CostContext *costing) {
    return costing->machine->is_gpu && !(costing->strategy.disabled_rewrites >> REWRITE_OVERLAP & 1);
}

// Of one round, in a message for each matrix.
static double messages_seconds(const CostContext *costing, const Usage *usage, double width) {
    double messages = fmax(usage->matrices, 1);
    return messages * round_seconds(costing, width * usage->parameter_bytes / messages);
}

static double left_exposed(double seconds, double cover) {
    return seconds - HIDDEN_AT_BEST * fmin(seconds, cover);
}

// What data parallelism adds to a step. One stream carries all collectives, so only computing hides any.
static double exposed_seconds(const CostContext *costing, const Usage *usage) {
    Rounds rounds = rounds_of(costing);
    double round = messages_seconds(costing, usage, 1), passes = pass_seconds(costing, usage);
    // Generation's weights are rounded already.
    double width = costing->generation ? 1 : dtype_bytes(costing->recipe.precision) / 4.0;
    double gathers = rounds.gathers * messages_seconds(costing, usage, width);
    if (!overlaps(costing) || passes == 0)
        return gathers + (rounds.reductions + rounds.publications) * round;
    double computing = costing->micro_batches * (passes - usage->link_seconds);
    double forward = computing * usage->forward_seconds / passes;
    double early = costing_differentiates(costing) ? gathers / 2 : gathers;
    // A total over micro-batches is complete only after the last.
    bool waits = accumulates(costing) && costing->strategy.zero < 2;
    return left_exposed(early, forward) +
           left_exposed(gathers - early + rounds.reductions * round, waits ? 0 : computing - forward) +
           rounds.publications * round;
}

// The gradients of the weights are about half of the backward pass.
static double hidden_seconds(const CostContext *costing, const Usage *usage) {
    double cover = overlaps(costing) ? (usage->backward_seconds - usage->hideable_seconds) / 2 : 0;
    return costing->micro_batches * (usage->hideable_seconds - left_exposed(usage->hideable_seconds, cover));
}

// Copies of one weight that are alive for a moment: gathered or rounded, and its gradient before any sum.
static double loose_weights(const CostContext *costing) {
    return costing_differentiates(costing) ? 2 : share_from_stage(costing, 3) < 1 ? 1 : 0;
}

// Gradients come as activations go, unless they are totals over micro-batches.
static double peak_bytes(const CostContext *costing, const Usage *usage) {
    Copies copies = copies_of(costing);
    double gradients = copies.gradients * usage->parameter_bytes,
           activations = activation_bytes(costing, usage);
    return (copies.weights + copies.moments) * usage->parameter_bytes +
           costing->micro_batches * usage->input_bytes +
           (accumulates(costing) ? gradients + activations : fmax(gradients, activations)) +
           usage->transient_bytes + loose_weights(costing) * usage->largest_parameter_bytes;
}

static double step_seconds(const CostContext *costing, const Usage *usage) {
    return local_seconds(costing, usage) + exposed_seconds(costing, usage) - hidden_seconds(costing, usage);
}

// A token is a pass of its own, for which ZeRO gathers all the weights again.
static double token_seconds(const CostContext *costing, Usage usage) {
    usage.forward_seconds = usage.token_seconds;
    usage.link_seconds = usage.token_link_seconds;
    return step_seconds(costing, &usage);
}

Estimate usage_estimate(const CostContext *costing, const Usage *usage) {
    double token = costing->generation ? token_seconds(costing, *usage) : 0;
    return (Estimate){whole_seconds(costing, step_seconds(costing, usage), token),
                      peak_bytes(costing, usage)};
}
