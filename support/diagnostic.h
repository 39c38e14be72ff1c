// Errors that point into a source text.
#pragma once

#include "support/context.h"

typedef struct {
    const char *path;
    const char *text; // UTF-8, without a byte-order mark
    size_t length;
} Source;

// A place in a source, and the chain of module calls that led there.
typedef struct Site {
    const Source *source;
    int offset;                // in bytes
    int line, column;          // from 1; columns count characters
    const struct Site *caller; // the call of the enclosing module, or NULL at the top level
    const char *callee;        // on a caller: what is called, such as "h.0.attn (Attention)"
} Site;

// "FILE:LINE:COLUMN"
const char *site_text(Context *context, const Site *site);
// Throws "FILE:LINE:COLUMN: error: ...", the source line with a caret, and the callers.
// A NULL site gives a plain error.
_Noreturn void throw_at(Context *context, const Site *site, const char *format, ...) PRINTF_LIKE(3);

// Finds the likeliest intended name. Start it as `{.wanted = name}`, and offer every candidate.
typedef struct {
    const char *wanted;
    const char *best;
    int distance;
} Suggestion;

void suggestion_offer(Suggestion *suggestion, const char *candidate);
// "; did you mean 'gelu'?", or "" if nothing was near.
const char *suggestion_text(Context *context, const Suggestion *suggestion);
