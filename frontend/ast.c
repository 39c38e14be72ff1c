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

// Why a statement may not stand directly in its block, or NULL if it may.
static const char *misplacement(const Statement *owner, const Statement *statement) {
    bool in_loop = owner && owner->kind == STATEMENT_FOR;
    switch (statement->kind) {
    case STATEMENT_DIM:
        return owner ? "a 'dim' must be at the top level, outside 'module' and 'for'" : NULL;
    case STATEMENT_INPUT:
        return owner ? "an 'input' must be at the top level, outside 'module' and 'for'" : NULL;
    case STATEMENT_OUTPUT:
        return owner ? "an 'output' must be at the top level, outside 'module' and 'for'" : NULL;
    case STATEMENT_MODULE:
        return owner ? "a 'module' must be at the top level, outside 'module' and 'for'" : NULL;
    case STATEMENT_LAYER:
        return in_loop ? "a 'layer' cannot be inside 'for'; declare 'layer name[count] = ...' before it"
                       : NULL;
    case STATEMENT_PARAM:
        return in_loop ? "a 'param' cannot be inside 'for'; declare it before the loop" : NULL;
    case STATEMENT_RETURN:
        return in_loop ? "'return' cannot be inside 'for'"
               : owner ? NULL
                       : "'return' must be inside a module; name the model's results with 'output'";
    default:
        return NULL;
    }
}

void check_block(Parser *parser, const Statement *owner, Statements block) {
    VEC_EACH (statement, &block) {
        const char *reason = misplacement(owner, *statement);
        if (reason)
            SYNTAX_ERROR(parser, (*statement)->at, "%s", reason);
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
