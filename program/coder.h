// One description of the format serves both directions: each `code_` function writes a field, or reads
// and checks it.
#ifndef SHARDC_PROGRAM_CODER_H
#define SHARDC_PROGRAM_CODER_H

#include "program/file.h"

typedef struct {
    Context *context;
    int version;
    Executable *executable;
    Text *output; // NULL when reading
    const char *path, *at, *end;
    VEC(Bytes) shared;
} Coder;

// Throws, when reading, that the program is damaged.
void coder_require(const Coder *coder, bool holds);
int64_t code_integer(Coder *coder, int64_t value, int64_t least, int64_t most);
void code_number(Coder *coder, double *number);
void code_text(Coder *coder, const char **text);
// One that reports show, and so is a line of UTF-8.
void code_name(Coder *coder, const char **name);
// Long ones, which the file holds only once however many executables have them.
void code_shared_bytes(Coder *coder, Bytes *bytes);
void code_shared_text(Coder *coder, const char **text);
void code_executable(Coder *coder, Executable *executable);
// For a program of a version that stores none.
void infer_input_rules(Context *context, Executable *executable);

#define CODE(field, least, most) ((field) = code_integer(coder, field, least, most))
#define CODE_ANY(field) CODE(field, INT64_MIN, INT64_MAX)
#define CODE_INDEX(field, list) CODE(field, 0, coder->executable->list.count - 1)
#define CODE_FORMULA(field) CODE_INDEX(field, formulas)

// Codes the count, and then runs the statement that follows for each item. Each takes 8 bytes or more.
#define CODE_EACH(item, list)                                                                            \
    CODE((list)->count, 0, (coder->end - coder->at) / 8);                                                \
    if (!coder->output)                                                                                  \
        (list)->items =                                                                                  \
            allocate(coder->context, (size_t)((list)->capacity = (list)->count), sizeof *(list)->items); \
    VEC_EACH (item, list)

#endif
