// The syntax tree of a model or a plan.
#pragma once

#include "support/containers.h"
#include "support/diagnostic.h"

enum {
    MAX_TOKENS = 2000000,
    MAX_NAME_BYTES = 255,
    MAX_NESTING = 500, // of brackets in the text, and of expressions and blocks while elaborating
    MAX_MODULE_ARGUMENTS = 256,
};

typedef struct {
    int offset, line, column;
} Position;

// Equal names are the same symbol.
typedef struct {
    const char *name;
    struct Binding *binding; // the elaborator's
} Symbol;

// Start one as `{.by_name.context = context}`. The trees that use it live in that context too.
typedef struct {
    Map by_name;
    VEC(Symbol *) all;
} Symbols;

typedef enum {
    NODE_INTEGER,
    NODE_FLOAT,
    NODE_BOOLEAN,
    NODE_TEXT,
    NODE_NAME,
    NODE_LIST,      // [items]
    NODE_NEGATION,  // -head
    NODE_CHAIN,     // head, then the operations in items from left to right; flat, so of any length
    NODE_OPERATION, // sign head
    NODE_INDEX,     // head[items[0]]
    NODE_CALL,      // head(items)
    NODE_LABELLED,  // the argument `symbol = head`, or the output `symbol` with the call of split in head
} ExpressionKind;

typedef struct Node Node;
typedef VEC(Node *) Nodes;

struct Node {
    ExpressionKind kind;
    Position at;
    union {
        int64_t integer; // also a boolean
        double number;
        const char *text;
        Symbol *symbol;
        char sign;
    };
    Node *head;
    Nodes items;
};

typedef enum {
    STATEMENT_CONST,  // const name = value
    STATEMENT_DIM,    // dim items
    STATEMENT_INPUT,  // input name: type[items] value = rule
    STATEMENT_PARAM,  // param name: type[items] = value
    STATEMENT_OUTPUT, // output items
    STATEMENT_LAYER,  // layer name[count] = value
    STATEMENT_MODULE, // module name(settings)(inputs) { body }; items has both lists, as nodes
    STATEMENT_FOR,    // for name in value..count { body }
    STATEMENT_RETURN, // return value; several values are a list
    STATEMENT_ASSIGN, // items = value
    STATEMENT_SHARD,  // shard name: value; the name is a text
    STATEMENT_KINDS,
} StatementKind;

typedef struct Statement Statement;
typedef VEC(Statement *) Statements;

struct Statement {
    StatementKind kind;
    Position at;
    Node *name, *type, *value, *count, *rule; // NULL where absent
    Nodes items;
    Names settings, inputs;
    Statements body;
};

typedef struct {
    Statements statements;
    Statements shard_lines; // from every block, in order
    Position end;
} Program;

Symbol *symbol_intern(Symbols *symbols, const char *name, size_t length);
Site site_at(const Source *source, Position at);
// Also checks that each statement stands where it may.
Program parse_program(Symbols *symbols, const Source *source);
