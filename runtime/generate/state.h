// What the files of the generator share.
#ifndef SHARDC_RUNTIME_GENERATE_STATE_H
#define SHARDC_RUNTIME_GENERATE_STATE_H

#include "runtime/generate/generator.h"
#include "runtime/run.h"

typedef struct {
    Ids ids;             // the prompt, then the new ones
    const float *logits; // its own, or while it is being decoded its row of the step's
    float *own_logits;
    bool ended;
} Sequence;

struct Generator {
    Context *context;
    Context *request, *call; // each lasts until the next
    const Executable *executable;
    Runner *runner;
    const Port *input;
    int64_t vocabulary;

    GenerateSettings settings;
    Sequence *sequences;
    int count, running;
    int64_t steps;
    int64_t *dims;
    int64_t rows, fixed_length; // of the input; the length is 0 if it is free
    int64_t longest_prompt;
    float *step_logits; // a row for each of the input's
    int64_t step_logit_count;
};

static inline bool is_cached(const Generator *generator) {
    return generator->executable->decoding == DECODING_CACHED;
}

// Of an axis of the input, if that is a dim. The batch of an input without one is axis -1.
void generator_set_size(const Generator *generator, int axis, int64_t size);
// Such as "prompt 2".
const char *generator_prompt_name(const Generator *generator, int index);

#endif
