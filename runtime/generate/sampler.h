// Chooses ids where the logits are, and feeds them to the next step without the host.
#pragma once

#include "runtime/generate/generator.h"

// A row of a step's batch.
typedef struct {
    const Ids *ids; // the text so far; NULL for an idle row
    int text;       // its index among the prompts
    int64_t number; // of the new id, from 0
} SampledRow;

// Whether a sequence ends with the new id of that number. The devices follow the same rule.
bool sequence_ends(const GenerateSettings *settings, int64_t number, int64_t id);

typedef struct Sampler Sampler;

// The session must outlive the context, to which all of these throw.
Sampler *sampler_create(Context *context, const Executable *executable, Session *session, int64_t vocabulary);
// Forgets the texts so far. The settings must last until the next start.
void sampler_start(Sampler *sampler, const GenerateSettings *settings, int texts);

// These two give an id for each row that is running, or NO_ID if a logit is NaN or the largest is not finite.
// A row stops running at such a failure, at a stop, and with the last id that the settings allow.

// After the session has run on `inputs`, which gave the logits of the next id of each of its rows.
void sampler_choose(Sampler *sampler, const SampledRow *rows, const TensorSet *inputs, int64_t *ids);
// Runs the same rows again, each with its new id at its next position. If it may, it also queues a few more
// such steps, which the calls that follow then take.
void sampler_follow(Sampler *sampler, bool may_run_ahead, int64_t *ids);

// Whether sampler_follow can come next, provided that the session has done nothing else meanwhile.
bool sampler_can_follow(const Sampler *sampler);
// Whether steps are queued. The session can do nothing else until they are taken or dropped.
bool sampler_is_ahead(const Sampler *sampler);
// Waits for such steps, and forgets them.
void sampler_drop(Sampler *sampler);

// Fetches the logits that the text's last id was chosen from, before any penalty; NULL if it has none. They
// last until its next id. All processes of a job take part.
const float *sampler_logits(Sampler *sampler, int text);
