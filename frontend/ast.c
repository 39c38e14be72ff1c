// The parser's actions: building the tree, and the rules of form that the grammar leaves open.
#include "frontend/syntax.h"

Symbol *symbol_intern(Symbols *symbols, const char *name, size_t length) {
    Context *context = symbols->by_name.context;
    void **slot = map_slot(&symbols->by_name, name, length);
    if (!*slot) {
        Symbol *symbol = NEW(context, Symbol);
        symbol->name = memcpy(allocate(context, length + 1, 1), name, length);
        VEC_PUSH(context, &symbols->all, symbol);
        *slot = symbol;
    }
    return *slot;
}

Site site_at(const Source *source, Position at) {
    return (Site){.source = source, .offset = at.offset, .line = at.line, .column = at.column};
}

Node *node_create(Parser *parser, Node node) {
    return duplicate(parser->context, &node, 1, sizeof node);
}

Nodes nodes_with(Parser *parser, Nodes nodes, Node *node) {
    VEC_PUSH(parser->context, &nodes, node);
    return nodes;
}

Node *node_operation(Parser *parser, Node *left, char sign, Position at, Node *right) {
    Node *chain =
        left->kind == NODE_CHAIN ? left : node_create(parser, (Node){NODE_CHAIN, left->at, .head = left});
    Node *operation = node_create(parser, (Node){NODE_OPERATION, at, .sign = sign, .head = right});
    VEC_PUSH(parser->context, &chain->items, operation);
    return chain;
}

Node *node_call(Parser *parser, Node *callee, Nodes arguments) {
    for (int i = 1; i < arguments.count; i++)
        if (arguments.items[i - 1]->kind == NODE_LABELLED && arguments.items[i]->kind != NODE_LABELLED)
            SYNTAX_ERROR(parser, arguments.items[i]->at, "a positional argument cannot follow a named one");
    return node_create(parser, (Node){NODE_CALL, callee->at, .head = callee, .items = arguments});
}

void check_split(Parser *parser, const Node *word) {
    if (strcmp(word->symbol->name, "split") != 0)
        SYNTAX_ERROR(parser, word->at, "expected 'split(axis)' or the end of the line, found '%s'",
                     word->symbol->name);
}

void check_block(Parser *parser, const Statement *owner, Statements block) {
    static const char *const top_level_only[STATEMENT_KINDS] = {[STATEMENT_DIM] = "a 'dim'",
                                                                [STATEMENT_INPUT] = "an 'input'",
                                                                [STATEMENT_OUTPUT] = "an 'output'",
                                                                [STATEMENT_MODULE] = "a 'module'"};
    static const char *const in_loop[STATEMENT_KINDS] = {
        [STATEMENT_LAYER] = "a 'layer' cannot be inside 'for'; declare 'layer name[count] = ...' before it",
        [STATEMENT_PARAM] = "a 'param' cannot be inside 'for'; declare it before the loop",
        [STATEMENT_RETURN] = "'return' cannot be inside 'for'"};
    VEC_EACH (statement, &block) {
        StatementKind kind = (*statement)->kind;
        Position at = (*statement)->at;
        if (owner && top_level_only[kind])
            SYNTAX_ERROR(parser, at, "%s must be at the top level, outside 'module' and 'for'",
                         top_level_only[kind]);
        if (owner && owner->kind == STATEMENT_FOR && in_loop[kind])
            SYNTAX_ERROR(parser, at, "%s", in_loop[kind]);
        if (!owner && kind == STATEMENT_RETURN)
            SYNTAX_ERROR(parser, at,
                         "'return' must be inside a module; name the model's results with 'output'");
    }
}

Statement *statement_create(Parser *parser, Statement statement) {
    Statement *created = duplicate(parser->context, &statement, 1, sizeof statement);
    check_block(parser, created, created->body);
    if (created->kind == STATEMENT_SHARD)
        VEC_PUSH(parser->context, &parser->program.shard_lines, created);
    return created;
}

static void add_formals(Parser *parser, Statement *module, Names *names, Nodes formals) {
    VEC_EACH (formal, &formals) {
        const Node *name = *formal;
        if (module->items.count == MAX_MODULE_ARGUMENTS)
            SYNTAX_ERROR(parser, name->at, "a module has at most %d settings and inputs",
                         MAX_MODULE_ARGUMENTS);
        VEC_EACH (earlier, &module->items)
            if ((*earlier)->symbol == name->symbol)
                SYNTAX_ERROR(parser, name->at, "the module already has a setting or input '%s'",
                             name->symbol->name);
        VEC_PUSH(parser->context, &module->items, *formal);
        VEC_PUSH(parser->context, names, name->symbol->name);
    }
}

Statement *statement_module(Parser *parser, Statement module, Nodes settings, Nodes inputs) {
    add_formals(parser, &module, &module.settings, settings);
    add_formals(parser, &module, &module.inputs, inputs);
    return statement_create(parser, module);
}
