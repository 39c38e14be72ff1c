// Matching a call's arguments to the callee's formals, and checking what kind each one is.
#include "frontend/elaborator.h"

static int spelling_length(const char *spellings) {
    return (int)strcspn(spellings, "|");
}

static int find_formal(Formals formals, const char *name) {
    for (int i = 0; i < formals.count; i++) {
        for (const char *spelling = formals.names[i];; spelling++) {
            int length = spelling_length(spelling);
            if (strncmp(spelling, name, (size_t)length) == 0 && !name[length])
                return i;
            spelling += length;
            if (!*spelling)
                break;
        }
    }
    return -1;
}

static const char *first_spelling(Context *context, const char *spellings) {
    return format_string(context, "%.*s", spelling_length(spellings), spellings);
}

static const char *formals_text(Context *context, Formals formals) {
    Text text = {.context = context};
    for (int i = 0; i < formals.count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", first_spelling(context, formals.names[i]));
    return text_string(&text);
}

// The nearest of the names, or else all of them.
static const char *alternatives(Context *context, const char *wanted, Formals formals) {
    Suggestion suggestion = {.wanted = wanted};
    for (int i = 0; i < formals.count; i++)
        suggestion_offer(&suggestion, first_spelling(context, formals.names[i]));
    if (suggestion.best || formals.count == 0)
        return suggestion_text(context, &suggestion);
    return format_string(context, "; the choices are %s", formals_text(context, formals));
}

Formals required_formals(const Names *names) {
    return (Formals){names->items, names->count, names->count};
}

static int labelled_formal(Elaborator *elaborator, const Node *node, const char *callee, Formals formals) {
    const char *name = node->symbol->name;
    spend(elaborator, node->at, formals.count * (1 + (int64_t)strlen(name) / 32));
    int index = find_formal(formals, name);
    if (index < 0)
        FAIL(elaborator, node->at, "%s has no argument '%s'%s", callee, name,
             alternatives(elaborator->scratch, name, formals));
    return index;
}

Argument *bind_arguments(Elaborator *elaborator, const Node *call, const char *callee, Formals formals) {
    Context *scratch = elaborator->scratch;
    spend(elaborator, call->at, HEAVY_STEPS / 2 + 2 * formals.count);
    Argument *arguments = NEW_ARRAY(scratch, Argument, formals.count);
    for (int i = 0; i < formals.count; i++)
        arguments[i] = (Argument){.at = call->at, .role = formals.names[i], .callee = callee};
    for (int i = 0; i < call->items.count; i++) {
        const Node *node = call->items.items[i];
        bool labelled = node->kind == NODE_LABELLED;
        int index = labelled ? labelled_formal(elaborator, node, callee, formals) : i;
        if (index >= formals.count)
            FAIL(elaborator, node->at, "too many arguments: %s takes (%s)", callee,
                 formals_text(scratch, formals));
        if (arguments[index].datum.kind != DATUM_NONE)
            FAIL(elaborator, node->at, "the argument '%s' of %s is given twice", node->symbol->name, callee);
        const Node *value = labelled ? node->head : node;
        arguments[index].datum = evaluate(elaborator, value);
        arguments[index].at = value->at;
    }
    for (int i = 0; i < formals.required; i++)
        if (arguments[i].datum.kind == DATUM_NONE)
            FAIL(elaborator, call->at, "missing argument '%s': %s takes (%s)",
                 first_spelling(scratch, formals.names[i]), callee, formals_text(scratch, formals));
    return arguments;
}

Argument evaluate_as(Elaborator *elaborator, const Node *node, const char *role) {
    return (Argument){evaluate(elaborator, node), node->at, .role = role};
}

static const char *role_text(Context *context, const Argument *argument) {
    if (!argument->callee)
        return argument->role;
    return format_string(context, "'%s' of %s", first_spelling(context, argument->role), argument->callee);
}

void refuse_argument(Elaborator *elaborator, const Argument *argument, const char *wanted) {
    FAIL(elaborator, argument->at, "%s%s must be %s, not %s", argument->is_item ? "each item of " : "",
         role_text(elaborator->scratch, argument), wanted, datum_text(elaborator->scratch, argument->datum));
}

int choose_word(Elaborator *elaborator, const Node *node, const char *what, Formals words) {
    const Node *word = node->kind == NODE_CALL ? node->head : node;
    if (word->kind != NODE_NAME)
        FAIL(elaborator, node->at, "the %s must be one of %s", what,
             formals_text(elaborator->scratch, words));
    int index = find_formal(words, word->symbol->name);
    if (index < 0)
        FAIL(elaborator, word->at, "unknown %s '%s'%s", what, word->symbol->name,
             alternatives(elaborator->scratch, word->symbol->name, words));
    return index;
}

int64_t as_integer(Elaborator *elaborator, const Argument *argument, int64_t absent) {
    if (argument->datum.kind == DATUM_NONE)
        return absent;
    if (argument->datum.kind != DATUM_INTEGER)
        refuse_argument(elaborator, argument, "a constant integer");
    return argument->datum.integer;
}

double as_number(Elaborator *elaborator, const Argument *argument, double absent) {
    if (argument->datum.kind == DATUM_NONE)
        return absent;
    if (!datum_is_number(argument->datum))
        refuse_argument(elaborator, argument, "a constant number");
    return datum_number(argument->datum);
}

bool as_boolean(Elaborator *elaborator, const Argument *argument, bool absent) {
    Datum datum = datum_counted(argument->datum);
    if (datum.kind == DATUM_NONE)
        return absent;
    if (datum.kind != DATUM_INTEGER || (datum.integer != 0 && datum.integer != 1))
        refuse_argument(elaborator, argument, "true or false");
    return datum.integer;
}

int as_choice(Elaborator *elaborator, const Argument *argument, Formals choices) {
    if (argument->datum.kind == DATUM_NONE)
        return 0;
    if (argument->datum.kind != DATUM_TEXT)
        refuse_argument(elaborator, argument, "a text in double quotes");
    int index = find_formal(choices, argument->datum.text);
    if (index < 0)
        FAIL(elaborator, argument->at, "%s cannot be \"%s\"%s", role_text(elaborator->scratch, argument),
             argument->datum.text, alternatives(elaborator->scratch, argument->datum.text, choices));
    return index;
}

Size as_size(Elaborator *elaborator, const Argument *argument) {
    if (argument->datum.kind == DATUM_SIZE)
        return argument->datum.size;
    if (argument->datum.kind != DATUM_INTEGER)
        refuse_argument(elaborator, argument, "an integer or a dim");
    return graph_size(elaborator->graph, argument->datum.integer);
}

Argument list_item(Elaborator *elaborator, const Argument *list, int index) {
    spend(elaborator, list->at, HEAVY_STEPS / 2);
    Argument item = *list;
    item.datum = list->datum.items[index];
    item.is_item = true;
    return item;
}

Sizes as_sizes(Elaborator *elaborator, const Argument *argument) {
    if (argument->datum.kind != DATUM_LIST)
        refuse_argument(elaborator, argument, "a list of sizes");
    Sizes sizes = {0};
    for (int i = 0; i < argument->datum.count; i++) {
        Argument item = list_item(elaborator, argument, i);
        VEC_PUSH(elaborator->context, &sizes, as_size(elaborator, &item));
    }
    return sizes;
}

Shape as_shape(Elaborator *elaborator, const Argument *argument) {
    if (argument->datum.kind == DATUM_LIST && argument->datum.count > MAX_SOURCE_AXES)
        FAIL(elaborator, argument->at, "a tensor has at most %d axes, not %d", MAX_SOURCE_AXES,
             argument->datum.count);
    Sizes sizes = as_sizes(elaborator, argument);
    Shape shape = {0};
    VEC_EACH (size, &sizes)
        shape.sizes[shape.rank++] = *size;
    return shape;
}

Value *as_tensor(Elaborator *elaborator, const Argument *argument) {
    Datum datum = argument->datum;
    switch (datum.kind) {
    case DATUM_TENSOR:
        return datum.tensor;
    case DATUM_INTEGER:
        return build_integer(elaborator->graph, datum.integer);
    case DATUM_FLOAT:
        return build_number(elaborator->graph, datum.number);
    case DATUM_SIZE:
        return build_size(elaborator->graph, datum.size);
    default:
        refuse_argument(elaborator, argument, "a tensor");
    }
}
