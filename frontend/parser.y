/* The grammar. Errors unwind by longjmp, so all memory is the context's. */
%require "3.6"
%define api.pure full
%define api.prefix {sg_}
%define api.location.type {Position}
%define parse.error custom
%locations
%expect 0
%param {void *scanner}
%parse-param {Parser *parser}

%code requires {
#include "frontend/syntax.h"
}

%code provides {
#define YYSTYPE SG_STYPE
#define YYLTYPE SG_LTYPE
int sg_lex(YYSTYPE *value, YYLTYPE *at, void *scanner);
}

%code {
#include "support/text.h"

#define YYMALLOC(bytes) allocate(parser->context, bytes, 1)
#define YYFREE(memory) ((void)(memory))
#define YYLLOC_DEFAULT(result, parts, count) ((result) = YYRHSLOC(parts, (count) ? 1 : 0))

#define NODE(...) node_create(parser, (Node){__VA_ARGS__})
#define STATEMENT(...) statement_create(parser, (Statement){__VA_ARGS__})
#define NO_NODES ((Nodes){0})
#define ONE(node) nodes_with(parser, NO_NODES, node)

/* Syntax errors go to yyreport_syntax_error, which leaves only a full stack. */
static void sg_error(const Position *at, void *scanner, Parser *parser, const char *message) {
    (void)scanner, (void)message;
    SYNTAX_ERROR(parser, *at, "this is nested more than %d deep", MAX_NESTING);
}
}

%union {
    Node *node;
    Nodes nodes;
    Statement *statement;
    Statements statements;
}

%token END 0 "the end of the file"
%token NEWLINE "the end of the line"
%token <node> NAME "a name" LITERAL "a value" TEXT "a text in double quotes"
%token CONST DIM FOR INPUT LAYER MODULE OUTPUT PARAM RETURN SHARD
%token IN "'in'" RANGE "'..'"

%type <node> expression postfix atom argument output split initializer count
%type <nodes> names formals expressions list arguments call outputs
%type <statement> simple compound
%type <statements> lines statements block

%left '+' '-'
%left '*' '/'
%precedence NEGATION

%%

program
    : statements { check_block(parser, NULL, parser->program.statements = $1); }
    ;

statements
    : lines
    | lines simple { $$ = $1; VEC_PUSH(parser->context, &$$, $2); }
    ;

lines
    : %empty               { $$ = (Statements){0}; }
    | lines NEWLINE
    | lines simple NEWLINE { $$ = $1; VEC_PUSH(parser->context, &$$, $2); }
    | lines compound       { $$ = $1; VEC_PUSH(parser->context, &$$, $2); }
    ;

block
    : '{' statements '}' { $$ = $2; }
    ;

compound
    : MODULE NAME formals block {
        $$ = statement_module(parser, (Statement){STATEMENT_MODULE, @1, .name = $2, .body = $4}, NO_NODES, $3);
    }
    | MODULE NAME formals formals block {
        $$ = statement_module(parser, (Statement){STATEMENT_MODULE, @1, .name = $2, .body = $5}, $3, $4);
    }
    | FOR NAME IN expression RANGE expression block {
        $$ = STATEMENT(STATEMENT_FOR, @1, .name = $2, .value = $4, .count = $6, .body = $7);
    }
    ;

simple
    : CONST NAME '=' expression { $$ = STATEMENT(STATEMENT_CONST, @1, .name = $2, .value = $4); }
    | DIM names comma           { $$ = STATEMENT(STATEMENT_DIM, @1, .items = $2); }
    | OUTPUT outputs comma      { $$ = STATEMENT(STATEMENT_OUTPUT, @1, .items = $2); }
    | names '=' expression      { $$ = STATEMENT(STATEMENT_ASSIGN, @1, .items = $1, .value = $3); }
    | SHARD TEXT ':' expression { $$ = STATEMENT(STATEMENT_SHARD, @1, .name = $2, .value = $4); }
    | INPUT NAME '=' expression { $$ = STATEMENT(STATEMENT_INPUT, @1, .name = $2, .rule = $4); }
    | INPUT NAME ':' NAME list split initializer {
        $$ = STATEMENT(STATEMENT_INPUT, @1, .name = $2, .type = $4, .items = $5, .value = $6, .rule = $7);
    }
    | PARAM NAME ':' NAME list initializer {
        $$ = STATEMENT(STATEMENT_PARAM, @1, .name = $2, .type = $4, .items = $5, .value = $6);
    }
    | LAYER NAME count '=' expression {
        $$ = STATEMENT(STATEMENT_LAYER, @1, .name = $2, .count = $3, .value = $5);
    }
    | RETURN expressions comma {
        $$ = STATEMENT(STATEMENT_RETURN, @1, .value = $2.count == 1 ? $2.items[0] : NODE(NODE_LIST, @2, .items = $2));
    }
    ;

comma
    : %empty
    | ','
    ;

count
    : %empty                   { $$ = NULL; }
    | '[' expression comma ']' { $$ = $2; }
    ;

initializer
    : %empty         { $$ = NULL; }
    | '=' expression { $$ = $2; }
    ;

split
    : %empty                                { $$ = NULL; }
    | NAME { check_split(parser, $1); } call { $$ = node_call(parser, $1, $3); }
    ;

output
    : NAME split { $$ = NODE(NODE_LABELLED, @1, .symbol = $1->symbol, .head = $2); }
    ;

outputs
    : output             { $$ = ONE($1); }
    | outputs ',' output { $$ = nodes_with(parser, $1, $3); }
    ;

names
    : NAME           { $$ = ONE($1); }
    | names ',' NAME { $$ = nodes_with(parser, $1, $3); }
    ;

formals
    : '(' ')'             { $$ = NO_NODES; }
    | '(' names comma ')' { $$ = $2; }
    ;

expressions
    : expression                 { $$ = ONE($1); }
    | expressions ',' expression { $$ = nodes_with(parser, $1, $3); }
    ;

list
    : '[' ']'                   { $$ = NO_NODES; }
    | '[' expressions comma ']' { $$ = $2; }
    ;

argument
    : expression
    | NAME '=' expression { $$ = NODE(NODE_LABELLED, @1, .symbol = $1->symbol, .head = $3); }
    ;

arguments
    : argument               { $$ = ONE($1); }
    | arguments ',' argument { $$ = nodes_with(parser, $1, $3); }
    ;

call
    : '(' ')'                 { $$ = NO_NODES; }
    | '(' arguments comma ')' { $$ = $2; }
    ;

expression
    : postfix
    | '-' expression %prec NEGATION { $$ = NODE(NODE_NEGATION, @1, .head = $2); }
    | expression '+' expression     { $$ = node_operation(parser, $1, '+', @2, $3); }
    | expression '-' expression     { $$ = node_operation(parser, $1, '-', @2, $3); }
    | expression '*' expression     { $$ = node_operation(parser, $1, '*', @2, $3); }
    | expression '/' expression     { $$ = node_operation(parser, $1, '/', @2, $3); }
    ;

postfix
    : atom
    | postfix call                     { $$ = node_call(parser, $1, $2); }
    | postfix '[' expression comma ']' { $$ = NODE(NODE_INDEX, @1, .head = $1, .items = ONE($3)); }
    ;

atom
    : NAME
    | LITERAL
    | TEXT
    | list                     { $$ = NODE(NODE_LIST, @1, .items = $1); }
    | '(' expression comma ')' { $$ = $2; }
    ;

%%

static bool continues_expression(yysymbol_kind_t kind) {
    const char *name = yysymbol_name(kind);
    return name[0] == '\'' && strchr("+-*/", name[1]);
}

/* Names what may follow in a few words: "a value" stands for all the tokens that can start one. */
static int yyreport_syntax_error(const yypcontext_t *state, void *scanner, Parser *parser) {
    (void)scanner;
    yysymbol_kind_t kinds[YYNTOKENS];
    int count = yypcontext_expected_tokens(state, kinds, YYNTOKENS);
    Names expected = {0};
    const char *summary = NULL;
    for (int i = 0; i < count; i++) {
        if (kinds[i] == YYSYMBOL_LITERAL)
            summary = "a value";
        if (!continues_expression(kinds[i]))
            VEC_PUSH(parser->context, &expected, yysymbol_name(kinds[i]));
    }
    /* Default reductions have by now closed a block or a list, which leaves only its end expected. */
    const char *only = count == 1 ? yysymbol_name(kinds[0]) : "";
    bool ends_block = strcmp(only, "'}'") == 0 || strcmp(only, yysymbol_name(YYSYMBOL_YYEOF)) == 0;
    if (ends_block && yypcontext_token(state) != YYSYMBOL_YYEOF)
        summary = at_statement_start(parser) ? "a statement" : yysymbol_name(YYSYMBOL_NEWLINE);
    if ((strcmp(only, "')'") == 0 || strcmp(only, "']'") == 0) && parser->previous[0].kind != ',')
        summary = format_string(parser->context, "',' or %s", only);
    refuse_token(parser, summary ? (Names){&summary, 1, 1} : expected);
}
