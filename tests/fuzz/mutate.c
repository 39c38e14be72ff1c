#include "tests/fuzz/mutate.h"

#include "support/containers.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

// A line each. In an expression, $ is the name that it replaces, @ another name, and # a number.
extern const char fuzz_expressions[], fuzz_option_words[];

typedef VEC(Bytes) Pieces;

typedef struct {
    Context *context;
    Bytes input;
    unsigned *seed;
    Pieces words, numbers, lines;
} Mutation;

static int below(unsigned *seed, size_t count) {
    return (int)((size_t)rand_r(seed) % count);
}

static int64_t some_number(unsigned *seed) {
    static const int powers[] = {4, 5, 7, 9, 12, 16, 24, 31, 32, 40, 46, 48, 61, 62};
    if (below(seed, 4))
        return below(seed, 10) - 1;
    int index = below(seed, COUNT_OF(powers) + 2);
    if (index >= COUNT_OF(powers))
        return index == COUNT_OF(powers) ? INT64_MAX : -INT64_MAX;
    return (INT64_C(1) << powers[index]) + below(seed, 3) - 1;
}

static Bytes bytes_of(const char *text) {
    return (Bytes){text, strlen(text)};
}

static Bytes number_text(const Mutation *mutation) {
    static const char *const floats[] = {"0.5", "0.0", "1e-320", "1e-45", "3e38", "1e308", "1e999"};
    return bytes_of(below(mutation->seed, 12)
                        ? format_string(mutation->context, "%" PRId64, some_number(mutation->seed))
                        : floats[below(mutation->seed, COUNT_OF(floats))]);
}

static int is_in_word(int character) {
    return isalnum(character) || character == '_' || character == '.';
}

static int is_in_line(int character) {
    return character != '\n';
}

static Pieces runs_of(Context *context, Bytes text, int (*belongs)(int)) {
    Pieces runs = {0};
    const unsigned char *at = text.data, *end = at + text.length;
    for (; at < end; at++) {
        const unsigned char *start = at;
        while (at < end && belongs(*at))
            at++;
        if (at > start)
            VEC_PUSH(context, &runs, (Bytes){start, (size_t)(at - start)});
    }
    return runs;
}

static Mutation take_apart(Context *context, Bytes input, unsigned *seed) {
    Mutation mutation = {context, input, seed, .lines = runs_of(context, input, is_in_line)};
    Pieces all = runs_of(context, input, is_in_word);
    VEC_EACH (word, &all) {
        Pieces *kind = isdigit(*(const unsigned char *)word->data) ? &mutation.numbers : &mutation.words;
        VEC_PUSH(context, kind, *word);
    }
    return mutation;
}

// The empty start of the input, if there is none.
static Bytes one_of(const Mutation *mutation, Pieces pieces) {
    return pieces.count ? pieces.items[below(mutation->seed, (size_t)pieces.count)]
                        : (Bytes){mutation->input.data, 0};
}

static Bytes replaced(Context *context, Bytes input, Bytes old, Bytes new) {
    size_t before = (size_t)((const char *)old.data - (const char *)input.data);
    Text text = {.context = context};
    text_append(&text, input.data, before);
    text_append(&text, new.data, new.length);
    text_append(&text, (const char *)old.data + old.length, input.length - before - old.length);
    return (Bytes){text_string(&text), text.length};
}

static Bytes end_of(Bytes piece) {
    return (Bytes){(const char *)piece.data + piece.length, 0};
}

Bytes mutate_text(Context *context, Bytes input, unsigned *seed) {
    Mutation mutation = take_apart(context, input, seed);
    Bytes line = one_of(&mutation, mutation.lines), word = one_of(&mutation, mutation.words);
    switch (below(seed, 8)) {
    case 0:
        return replaced(context, input, line, bytes_of(""));
    case 1:
        return replaced(
            context, input, end_of(one_of(&mutation, mutation.lines)),
            bytes_of(format_string(context, "\n%.*s", (int)line.length, (const char *)line.data)));
    case 2:
        return replaced(context, input, word, one_of(&mutation, mutation.words));
    case 3:
        return replaced(context, input, word, number_text(&mutation));
    default:
        return replaced(context, input, one_of(&mutation, mutation.numbers), number_text(&mutation));
    }
}

static Bytes filled_line(const Mutation *mutation, const char *lines, Bytes name, Pieces others) {
    Bytes line = one_of(mutation, runs_of(mutation->context, bytes_of(lines), is_in_line));
    Text text = {.context = mutation->context};
    for (const char *at = line.data; at < (const char *)end_of(line).data; at++) {
        Bytes part = *at == '$'   ? name
                     : *at == '@' ? one_of(mutation, others)
                     : *at == '#' ? number_text(mutation)
                                  : (Bytes){at, 1};
        text_append(&text, part.data, part.length);
    }
    return (Bytes){text_string(&text), text.length};
}

// Such as the x of "f(x)" and of "x + 1", which is likely to be a tensor.
static Pieces operands(const Mutation *mutation) {
    Pieces found = {0};
    const char *start = mutation->input.data, *end = end_of(mutation->input).data;
    VEC_EACH (word, &mutation->words) {
        const char *before = word->data, *after = end_of(*word).data;
        if (before > start && end - after > 2 &&
            (*after == ')' || (before[-1] == '(' && *after == ',') ||
             (*after == ' ' && strchr("+-*", after[1]))))
            VEC_PUSH(mutation->context, &found, *word);
    }
    return found;
}

Bytes mutate_source(Context *context, Bytes input, unsigned *seed) {
    int choice = below(seed, 8);
    if (choice < 2)
        return mutate_text(context, input, seed);
    Mutation mutation = take_apart(context, input, seed);
    Pieces names = operands(&mutation);
    Bytes name = one_of(&mutation, names);
    if (choice < 4 && mutation.lines.count)
        return replaced(context, input, end_of(mutation.lines.items[0]),
                        filled_line(&mutation, fuzz_option_words, name, names));
    return replaced(context, input, name, filled_line(&mutation, fuzz_expressions, name, names));
}

// Texts put the fields out of alignment, so a field is known by being a small number after another.
static bool starts_field(const unsigned char *at) {
    static const char zeros[6];
    return at[-1] == 0 && at[0] != 0 && memcmp(at + 2, zeros, sizeof zeros) == 0;
}

Bytes mutate_fields(Context *context, Bytes input, unsigned *seed) {
    const size_t bytes = sizeof(int64_t);
    if (input.length < 8 * bytes)
        return input;
    // Format 7 has no runs of zeros, and most of its fields take one byte.
    if (!memmem(input.data, input.length, "shardc\n\6", bytes)) {
        const char *byte = (const char *)input.data + below(seed, input.length);
        return replaced(context, input, (Bytes){byte, 1},
                        (Bytes){&(char){(char)(*byte + below(seed, 9) - 4)}, 1});
    }
    const unsigned char *at = (const unsigned char *)input.data + 1 + below(seed, input.length - 4 * bytes);
    const unsigned char *last = (const unsigned char *)end_of(input).data - 4 * bytes;
    while (at < last && !starts_field(at))
        at++;
    at += bytes * (size_t)below(seed, 3); // which reaches fields that hold 0 too
    int64_t value = 0;
    memcpy(&value, at, bytes);
    value = below(seed, 2) ? some_number(seed) : (int64_t)((uint64_t)value + (uint64_t)below(seed, 5) - 2);
    return replaced(context, input, (Bytes){at, bytes}, (Bytes){&value, bytes});
}
