// What the files of a sampler share.
#pragma once

#include "runtime/generate/sampler.h"

typedef struct {
    int64_t rows, own_rows, stops;
} DrawCapacity;

// Where a rank's phases work: on its device, or else in the host's memory, which is laid out alike.
typedef struct {
    Context *owner;
    DrawCapacity capacity;
    char *base;
    DevicePointer on_device; // `base`, or else its twin, for collectives
    void *host;              // the keys and the ids
} DrawMemory;

// The arrays of a DrawMemory.
typedef struct {
    // The host fills these whenever it has fed a step.
    DrawSettings *settings;
    DrawChunk *chunks;
    long long *stops;
    DrawRow *states;
    Standing *own_likeliest;
    int64_t seeded_bytes;

    unsigned *seen;
    unsigned long long *keys;
    Standing *likeliest;
    long long *own_counts, *counts, *own_ids, *ids;
    DrawTally *own_tallies, *tallies;
    DrawCandidate *by_chunk, *own_candidates, *by_rank, *candidates;
    float *logits; // a copy, if the phases run on the host
    int64_t bytes;
} DrawArrays;

typedef struct {
    float *kept;   // NULL until the rank has had logits of the text
    bool has_last; // this rank gives its piece to sampler_logits
} KeptLogits;

typedef struct DrawPlan DrawPlan;

typedef struct {
    const Sampler *sampler;
    Rank *rank;
    bool is_on_host; // and not on the rank's device
    Context *seeding;
    VEC(DrawChunk) chunks; // one that is empty, if another rank has the same piece
    int64_t columns;
    DrawMemory memory;
    VEC(KeptLogits) texts;
    DrawPlan *plan; // for the rows of the last choice
} RankSampler;

typedef struct {
    int slot; // of its last id; -1 before the first
    bool is_fetched;
    float *logits;
} SampledText;

typedef struct {
    int text;
    int64_t number, left; // as of the last choice that the host fed; `left` is 0 for an idle row
    bool is_running;      // as of the last step that was taken
} BatchRow;

struct Sampler {
    Context *context;
    Context *request, *batch, *call; // each lasts until the next
    Session *session;
    const Executable *executable;
    int64_t vocabulary;
    RankSampler *ranks; // NULL until the first choice
    bool has_kernels;
    int slots;

    const GenerateSettings *settings;
    SampledText *texts;
    int text_count;

    BatchRow *rows;
    int64_t row_count;
    bool can_follow;
    int64_t queued, taken, most_steps; // from the one that the host fed
};

static inline const Port *logits_port(const Sampler *sampler) {
    return sampler->executable->outputs.items;
}

static inline int64_t seen_words(const Sampler *sampler) {
    return (sampler->vocabulary + 31) / 32;
}

// draw_memory.c. All but the first run on the rank's thread.

// Each of the program's inputs that a step needs, by its place in a DrawRow. False if there are too many.
bool list_fed_inputs(const Executable *executable, const Port *inputs[DRAW_MOST_INPUTS]);
DrawArrays draw_arrays(const RankSampler *own, char *base);
// The rows of the batch of which the rank has logits.
Range draw_own_rows(const RankSampler *own);
// Whether it is the first along dp to have them.
bool draw_speaks(const RankSampler *own);
// Finds room for the rows, and tells the phases of them and of the settings.
void draw_seed(RankSampler *own, const SampledRow *rows, const TensorSet *inputs);
unsigned long long *draw_host_keys(const RankSampler *own);
long long *draw_host_ids(const RankSampler *own);
// Puts the rank's piece of a text's kept logits at its places in `whole`.
void draw_fetch_logits(const RankSampler *own, int text, float *whole);

// draw_plan.c

// The phases and collectives for the rows and the settings, which the rank's binding keeps.
DrawPlan *draw_plan(RankSampler *own);
// Queues them.
void draw_queue(RankSampler *own);
// Queues the routine and then them, as one recording if the device can.
void draw_queue_step(RankSampler *own, int slot);
