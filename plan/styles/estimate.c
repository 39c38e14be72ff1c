// From the usage of one micro-batch to a whole step: recomputation, the update, data parallelism and ZeRO.
#include "plan/styles/cost.h"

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

static double share_from_stage(const Situation *situation, int stage) {
    bool applies = situation->recipe.trains || situation->strategy.zero == 3;
    return applies && situation->strategy.zero >= stage ? 1.0 / situation->mesh[MESH_DP] : 1;
}

static bool accumulates(const Situation *situation) {
    return situation->micro_batches > 1;
}

static bool recomputes(const Situation *situation) {
    return situation->recipe.trains && situation->recipe.recomputes;
}

static Copies copies_of(const Situation *situation) {
    bool has_moments = situation->recipe.trains && situation->recipe.optimizer != OPTIMIZER_SGD;
    return (Copies){
        share_from_stage(situation, 3),
        has_moments ? 2 * share_from_stage(situation, 1) : 0,
        situation_differentiates(situation) ? share_from_stage(situation, accumulates(situation) ? 2 : 1) : 0,
    };
}

static Rounds rounds_of(const Situation *situation) {
    int zero = situation->strategy.zero, passes = situation_differentiates(situation) ? 2 : 1;
    if (situation->mesh[MESH_DP] == 1)
        return (Rounds){0};
    bool is_scattered = share_from_stage(situation, 1) < 1;
    return (Rounds){
        zero == 3 ? passes * situation->micro_batches : 0,
        passes == 1     ? 0
        : !is_scattered ? 2
        : zero == 1     ? 1
                        : situation->micro_batches,
        is_scattered && zero < 3,
    };
}

static double round_seconds(const Situation *situation, double bytes) {
    return machine_ring_seconds(situation->machine, situation->mesh, MESH_DP, 1, bytes);
}

static double pass_seconds(const Situation *situation, const Usage *usage) {
    return usage->forward_seconds + usage->backward_seconds +
           (recomputes(situation) ? usage->block_seconds : 0);
}

// The passes of all micro-batches, the running totals and the update.
static double local_seconds(const Situation *situation, const Usage *usage) {
    Copies copies = copies_of(situation);
    // The gradient is read for its norm and again for the update; a weight and a moment are read and written.
    double traffic = situation->recipe.trains ? 4 * share_from_stage(situation, 1) + 2 * copies.moments : 0;
    if (accumulates(situation))
        traffic += 3 * situation->micro_batches * copies.gradients;
    return situation->micro_batches * pass_seconds(situation, usage) +
           traffic * usage->parameter_bytes / situation->machine->memory_bandwidth;
}

static double activation_bytes(const Situation *situation, const Usage *usage) {
    return usage->kept_bytes + (recomputes(situation)
                                    ? usage->boundary_bytes + situation->block_share * usage->block_kept_bytes
                                    : usage->block_kept_bytes);
}

Cost usage_cost(const Situation *situation, const Usage *usage) {
    Copies copies = copies_of(situation);
    Rounds rounds = rounds_of(situation);
    double round = round_seconds(situation, usage->parameter_bytes) - round_seconds(situation, 0);
    double seconds =
        local_seconds(situation, usage) + (rounds.gathers + rounds.reductions + rounds.publications) * round;
    double bytes = (copies.weights + copies.moments + copies.gradients) * usage->parameter_bytes +
                   situation->micro_batches * usage->input_bytes + activation_bytes(situation, usage);
    return (Cost){seconds + situation->byte_price * bytes, bytes, usage->transient_bytes};
}

static bool overlaps(const Situation *situation) {
    return situation->machine->is_gpu && !(situation->strategy.disabled_rewrites >> REWRITE_OVERLAP & 1);
}

// Of one round, in a message for each matrix.
static double messages_seconds(const Situation *situation, const Usage *usage, double width) {
    double messages = fmax(usage->matrices, 1);
    return messages * round_seconds(situation, width * usage->parameter_bytes / messages);
}

static double left_exposed(double seconds, double cover) {
    return seconds - HIDDEN_AT_BEST * fmin(seconds, cover);
}

// What data parallelism adds to a step. One stream carries all collectives, so only computing hides any.
static double exposed_seconds(const Situation *situation, const Usage *usage) {
    Rounds rounds = rounds_of(situation);
    double round = messages_seconds(situation, usage, 1), passes = pass_seconds(situation, usage);
    double width = situation->machine->is_gpu ? dtype_bytes(situation->recipe.precision) / 4.0 : 1;
    double gathers = rounds.gathers * messages_seconds(situation, usage, width);
    if (!overlaps(situation) || passes == 0)
        return gathers + (rounds.reductions + rounds.publications) * round;
    double computing = situation->micro_batches * (passes - usage->link_seconds);
    double forward = computing * usage->forward_seconds / passes;
    double early = situation_differentiates(situation) ? gathers / 2 : gathers;
    // A total over micro-batches is complete only after the last.
    bool waits = accumulates(situation) && situation->strategy.zero < 2;
    return left_exposed(early, forward) +
           left_exposed(gathers - early + rounds.reductions * round, waits ? 0 : computing - forward) +
           rounds.publications * round;
}

// The gradients of the weights are about half of the backward pass.
static double hidden_seconds(const Situation *situation, const Usage *usage) {
    double cover = overlaps(situation) ? (usage->backward_seconds - usage->hideable_seconds) / 2 : 0;
    return situation->micro_batches *
           (usage->hideable_seconds - left_exposed(usage->hideable_seconds, cover));
}

// Copies of one weight that are alive for a moment: gathered or rounded, and its gradient before any sum.
static double loose_weights(const Situation *situation) {
    double gathered = share_from_stage(situation, 3) < 1 ? 1 : 0;
    double rounded = situation->recipe.precision != DTYPE_F32 && !situation->recipe.generates ? 0.5 : 0;
    return situation_differentiates(situation) ? 2 : gathered + rounded;
}

// Gradients come as activations go, unless they are totals over micro-batches.
static double peak_bytes(const Situation *situation, const Usage *usage) {
    Copies copies = copies_of(situation);
    double gradients = copies.gradients * usage->parameter_bytes,
           activations = activation_bytes(situation, usage);
    return (copies.weights + copies.moments) * usage->parameter_bytes +
           situation->micro_batches * usage->input_bytes +
           (accumulates(situation) ? gradients + activations : fmax(gradients, activations)) +
           usage->transient_bytes + loose_weights(situation) * usage->largest_parameter_bytes;
}

Estimate usage_estimate(const Situation *situation, const Usage *usage) {
    return (Estimate){local_seconds(situation, usage) + exposed_seconds(situation, usage) -
                          hidden_seconds(situation, usage),
                      peak_bytes(situation, usage)};
}
