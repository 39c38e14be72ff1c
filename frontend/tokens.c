// The lexer's actions: positions, brackets, literals, and the wording of syntax errors.
#include "frontend/parser.h"
#include "support/text.h"

#include <sys/param.h>

enum { LONGEST_QUOTED = 60 };

static const char *text_at(const Parser *parser, Position at) {
    return parser->source->text + at.offset;
}

static Position innermost_bracket(const Parser *parser) {
    return parser->brackets.count ? parser->brackets.items[parser->brackets.count - 1] : (Position){0};
}

void token_begin(Parser *parser, int length) {
    if (parser->token.kind != END) {
        parser->previous[1] = parser->previous[0];
        parser->previous[0] = parser->token;
    }
    parser->token = (Token){END, parser->next, length, innermost_bracket(parser)};
    const char *text = text_at(parser, parser->next);
    parser->next.offset += length;
    if (length && (*text == '\n' || *text == '\r')) {
        parser->next.line++;
        parser->next.column = 1;
        return;
    }
    for (int i = 0; i < length; i++)
        parser->next.column += (text[i] & 0xC0) != 0x80;
}

void token_accept(Parser *parser, int kind) {
    parser->token.kind = kind;
    if (++parser->token_count > MAX_TOKENS)
        SYNTAX_ERROR(parser, parser->token.at, "the file has more than %d tokens", MAX_TOKENS);
}

void bracket_open(Parser *parser) {
    if (parser->brackets.count == MAX_NESTING)
        SYNTAX_ERROR(parser, parser->token.at, "brackets are nested more than %d deep", MAX_NESTING);
    VEC_PUSH(parser->context, &parser->brackets, parser->token.at);
}

bool newline_ends_statement(const Parser *parser) {
    return !parser->brackets.count || *text_at(parser, innermost_bracket(parser)) == '{';
}

Node *token_name(Parser *parser) {
    const Token *token = &parser->token;
    if (token->length > MAX_NAME_BYTES)
        SYNTAX_ERROR(parser, token->at, "this name is longer than %d bytes", MAX_NAME_BYTES);
    Symbol *symbol = symbol_intern(parser->symbols, text_at(parser, token->at), (size_t)token->length);
    return node_create(parser, (Node){NODE_NAME, token->at, .symbol = symbol});
}

Node *token_text(Parser *parser) {
    const Token *token = &parser->token;
    const char *text =
        format_string(parser->context, "%.*s", token->length - 2, text_at(parser, token->at) + 1);
    return node_create(parser, (Node){NODE_TEXT, token->at, .text = text});
}

Node *token_integer(Parser *parser, const char *digits) {
    int64_t integer = 0;
    if (!parse_integer(digits, &integer))
        SYNTAX_ERROR(parser, parser->token.at, "this integer does not fit in 64 bits");
    return node_create(parser, (Node){NODE_INTEGER, parser->token.at, .integer = integer});
}

Node *token_float(Parser *parser, const char *digits) {
    double number = 0;
    parse_number(digits, &number); // one that is too large is infinite
    return node_create(parser, (Node){NODE_FLOAT, parser->token.at, .number = number});
}

Node *token_boolean(Parser *parser, bool value) {
    return node_create(parser, (Node){NODE_BOOLEAN, parser->token.at, .integer = value});
}

static const char *character_advice(unsigned point) {
    static const struct {
        unsigned first, last;
        const char *advice;
    } ranges[] = {
        {'\'', '\'', "; write texts in double quotes"},
        {';', ';', "; a statement ends with its line"},
        {'@', '@', "; write matmul(a, b)"},
        {0xA0, 0xA0, ", a non-breaking space; write a plain space"},
        {0xD7, 0xD7, "; write *"},
        {0x2000, 0x200F, ", a special space; write a plain space"},
        {0x2010, 0x2015, ", a dash; write -"},
        {0x2018, 0x201F, ", a curly quote; write a straight \""},
        {0x2026, 0x2026, "; write two dots"},
        {0x202F, 0x202F, ", a non-breaking space; write a plain space"},
        {0x2212, 0x2212, ", a minus sign; write -"},
        {0x3000, 0x3000, ", a wide space; write a plain space"},
        {0xFEFF, 0xFEFF, ", a byte-order mark inside the file; delete it"},
    };
    for (int i = 0; i < COUNT_OF(ranges); i++)
        if (ranges[i].first <= point && point <= ranges[i].last)
            return ranges[i].advice;
    return "";
}

void refuse_character(Parser *parser, const char *character) {
    uint32_t point = 0;
    Position at = parser->token.at;
    if (!utf8_decode(character, &point))
        SYNTAX_ERROR(parser, at, "the byte 0x%02X is not UTF-8; save the file as UTF-8", point);
    if (point < ' ' || (point >= 0x7F && point < 0xA0))
        SYNTAX_ERROR(parser, at, "unexpected control character U+%04X", point);
    const char *code = point < 0x80 ? "" : format_string(parser->context, " (U+%04X)", point);
    SYNTAX_ERROR(parser, at, "unexpected character '%s'%s%s", character, code, character_advice(point));
}

static const char *token_spelling(const Parser *parser, const Token *token) {
    const char *text = text_at(parser, token->at);
    int length = MIN(token->length, LONGEST_QUOTED);
    while (length < token->length && (text[length] & 0xC0) == 0x80)
        length++;
    return format_string(parser->context, "%.*s%s", length, text, length < token->length ? "..." : "");
}

static const char *likely_cause(const Parser *parser) {
    static const char *const keywords[] = {"const",  "dim",    "for",   "input",  "layer",
                                           "module", "output", "param", "return", "shard"};
    const Token *token = &parser->token, *before = &parser->previous[0];
    int earlier = parser->previous[1].kind;
    if (before->kind >= CONST && before->kind <= SHARD && (token->kind == '=' || token->kind == ','))
        return format_string(parser->context, "; '%s' is a keyword at the start of a statement",
                             token_spelling(parser, before));
    if (before->kind == NAME && (earlier == NEWLINE || earlier == '{')) {
        Suggestion suggestion = {.wanted = token_spelling(parser, before)};
        for (int i = 0; i < COUNT_OF(keywords); i++)
            suggestion_offer(&suggestion, keywords[i]);
        return suggestion_text(parser->context, &suggestion);
    }
    if (!token->opener.line)
        return "";
    char bracket = *text_at(parser, token->opener);
    if (token->kind == END || (bracket != '{' && token->opener.line < token->at.line))
        return format_string(parser->context, "; the '%c' at line %d, column %d is still open", bracket,
                             token->opener.line, token->opener.column);
    return "";
}

void refuse_token(Parser *parser, Names expected) {
    Text text = {.context = parser->context};
    text_add(&text, one_of_names(parser->context, &expected));
    const Token *token = &parser->token;
    if (token->kind == END || token->kind == NEWLINE)
        text_printf(&text, ", found the end of the %s", token->kind == END ? "file" : "line");
    else
        text_printf(&text, ", found '%s'", token_spelling(parser, token));
    SYNTAX_ERROR(parser, token->at, "expected %s%s", text_string(&text), likely_cause(parser));
}
