// Generates through the public API. Prompts are written "1,2,3;4,5", and so are the new ids.
#pragma once

#include "support/containers.h"
#include "tests/models/run.h"

enum { MOST_TEXTS = 12 };

// A decoder of 11 ids and 600 positions.
extern const char CACHED[];

typedef struct {
    int count;
    Ids whole[MOST_TEXTS];                 // the prompts with the new ids
    VEC(const float *) logits[MOST_TEXTS]; // for each new id
    int64_t vocabulary;
    const char *added;
} Texts;

// It ends with the test.
shardc_generator *generator_of(shardc_model *model, const shardc_tensors *weights);
shardc_error *start_texts(shardc_generator *generator, const char *options, const char *prompts,
                          Texts *texts);
// Takes the next ids with their logits. `extended` is 0 at the end.
shardc_error *extend_texts(shardc_generator *generator, Texts *texts, int *extended);
shardc_error *try_generate(shardc_generator *generator, const char *options, const char *prompts,
                           Texts *texts);
Texts generate(shardc_generator *generator, const char *options, const char *prompts);
const char *generate_error(shardc_model *model, const char *options, const char *prompts);
// Compares each new id's logits with those of a plain run of the text before it, on one CPU rank.
void assert_as_runs(const char *source, const Texts *texts, double tolerance);
// It ends with a comma.
const char *long_prompt(int length);
