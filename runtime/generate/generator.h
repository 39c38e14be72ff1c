// Extends prompts a token at a time.
#pragma once

#include "runtime/session.h"

// They apply in this order.
typedef struct {
    double repetition_penalty; // 1 changes nothing, and neither does 0
    double temperature;        // 0 takes the largest logit
    int64_t top_k;             // 0 keeps all
    double top_p;              // 1 keeps all
    double min_p;              // 0 keeps all
} Sampling;

static inline bool sampling_penalizes(const Sampling *sampling) {
    return sampling->repetition_penalty != 0 && sampling->repetition_penalty != 1;
}

enum { NO_ID = -1 };

enum { MAX_PROMPTS = 1 << 16, MAX_SEQUENCE_IDS = 1 << 24 };

typedef struct {
    GENERATION_ROWS(OPTION_FIELD)
    Sampling sampling;
    uint64_t seed;
    bool has_own_stops; // from --eos; otherwise they are a folder's, and may lie outside the vocabulary
} GenerateSettings;

// Of the positions of all sequences since the last start.
typedef struct {
    int64_t reused; // found in the cache
    int64_t computed;
    int64_t padding; // computed only to fill the passes
} PositionCounts;

// The tokens, over all its sequences, that a group along dp takes in a pass of the prefill, memory allowing.
int64_t usual_pass_tokens(Target target);

typedef struct Generator Generator;

// The executable and the weights must outlive the context, to which all of these throw.
Generator *generator_create(Context *context, const Executable *executable, SessionOptions options);
Session *generator_session(const Generator *generator);
void generator_end(Generator *generator);
// Ends the sequences so far, and checks and copies the prompts, which are not empty. Nothing is loaded before
// the first step, which reuses what the cache holds of them.
void generator_start(Generator *generator, const GenerateSettings *settings, const Ids *prompts, int count);
// Gives each sequence's next id, or NO_ID once it has ended, and returns how many got one. A failure ends
// them all.
int generator_step(Generator *generator, int64_t *ids);
// Fetches those that the sequence's last id was chosen from, on all processes of a job together. NULL before
// the first, or if there is no such sequence.
const float *generator_logits(const Generator *generator, int index, int64_t *count);
PositionCounts generator_counts(const Generator *generator);
