// What a program is to compute from a model, and the numbers that steer it from device memory.
#ifndef SHARDC_IR_RECIPE_H
#define SHARDC_IR_RECIPE_H

#include "ir/dtype.h"

typedef enum { OPTIMIZER_ADAMW, OPTIMIZER_SGD, OPTIMIZER_LAMB, OPTIMIZER_COUNT } Optimizer;

typedef enum {
    GRADIENT_NONE,
    GRADIENT_OF_OUTPUT, // of the sum of `differentiated`
    GRADIENT_OF_ALL,    // of all float outputs, each element with a random sign, so that nothing cancels
    GRADIENT_OF_EACH,   // of the sum of all float outputs
} GradientKind;

// Zeroed, it is a plain forward run in f32.
typedef struct {
    DType precision; // of what matmuls and attention take and give
    bool trains;

    // For a run.
    bool drops_out;
    GradientKind gradient;
    const char *differentiated;

    // For training.
    Optimizer optimizer;
    bool accumulates; // over any number of micro-batches
    bool recomputes, evaluates;
} Recipe;

typedef enum {
    ROUTINE_RUN,
    ROUTINE_CHECK,    // computes the ids that guards check, so that a bad one changes no weight
    ROUTINE_EVALUATE, // gives OUTPUT_HELD_OUT_LOSS, with dropout off
    ROUTINE_STEP,     // gives OUTPUT_LOSS and OUTPUT_NORM, and updates the weights if both are finite
} Routine;

#define OUTPUT_LOSS "loss"
#define OUTPUT_NORM "grad_norm"
#define OUTPUT_HELD_OUT_LOSS "eval_loss"
#define GRADIENT_PREFIX "grad."

// Floats. With the decays taken as 0 for a parameter of fewer than two axes, an update is
//     g = gradient / max(1, (norm + 1e-6) / CLIP) + COUPLED_DECAY w
//     m = BETA1 m + BETA1_REST g,  v = BETA2 v + BETA2_REST g^2
//     u = m / (sqrt(v + INNER_EPSILON) ROOT_SCALE + OUTER_EPSILON)
//     SGD:    w -= STEP_SIZE g
//     AdamW:  w -= STEP_SIZE u + DECAY w
//     LAMB:   u += DECAY w,  w -= STEP_SIZE clamp(|w| / |u|, LEAST_RATIO, MOST_RATIO) u
typedef enum {
    CONTROL_LOSS_SCALE, // multiplies the loss before the backward pass, and divides the gradient after it
    CONTROL_CLIP,       // infinite for none
    CONTROL_STEP_SIZE,
    CONTROL_DECAY,
    CONTROL_COUPLED_DECAY,
    CONTROL_BETA1,
    CONTROL_BETA1_REST,
    CONTROL_BETA2,
    CONTROL_BETA2_REST,
    CONTROL_INNER_EPSILON,
    CONTROL_OUTER_EPSILON,
    CONTROL_ROOT_SCALE,
    CONTROL_LEAST_RATIO,
    CONTROL_MOST_RATIO,
    CONTROL_COUNT,
} Control;

// Integers that dropout masks follow from. The step is the number of steps before this one.
enum { RANDOM_SEED, RANDOM_STEP, RANDOM_COUNT };

static inline const char *optimizer_name(Optimizer optimizer) {
    static const char *const names[] = {"adamw", "sgd", "lamb"};
    return names[optimizer];
}

#endif
