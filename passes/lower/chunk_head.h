// Heads, which are products that lead, row by row, to a cross-entropy.
#pragma once

#include "passes/passes.h"

// How a value stands to the loop over chunks. A value in the loop has a row for each token.
typedef enum {
    ROLE_OUTSIDE, // it does not depend on the loop
    ROLE_LATE,    // it needs all chunks
    ROLE_SUM,     // each chunk gives a term of it
    // Those that follow exist for one chunk at a time.
    ROLE_COLUMN,     // a number for each token
    ROLE_FEATURES,   // a product of logits, as the gradient of the head's input is
    ROLE_LOGITS,     // a number for each token and class; it never leaves the loop
    ROLE_TRANSPOSED, // the same, with the tokens last
} Role;

typedef struct {
    const Op *product;
    Size tokens, classes;
    Role *roles; // by value id
} Head;

// Whether a head with so many classes, on all ranks together, is worth a loop.
bool are_classes_chunked(const Strategy *strategy, Size classes);
// The first head that is worth a loop, can have one and has none yet. False if there is none.
bool find_head(Context *context, const Graph *graph, Head *head);
// By value id: whether it is the product of a head that is worth a loop.
bool *find_head_products(Context *context, const Graph *graph);
// Whether the axes before the last number the tokens.
bool has_token_rows(const Head *head, const Value *value);
// Whether two ops of one type have equal attributes.
bool are_ops_alike(Context *context, const Op *a, const Op *b);
// Whether two values are computed alike, in whatever phases. It may miss that, if they have long histories.
bool are_values_equal(Context *context, const Value *a, const Value *b);
