// Running statements, and the front end's entry point.
#include "frontend/elaborator.h"

static Datum execute_block(Elaborator *elaborator, const Statements *block);

static void execute_assignment(Elaborator *elaborator, const Statement *statement) {
    const Nodes *names = &statement->items;
    Datum value = evaluate(elaborator, statement->value);
    if (names->count > 1 && (value.kind != DATUM_LIST || value.count != names->count))
        FAIL(elaborator, statement->at, "cannot unpack %s into %d names",
             datum_text(elaborator->scratch, value), names->count);
    spend(elaborator, statement->at, names->count);
    for (int i = 0; i < names->count; i++)
        bind_local(elaborator, names->items[i]->symbol, names->count > 1 ? value.items[i] : value);
}

static void execute_for(Elaborator *elaborator, const Statement *loop) {
    int64_t start = evaluate_count(elaborator, loop->value, "the start of a loop");
    int64_t end = evaluate_count(elaborator, loop->count, "the end of a loop");
    if (start >= end)
        return;
    // Paying for the turns first refuses an endless loop at once.
    int64_t turns = 0;
    spend(elaborator, loop->at, __builtin_sub_overflow(end, start, &turns) ? INT64_MAX : turns);
    nest(elaborator, loop->at);
    for (int64_t i = start; i < end; i++) {
        bind_local(elaborator, loop->name->symbol, datum_integer(i));
        execute_block(elaborator, &loop->body);
    }
    elaborator->nesting--;
}

static void execute_const(Elaborator *elaborator, const Statement *statement) {
    if (elaborator->depth == 0)
        execute_top_level_const(elaborator, statement);
    else
        bind_local(elaborator, statement->name->symbol, evaluate(elaborator, statement->value));
}

static void execute_module(Elaborator *elaborator, const Statement *statement) {
    binding_of(elaborator, statement->name->symbol)->global = (Datum){DATUM_MODULE, .module = statement};
}

// Dims are read before the program runs, and shard lines after.
static void (*const executors[STATEMENT_KINDS])(Elaborator *, const Statement *) = {
    [STATEMENT_CONST] = execute_const, [STATEMENT_INPUT] = execute_input,
    [STATEMENT_PARAM] = execute_param, [STATEMENT_OUTPUT] = execute_output,
    [STATEMENT_LAYER] = execute_layer, [STATEMENT_MODULE] = execute_module,
    [STATEMENT_FOR] = execute_for,     [STATEMENT_ASSIGN] = execute_assignment,
};

// What it returns, or DATUM_NONE.
static Datum execute_block(Elaborator *elaborator, const Statements *block) {
    VEC_EACH (statement, block) {
        spend(elaborator, (*statement)->at, 1);
        if ((*statement)->kind == STATEMENT_RETURN)
            return evaluate(elaborator, (*statement)->value);
        if (executors[(*statement)->kind])
            executors[(*statement)->kind](elaborator, *statement);
    }
    return (Datum){.kind = DATUM_NONE};
}

Datum call_module(Elaborator *elaborator, const Instance *instance, const Node *call) {
    const Statement *module = instance->module;
    const char *name = module->name->symbol->name;
    const Argument *inputs =
        bind_arguments(elaborator, call, instance->title, required_formals(&module->inputs));
    if (elaborator->depth == MAX_MODULE_DEPTH)
        FAIL(elaborator, call->at, "modules are nested more than %d deep; does %s hold itself?",
             MAX_MODULE_DEPTH, name);
    spend(elaborator, call->at, module->settings.count);

    Site *site = site_here(elaborator, call->at);
    site->callee = instance->title;
    const char *outer_path = elaborator->path;
    int hidden = elaborator->hidden.count;
    elaborator->caller = site;
    elaborator->path = instance->path;
    elaborator->depth++;
    for (int i = 0; i < module->items.count; i++) {
        int input = i - module->settings.count;
        bind_local(elaborator, module->items.items[i]->symbol,
                   (input < 0 ? instance->settings[i] : inputs[input]).datum);
    }
    Datum result = execute_block(elaborator, &module->body);
    if (result.kind == DATUM_NONE)
        FAIL(elaborator, module->name->at, "the module %s ends without 'return'", name);
    restore_hidden(elaborator, hidden);
    elaborator->depth--;
    elaborator->path = outer_path;
    elaborator->caller = site->caller;
    return result;
}

static void require_output(Elaborator *elaborator, const Program *program) {
    VEC_EACH (statement, &program->statements)
        if ((*statement)->kind == STATEMENT_OUTPUT)
            return;
    FAIL(elaborator, program->end,
         "the model has no output; name its results with a line such as 'output y'");
}

static Statements read_plan(Elaborator *elaborator, const Source *plan) {
    elaborator->source = plan;
    Program program = parse_program(&elaborator->symbols, plan);
    VEC_EACH (statement, &program.statements)
        if ((*statement)->kind != STATEMENT_SHARD)
            FAIL(elaborator, (*statement)->at, "a plan holds only 'shard' lines and comments");
    return program.shard_lines;
}

Graph *frontend_elaborate(Context *context, const Source *source, const Source *plan,
                          const Defines *defines) {
    Context *scratch = context_child(context);
    Model *model = model_create(context);
    Elaborator elaborator = {
        .context = context,
        .scratch = scratch,
        .graph = graph_create(model, LEVEL_LOGICAL),
        .model = model,
        .source = source,
        .symbols.by_name.context = scratch,
        .layers.context = scratch,
        .tensors.context = scratch,
        .input_names.context = scratch,
        .path = "",
    };
    bind_functions(&elaborator);
    bind_layer_types(&elaborator);

    Program program = parse_program(&elaborator.symbols, source);
    declare_constants(&elaborator, &program, defines);
    execute_block(&elaborator, &program.statements);
    require_output(&elaborator, &program);
    list_constants(&elaborator);

    elaborator.steps = 0; // so that whether a model fits does not depend on its plan
    Statements lines = plan ? read_plan(&elaborator, plan) : program.shard_lines;
    apply_shard_lines(&elaborator, &lines);

    graph_locate(elaborator.graph, NULL, "");
    context_destroy(scratch);
    return elaborator.graph;
}
