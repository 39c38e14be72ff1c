// The consts and dims of the top level, and the -D options that set them.
#include "frontend/elaborator.h"

#include <inttypes.h>
#include <math.h>
#include <strings.h>

static Datum parse_expression(Elaborator *elaborator, const char *text) {
    const char *line = format_string(elaborator->scratch, "value = %s", text);
    elaborator->source = source_create(elaborator->context, "-D", (Bytes){line, strlen(line)});
    Statements statements = parse_program(&elaborator->symbols, elaborator->source).statements;
    return statements.count == 1 ? evaluate(elaborator, statements.items[0]->value)
                                 : (Datum){.kind = DATUM_NONE};
}

// A value as it is written in a source, or DATUM_NONE. A whole float such as 1e3 is an integer if `whole`.
static Datum parse_value(Elaborator *elaborator, const char *text, bool whole) {
    const Source *source = elaborator->source;
    volatile Datum parsed = {.kind = DATUM_NONE};
    TRY (elaborator->scratch)
        parsed = parse_expression(elaborator, text);
    else
        require_answer(elaborator->scratch);
    elaborator->source = source;
    Datum datum = parsed;
    if (whole && datum.kind == DATUM_FLOAT && fabs(datum.number) < 0x1p63 &&
        datum.number == trunc(datum.number))
        return datum_integer((int64_t)datum.number);
    return datum;
}

_Noreturn static void refuse_define(Elaborator *elaborator, const Define *define, const char *wanted) {
    throw_usage(elaborator->context, "-D %s=%s: the value must be %s", define->name, define->value, wanted);
}

static Datum defined_text(Elaborator *elaborator, const Define *define) {
    const char *text = define->value;
    if (!utf8_is_valid(text))
        refuse_define(elaborator, define, "UTF-8 text");
    int length = (int)strlen(text);
    if (length >= 2 && text[0] == '"' && text[length - 1] == '"')
        text = format_string(elaborator->scratch, "%.*s", length - 2, text + 1);
    return (Datum){DATUM_TEXT, .text = text};
}

static Datum defined_boolean(Elaborator *elaborator, const Define *define) {
    bool is_true = strcasecmp(define->value, "true") == 0 || strcmp(define->value, "1") == 0;
    if (!is_true && strcasecmp(define->value, "false") != 0 && strcmp(define->value, "0") != 0)
        refuse_define(elaborator, define, "true or false");
    return (Datum){DATUM_BOOLEAN, .integer = is_true};
}

// The kind of a const's own value, or DATUM_NONE if only running it would tell. No arithmetic is done:
// the reason to replace the value may be that other defines make it inexact.
static DatumKind default_kind(Elaborator *elaborator, const Node *node) {
    while (node->kind == NODE_NEGATION)
        node = node->head;
    if (node->kind == NODE_INDEX || node->kind == NODE_CALL)
        return DATUM_NONE;
    if (node->kind != NODE_CHAIN)
        return node->kind == NODE_LIST ? DATUM_LIST : evaluate(elaborator, node).kind;
    DatumKind widest = DATUM_INTEGER;
    for (int i = -1; i < node->items.count; i++) {
        DatumKind kind = default_kind(elaborator, i < 0 ? node->head : node->items.items[i]->head);
        if (kind == DATUM_NONE || kind == DATUM_LIST || kind == DATUM_TENSOR)
            return kind;
        widest = kind == DATUM_FLOAT ? kind : widest;
    }
    return widest;
}

static Datum defined_value(Elaborator *elaborator, const Define *define, DatumKind kind) {
    if (kind == DATUM_TEXT)
        return defined_text(elaborator, define);
    if (kind == DATUM_BOOLEAN)
        return defined_boolean(elaborator, define);
    Datum datum = parse_value(elaborator, define->value, kind == DATUM_INTEGER);
    if (kind == DATUM_INTEGER || kind == DATUM_FLOAT) {
        if (!datum_is_number(datum))
            refuse_define(elaborator, define, "a number, such as 12 or 0.1");
        return kind == DATUM_FLOAT ? datum_float(datum_number(datum)) : datum;
    }
    if (kind == DATUM_LIST && datum.kind != DATUM_LIST)
        refuse_define(elaborator, define, "a list, such as [1, 2]");
    if (datum.kind == DATUM_NONE)
        refuse_define(elaborator, define, "written as it would be in the model");
    return datum;
}

// NULL for a kind that the model's constants leave out.
static const char *spell(Context *context, Datum datum) {
    switch (datum.kind) {
    case DATUM_INTEGER:
        return format_string(context, "%" PRId64, datum.integer);
    case DATUM_FLOAT:
        return format_number(context, datum.number);
    case DATUM_BOOLEAN:
        return datum.integer ? "true" : "false";
    case DATUM_TEXT:
        return format_string(context, "\"%s\"", datum.text);
    default:
        return NULL;
    }
}

void list_constants(Elaborator *elaborator) {
    Context *context = elaborator->context;
    VEC_EACH (symbol, &elaborator->top_level) {
        const Binding *binding = (*symbol)->binding;
        if (binding->global.kind == DATUM_TEXT)
            spend(elaborator, binding->top_level->at, (int64_t)strlen(binding->global.text));
        const char *value = spell(context, binding->global);
        if (value)
            VEC_PUSH(
                context, &elaborator->model->constants,
                (Constant){format_string(context, "%s", (*symbol)->name), constant_spelling(context, value)});
    }
}

void execute_top_level_const(Elaborator *elaborator, const Statement *statement) {
    Binding *binding = binding_of(elaborator, statement->name->symbol);
    if (binding->is_dim)
        FAIL(elaborator, statement->name->at, "'%s' is already a dim, from line %d",
             statement->name->symbol->name, binding->top_level->at.line);
    binding->global = binding->define ? defined_value(elaborator, binding->define,
                                                      default_kind(elaborator, statement->value))
                                      : evaluate(elaborator, statement->value);
}

static void declare_name(Elaborator *elaborator, const Node *name, bool is_dim) {
    Binding *binding = binding_of(elaborator, name->symbol);
    if (binding->top_level && is_dim)
        FAIL(elaborator, name->at, "'%s' is already a %s, from line %d", name->symbol->name,
             binding->is_dim ? "dim" : "const", binding->top_level->at.line);
    if (!binding->top_level) {
        binding->top_level = name;
        binding->is_dim = is_dim;
        VEC_PUSH(elaborator->scratch, &elaborator->top_level, name->symbol);
    }
}

static void survey(Elaborator *elaborator, const Statement *statement) {
    if (statement->kind == STATEMENT_CONST)
        declare_name(elaborator, statement->name, false);
    VEC_EACH (item, &statement->items) {
        if (statement->kind == STATEMENT_DIM)
            declare_name(elaborator, *item, true);
        else if (statement->kind == STATEMENT_INPUT && (*item)->kind == NODE_NAME)
            binding_of(elaborator, (*item)->symbol)->stands_alone = true;
    }
}

static void attach_define(Elaborator *elaborator, const Define *define) {
    const Symbol *symbol = map_get(&elaborator->symbols.by_name, define->name);
    if (symbol && symbol->binding && symbol->binding->top_level) {
        symbol->binding->define = define;
        return;
    }
    Suggestion suggestion = {.wanted = define->name};
    int64_t effort = 0;
    VEC_EACH (other, &elaborator->top_level)
        offer_bounded(&suggestion, (*other)->name, &effort);
    throw_usage(elaborator->context, "-D %s=%s: %s has no top-level const or dim '%s'%s", define->name,
                define->value, elaborator->source->path, define->name,
                suggestion_text(elaborator->scratch, &suggestion));
}

static int64_t defined_dim(Elaborator *elaborator, const Define *define) {
    Datum datum = parse_value(elaborator, define->value, true);
    if (datum.kind != DATUM_INTEGER || datum.integer < 0 || datum.integer > MAX_ELEMENTS)
        refuse_define(elaborator, define,
                      format_string(elaborator->scratch, "an integer from 0 to %" PRId64, MAX_ELEMENTS));
    return datum.integer;
}

static void bind_dim(Elaborator *elaborator, const Symbol *symbol) {
    Binding *binding = symbol->binding;
    Model *model = elaborator->model;
    int64_t preset = binding->define ? defined_dim(elaborator, binding->define) : -1;
    if (binding->stands_alone) {
        const char *name = format_string(elaborator->context, "%s", symbol->name);
        binding->global = datum_size(size_dim(model->sizes, model->dims.count, name));
        VEC_PUSH(elaborator->context, &model->dims, (Dim){name, preset});
    } else if (binding->define) {
        binding->global = datum_integer(preset);
    } else {
        FAIL(elaborator, binding->top_level->at,
             "the dim '%s' stands alone in no input's shape, so it needs a value: -D %s=N", symbol->name,
             symbol->name);
    }
}

void declare_constants(Elaborator *elaborator, const Program *program, const Defines *defines) {
    VEC_EACH (statement, &program->statements)
        survey(elaborator, *statement);
    for (int i = 0; defines && i < defines->count; i++)
        attach_define(elaborator, &defines->items[i]);
    VEC_EACH (symbol, &elaborator->top_level)
        if ((*symbol)->binding->is_dim)
            bind_dim(elaborator, *symbol);
}
