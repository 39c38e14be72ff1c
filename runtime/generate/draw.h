// What the phases of sampling read and write. The host and the GPU compile this one text, so it includes
// nothing.
#ifndef SHARDC_DRAW_H
#define SHARDC_DRAW_H

// In their order, each with its function in draw_phases.h, and with what one of its items is.
#define DRAW_PHASE_TABLE(ROW)                 \
    ROW(DRAW_SCAN, draw_scan, EACH_CHUNK)     \
    ROW(DRAW_COUNT, draw_count, EACH_CHUNK)   \
    ROW(DRAW_RACE, draw_race, EACH_CHUNK)     \
    ROW(DRAW_MERGE, draw_merge, EACH_OWN_ROW) \
    ROW(DRAW_WEIGH, draw_weigh, EACH_CHUNK)   \
    ROW(DRAW_SETTLE, draw_settle, EACH_ROW)

#define DRAW_PHASE_NAME(name, function, item) name,
typedef enum { DRAW_PHASE_TABLE(DRAW_PHASE_NAME) DRAW_PHASES } DrawPhase;

enum {
    DRAW_GPU_LANES = 256, // the threads that share an item
    DRAW_CHUNK_IDS = 2048,
    // The i-th likeliest id is a candidate with a chance of at most 1 / i, whatever the logits. Among a
    // million ids, more than these come in fewer than one draw of 10^20.
    DRAW_MOST_CANDIDATES = 64,
    // The k-th largest logit is found a byte at a time. Each has a count, and so have its top four bits.
    DRAW_LEVELS = 4,
    DRAW_BYTE_VALUES = 256,
    DRAW_NIBBLE_VALUES = 16,
    DRAW_COUNTS = DRAW_NIBBLE_VALUES + DRAW_BYTE_VALUES,
    DRAW_MOST_INPUTS = 6,
    DRAW_SLOTS = 3,   // a step whose ids the host has, and those that a GPU has queued after it
    DRAW_FAILED = -1, // in place of an id, if a logit is NaN or the largest is not finite
};

// The inputs of a program that change from token to token.
enum { DRAW_INPUT_ID, DRAW_INPUT_START, DRAW_CHANGING_INPUTS };

// What DRAW_SETTLE does. Groups along dp exchange their ids between the two.
enum { DRAW_CHOOSES = 1, DRAW_ADVANCES = 2 };

// An id and its logit as one positive number, which is larger for the likelier id. 0 stands for no id.
typedef long long Standing;

typedef struct {
    Standing standing;
    double time; // of its arrival in the race
} DrawCandidate;

// Of some ids. Weights are integers, so that no order of adding them changes a sum.
typedef struct {
    long long count, weight;
} DrawTally;

// Consecutive ids of a rank's piece of the vocabulary.
typedef struct {
    int first_id, count;
    int column; // of the first, in the piece
} DrawChunk;

typedef struct {
    double temperature, top_p;
    double min_p_gap; // from the largest logit to the least that min-p keeps
    long long top_k;  // 0 keeps all
    long long stop_count;
    float penalty;      // 0 for none
    float weight_scale; // the weight of the likeliest id in a DrawTally
} DrawSettings;

typedef struct {
    long long left; // the ids that it may still get; the row is idle at 0
    long long slot; // of the step in progress
    long long inputs[DRAW_MOST_INPUTS];
    float *kept; // by slot, the piece of the logits that an id was chosen from
} DrawRow;

// The argument of every phase. It has no padding, so equal ones have equal bytes.
typedef struct {
    long long rows;                // of the whole batch
    long long first_row, own_rows; // those of which this rank has logits
    long long speaks;              // for its rows, among the groups along dp that have them
    long long columns, chunk_count;
    long long slots; // the steps whose ids and logits are held at once
    long long room;  // for candidates in a list; one that is not full ends with no id
    long long seen_words;
    const float *logits; // [own_rows, columns]
    const DrawChunk *chunks;
    const DrawSettings *settings;
    const long long *stops;
    DrawRow *states;                     // [rows]
    unsigned *seen;                      // [own_rows, seen_words], with a bit for each id of the text
    long long *inputs[DRAW_MOST_INPUTS]; // [own_rows] of the program; each may be NULL

    // The host's memory.
    const unsigned long long *host_keys; // [slots, rows], for Philox; NULL if nothing is random
    long long *host_ids;                 // [slots, rows]

    // Each `own_` is this rank's part of the array beside it. Without other ranks they are one array.
    unsigned long long *keys;            // [own_rows]
    Standing *own_likeliest, *likeliest; // [own_rows]
    long long *own_counts, *counts;   // [DRAW_LEVELS, own_rows, DRAW_COUNTS]; NULL unless top-p follows top-k
    DrawTally *own_tallies, *tallies; // [own_rows, room + 1]; NULL without top-k and top-p
    long long *own_ids, *ids;         // [rows]
    const DrawCandidate *candidates;  // [own_rows, room], the soonest first

    // These differ among the launches of a step.
    long long level, duties;
    DrawCandidate *result;      // of DRAW_RACE, by item; of DRAW_MERGE, by row
    const DrawCandidate *lists; // that DRAW_MERGE reads
    long long list_count, list_stride, row_stride;
} Draw;

#endif
