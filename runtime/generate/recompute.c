// Generation without a cache: each new token runs its whole sequence again.
#include "runtime/generate/state.h"

#include <inttypes.h>
#include <sys/param.h>

// Of the largest logit: what rounding could move one by.
static const float ROUNDING = 1e-5F;

// A fixed batch is filled with copies.
static void run_alone(Generator *generator, Sequence *sequence, int64_t padding) {
    Context *work = context_child(generator->request);
    ForwardPass pass = {generator->rows, MAX(generator->fixed_length, sequence->ids.count), true};
    InputRow *rows = NEW_ARRAY(work, InputRow, pass.rows);
    for (int64_t i = 0; i < pass.rows; i++)
        rows[i] = (InputRow){sequence, 0, padding};
    run_rows(generator, rows, pass);
    generator->counts.computed += sequence->ids.count;
    generator->counts.padding += pass.rows * pass.length - sequence->ids.count;
    context_destroy(work);
}

// The compiler cannot tell that a mask which is written out is causal, but other padding shows if it is not.
static void require_harmless_padding(Generator *generator, Sequence *sequence) {
    Context *work = context_child(generator->request);
    const float *first = duplicate(work, sampler_logits(generator->sampler, sequence->index),
                                   (size_t)generator->vocabulary, sizeof(float));
    run_alone(generator, sequence, MIN(1, generator->vocabulary - 1));
    const float *second = sampler_logits(generator->sampler, sequence->index);
    float largest = 0, moved = 0;
    for (int64_t id = 0; id < generator->vocabulary; id++) {
        largest = isfinite(first[id]) ? fmaxf(largest, fabsf(first[id])) : largest;
        moved = fmaxf(moved, fabsf(first[id] - second[id]));
    }
    context_destroy(work);
    if (moved > ROUNDING * largest)
        throw_error(generator->call,
                    INPUT_IDS " always has %" PRId64
                              " positions, and padding a shorter text changes its logits; "
                              "make its length a dim, without -D",
                    generator->fixed_length);
}

// One at a time, since neither padding nor a neighbour in the batch may be harmless.
void recompute_each(Generator *generator) {
    for (Sequence *each = generator->sequences; each < generator->sequences + generator->count; each++) {
        if (each->ended)
            continue;
        run_alone(generator, each, 0);
        if (each->ids.count < generator->fixed_length && generator->executable->decoding == DECODING_MIXED)
            require_harmless_padding(generator, each);
    }
}
