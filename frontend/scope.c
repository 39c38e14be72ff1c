// Where the elaborator stands: its place in the source, the names in scope, and the work done so far.
#include "frontend/elaborator.h"

#include <stdlib.h>

enum { SUGGESTION_EFFORT = 30000000, FARTHEST_SUGGESTION = 6 };

Site *site_here(Elaborator *elaborator, Position at) {
    Site *site = NEW(elaborator->context, Site);
    *site = site_at(elaborator->source, at);
    site->caller = elaborator->caller;
    return site;
}

void locate(Elaborator *elaborator, Position at) {
    graph_locate(elaborator->graph, site_here(elaborator, at), elaborator->path);
}

void spend(Elaborator *elaborator, Position at, int64_t steps) {
    if (steps > MAX_STEPS - elaborator->steps)
        FAIL(elaborator, at,
             "the model is too large: unrolling its loops, calls and patterns takes more than %d steps",
             MAX_STEPS);
    elaborator->steps += steps;
}

void nest(Elaborator *elaborator, Position at) {
    spend(elaborator, at, 1);
    if (++elaborator->nesting > MAX_NESTING)
        FAIL(elaborator, at, "expressions, loops and calls are nested more than %d deep", MAX_NESTING);
}

Binding *binding_of(Elaborator *elaborator, Symbol *symbol) {
    if (!symbol->binding)
        symbol->binding = NEW(elaborator->scratch, Binding);
    return symbol->binding;
}

static bool is_local(const Elaborator *elaborator, const Binding *binding) {
    return binding->local.kind != DATUM_NONE && binding->depth == elaborator->depth;
}

void bind_local(Elaborator *elaborator, Symbol *symbol, Datum datum) {
    Binding *binding = binding_of(elaborator, symbol);
    if (!is_local(elaborator, binding))
        VEC_PUSH(elaborator->scratch, &elaborator->hidden,
                 (ShadowedLocal){binding, binding->local, binding->depth});
    binding->local = datum;
    binding->depth = elaborator->depth;
}

void restore_hidden(Elaborator *elaborator, int count) {
    while (elaborator->hidden.count > count) {
        ShadowedLocal hidden = elaborator->hidden.items[--elaborator->hidden.count];
        hidden.binding->local = hidden.local;
        hidden.binding->depth = hidden.depth;
    }
}

void bind_builtins(Elaborator *elaborator, DatumKind kind, const Builtin *builtins, int count) {
    for (int i = 0; i < count; i++) {
        Symbol *symbol = symbol_intern(&elaborator->symbols, builtins[i].name, strlen(builtins[i].name));
        binding_of(elaborator, symbol)->global = (Datum){kind, .builtin = &builtins[i]};
    }
}

static Datum visible(const Elaborator *elaborator, const Binding *binding) {
    return !binding                        ? (Datum){.kind = DATUM_NONE}
           : is_local(elaborator, binding) ? binding->local
                                           : binding->global;
}

void offer_bounded(Suggestion *suggestion, const char *candidate, int64_t *effort) {
    int64_t length = (int64_t)strlen(candidate);
    int64_t wanted_length = (int64_t)strnlen(suggestion->wanted, MAX_PATH_BYTES);
    if (*effort < SUGGESTION_EFFORT && llabs(length - wanted_length) <= FARTHEST_SUGGESTION) {
        *effort += length * wanted_length + 100;
        suggestion_offer(suggestion, candidate);
    }
}

static const char *why_unknown(Elaborator *elaborator, const Symbol *symbol) {
    const Binding *binding = symbol->binding;
    if (binding && binding->top_level)
        return format_string(elaborator->scratch, "; its const on line %d has no value yet",
                             binding->top_level->at.line);
    if (binding && binding->local.kind != DATUM_NONE)
        return "; a module sees only its own names, and the consts, dims and modules of the top level";
    Suggestion suggestion = {.wanted = symbol->name};
    int64_t effort = 0;
    suggestion_offer(&suggestion, "true");
    suggestion_offer(&suggestion, "false");
    VEC_EACH (other, &elaborator->symbols.all)
        if (visible(elaborator, (*other)->binding).kind != DATUM_NONE)
            offer_bounded(&suggestion, (*other)->name, &effort);
    return suggestion_text(elaborator->scratch, &suggestion);
}

Datum look_up(Elaborator *elaborator, Symbol *symbol, Position at) {
    Datum datum = visible(elaborator, symbol->binding);
    if (datum.kind == DATUM_NONE)
        FAIL(elaborator, at, "unknown name '%s'%s", symbol->name, why_unknown(elaborator, symbol));
    return datum;
}
