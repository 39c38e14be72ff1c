/* Tokens. Keywords are told from names by their place, so that `layer output = ...` is fine. */
%top{
#include "frontend/parser.h"
}

%option reentrant bison-bridge bison-locations prefix="sg_" extra-type="Parser *"
%option 8bit never-interactive nodefault noyywrap nounput noinput nounistd noyyalloc noyyrealloc noyyfree

%{
#define YY_USER_ACTION token_begin(yyextra, yyleng);
#define YY_FATAL_ERROR(message) throw_error(yyget_extra(yyscanner)->context, "%s", message)

#define TOKEN(kind)                        \
    do {                                   \
        int accepted = (kind);             \
        token_accept(yyextra, accepted);   \
        *yylloc = yyextra->token.at;       \
        return accepted;                   \
    } while (0)

#define NODE_TOKEN(kind, created) \
    do {                          \
        yylval->node = (created); \
        TOKEN(kind);              \
    } while (0)

#define WORD(keyword, is_special) NODE_TOKEN((is_special) ? (keyword) : NAME, token_name(yyextra))
#define KEYWORD(keyword) WORD(keyword, at_statement_start(yyextra))
%}

TAIL     [\x80-\xBF]
/* The first two of three or four bytes, without overlong forms, surrogates and codes past U+10FFFF. */
NARROWED \xE0[\xA0-\xBF]|\xED[\x80-\x9F]
OF_FOUR  \xF0[\x90-\xBF]|[\xF1-\xF3]{TAIL}|\xF4[\x80-\x8F]
WIDE     ([\xC2-\xDF]|{NARROWED}|[\xE1-\xEC\xEE\xEF]{TAIL}|{OF_FOUR}{TAIL}){TAIL}
/* Alphabets and ideographs, without the blocks of spaces, quotes and signs. */
LATIN    \xC3[\x80-\x96\x98-\xB6\xB8-\xBF]
LETTER   {LATIN}|[\xC4-\xDF]{TAIL}|\xE3[\x81-\xBF]{TAIL}|{NARROWED}{TAIL}|[\xE1\xE4-\xEC]{TAIL}{2}
IN_NAME  [A-Za-z0-9_]|{LETTER}
DIGITS   [0-9]+
EXPONENT [eE][-+]?{DIGITS}

%%

[ \t\f\v]+    |
"#"[^\r\n]*   ;
\r\n|\r|\n    { if (newline_ends_statement(yyextra)) TOKEN(NEWLINE); }

"const"       { KEYWORD(CONST); }
"dim"         { KEYWORD(DIM); }
"for"         { KEYWORD(FOR); }
"input"       { KEYWORD(INPUT); }
"layer"       { KEYWORD(LAYER); }
"module"      { KEYWORD(MODULE); }
"output"      { KEYWORD(OUTPUT); }
"param"       { KEYWORD(PARAM); }
"return"      { KEYWORD(RETURN); }
"shard"       { KEYWORD(SHARD); }
"in"          { WORD(IN, yyextra->previous[1].kind == FOR); }
"true"        { NODE_TOKEN(LITERAL, token_boolean(yyextra, true)); }
"false"       { NODE_TOKEN(LITERAL, token_boolean(yyextra, false)); }

[A-Za-z_]{IN_NAME}*("."{IN_NAME}+)*                { NODE_TOKEN(NAME, token_name(yyextra)); }
{DIGITS}                                           { NODE_TOKEN(LITERAL, token_integer(yyextra, yytext)); }
{DIGITS}?"."{DIGITS}{EXPONENT}?|{DIGITS}{EXPONENT} { NODE_TOKEN(LITERAL, token_float(yyextra, yytext)); }
\"([^"\r\n\x80-\xFF]|{WIDE})*\"                    { NODE_TOKEN(TEXT, token_text(yyextra)); }
\"[^"\r\n]*\"  { SYNTAX_ERROR(yyextra, yyextra->token.at, "this text is not UTF-8; save the file as UTF-8"); }
\"             { SYNTAX_ERROR(yyextra, yyextra->token.at, "this text has no closing '\"' on its line"); }

[(\[{]        { bracket_open(yyextra); TOKEN(*yytext); }
[)\]}]        { yyextra->brackets.count -= yyextra->brackets.count > 0; TOKEN(*yytext); }
[-+*/=,:]     { TOKEN(*yytext); }
".."          { TOKEN(RANGE); }

{WIDE}|.      { refuse_character(yyextra, yytext); }
<<EOF>>       { token_begin(yyextra, 0); TOKEN(END); }

%%

bool at_statement_start(const Parser *parser) {
    int before = parser->previous[0].kind;
    return before == NEWLINE || before == '{' || before == '}';
}

void *yyalloc(yy_size_t size, yyscan_t scanner) {
    return allocate(yyget_extra(scanner)->context, size, 1);
}

/* Only a stream's buffer or a stack of buffers grows, and there is neither. */
void *yyrealloc(void *memory, yy_size_t size, yyscan_t scanner) {
    throw_error(yyget_extra(scanner)->context, "the lexer cannot grow %p to %zu bytes", memory, size);
}

void yyfree(void *memory, yyscan_t scanner) {
    (void)memory, (void)scanner;
}

Program parse_program(Symbols *symbols, const Source *source) {
    Parser parser = {
        .context = symbols->by_name.context,
        .source = source,
        .symbols = symbols,
        .next = {.line = 1, .column = 1},
        .token.kind = NEWLINE,
    };
    yyscan_t scanner = NULL;
    yylex_init_extra(&parser, &scanner);
    yy_scan_bytes(source->text, (int)source->length, scanner);
    sg_parse(scanner, &parser);
    parser.program.end = parser.token.at;
    return parser.program;
}
