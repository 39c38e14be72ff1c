// What the lexer and the parser share.
#pragma once

#include "frontend/ast.h"

typedef struct {
    int kind;
    Position at;
    int length;
    Position opener; // of the innermost bracket that was open before it; on line 0 if none
} Token;

typedef struct {
    Context *context;
    const Source *source;
    Symbols *symbols;
    Program program;
    Position next;     // of the first byte not yet read
    Token token;       // the one being read; its kind is END until it is accepted
    Token previous[2]; // newest first
    int token_count;
    VEC(Position) brackets; // those that are open
} Parser;

#define SYNTAX_ERROR(parser, at, ...)                          \
    do {                                                       \
        Site error_site = site_at((parser)->source, at);       \
        throw_at((parser)->context, &error_site, __VA_ARGS__); \
    } while (0)

// For the lexer.
void token_begin(Parser *parser, int length);
void token_accept(Parser *parser, int kind);
void bracket_open(Parser *parser);
bool at_statement_start(const Parser *parser);
bool newline_ends_statement(const Parser *parser);
Node *token_name(Parser *parser);
Node *token_text(Parser *parser);
Node *token_integer(Parser *parser, const char *digits);
Node *token_float(Parser *parser, const char *digits);
Node *token_boolean(Parser *parser, bool value);
_Noreturn void refuse_character(Parser *parser, const char *character);

// For the parser.
Node *node_create(Parser *parser, Node node);
Node *node_operation(Parser *parser, Node *left, char sign, Position at, Node *right);
Node *node_call(Parser *parser, Node *callee, Nodes arguments);
Nodes nodes_with(Parser *parser, Nodes nodes, Node *node);
Statement *statement_create(Parser *parser, Statement statement);
Statement *statement_module(Parser *parser, Statement module, Nodes settings, Nodes inputs);
void check_split(Parser *parser, const Node *word);
// `owner` is NULL for the top level.
void check_block(Parser *parser, const Statement *owner, Statements block);
_Noreturn void refuse_token(Parser *parser, Names expected);
